"""`pytest-mps lint`, its baseline and its reports."""

import codecs
import json
import sys

import pytest

LIBRARY = "def blur(x):\n    return x.cuda()\n\n\ndef sharpen(x):\n    return x.double()\n"


def entries(suite):
    lines = (suite.folder / "mps-known-findings.txt").read_text().splitlines()
    return [line for line in lines if line[0] not in "#@"]


def test_it_needs_no_torch_and_goes_on_past_a_file_that_does_not_parse(suite):
    suite.write("torch.py", "raise SystemExit('imported')")
    suite.write("lib.py", LIBRARY)
    suite.write("broken.py", "x = 1\ndef (:")
    for other in ("test_it.py", "tests/helper.py", ".venv/a.py", "build/a.py"):
        suite.write(other, LIBRARY)
    result = suite.cli("lint")
    places = [line.split()[:2] for line in result.out.splitlines() if ".py:" in line]
    assert (result.code, places) == (1, [["broken.py:2:5:", "unreadable"], ["lib.py:2:12:", "hard-coded-cuda"]]), result
    suite.cli("lint", "missing").refused("missing: no such file")
    suite.cli("lint", "tests").refused("no Python file to check")


def test_suspicions_and_unused_ignores_are_shown_and_fail_nothing(suite):
    suite.write(
        "lib.py", "def f(x): return x.double()\ny = 1  # mps: ignore[device-picker]\nz = 2  # mps: ignore[tpyo]"
    )
    assert "lib.py:1" not in suite.cli("lint").out
    result = suite.cli("lint", "--suspicions")
    assert result.code == 0
    for shown in ("lib.py:1:18: unsupported-dtype", "lib.py:2:10: unused-ignore", "There is no rule 'tpyo'"):
        assert shown in result.out


def test_an_ignore_above_its_statement_is_reported(suite):
    suite.write("lib.py", "def f(x):\n    # mps: ignore\n    return x.cuda()")
    result = suite.cli("lint")
    assert (result.code, "lib.py:2:7: unused-ignore" in result.out) == (1, True), result


def test_only_new_findings_fail(suite):
    suite.write("lib.py", LIBRARY)
    suite.write("other.py", LIBRARY)
    assert suite.cli("lint", "--update").code == 0
    assert entries(suite) == ["lib.py::blur  hard-coded-cuda  lint  1", "other.py::blur  hard-coded-cuda  lint  1"]
    suite.write("lib.py", f"moved = True\n{LIBRARY}")
    assert suite.cli("lint").code == 0
    suite.write("lib.py", f"{LIBRARY}def warp(x): return x.cuda()")
    result = suite.cli("lint", "--report=a.txt")
    assert (result.code, "lib.py:7:" in result.out, "lib.py:2:" in result.out) == (1, True, False), result
    places = [line.split()[0] for line in (suite.folder / "a.txt").read_text().splitlines()[1:]]
    assert places == ["lib.py:7:21:", "lib.py:2:12:", "other.py:2:12:"]


def test_an_entry_is_dropped_only_by_a_run_that_could_have_seen_it(suite):
    suite.write("lib.py", "def blur(x): return x")
    suite.write("other.py", "def blur(x): return x")
    kept = ["lib.py::blur  device-mismatch  run  1", "other.py::blur  hard-coded-cuda  lint  1"]
    gone = ["deleted.py::f  missing-op  run  1", "lib.py::blur  hard-coded-cuda  lint  1"]
    suite.write("mps-known-findings.txt", "\n".join(kept + gone))
    result = suite.cli("lint", "lib.py")
    assert (result.code, "Fixed, but listed" in result.out, len(entries(suite))) == (0, True, 4), result
    assert suite.cli("lint", "lib.py", "--update").code == 0
    assert entries(suite) == kept


@pytest.mark.parametrize("encode", [lambda s: codecs.BOM_UTF8 + s.replace("\n", "\r\n").encode(), str.encode])
def test_files_read_as_people_save_them(suite, encode):
    (suite.folder / "lib.py").write_bytes(encode(LIBRARY))
    (suite.folder / "mps-known-findings.txt").write_bytes(
        encode("@FORMAT 1\n\n\tlib.py::blur\tHard-Coded-CUDA Lint 1\n")
    )
    result = suite.cli("lint")
    assert (result.code, "1 more is known" in result.out) == (0, True), result


def test_a_reader_that_stops_early_gets_no_traceback(suite):
    suite.write("lib.py", "x.cuda()\n" * 2000)
    command = f"'{sys.executable}' -m pytest_mps lint | head -n 1"
    assert suite.finish(suite.start("-c", command, program="sh")).out.count("\n") == 1


def test_a_broken_baseline_is_left_alone(suite):
    suite.write("lib.py", LIBRARY)
    path = suite.write("mps-known-findings.txt", "# Mine.\nlib.py:2")
    suite.cli("lint", "--update").refused("mps-known-findings.txt:2: not an entry")
    assert path.read_text() == "# Mine.\nlib.py:2"


def test_sarif_has_the_span_the_function_and_the_origin(suite):
    suite.write("a b.py", "import torch\nWIDE = torch.float64\nclass Net:\n    def forward(_, x): x.to(WIDE)")
    assert suite.cli("lint", "--report=a.sarif").code == 1
    (run,) = json.loads((suite.folder / "a.sarif").read_text())["runs"]
    (result,) = run["results"]
    assert (result["ruleId"], result["level"]) == (run["tool"]["driver"]["rules"][0]["id"], "error")
    assert result["locations"] == [
        {
            "physicalLocation": {
                "artifactLocation": {"uri": "a%20b.py"},
                "region": {"startLine": 4, "startColumn": 24, "endLine": 4, "endColumn": 34},
            },
            "logicalLocations": [{"fullyQualifiedName": "Net.forward"}],
        }
    ]
    assert [origin["physicalLocation"]["region"] for origin in result["relatedLocations"]] == [{"startLine": 2}]
