"""The line of the project's own code behind each failure, crash and fallback."""

import json

LIBRARY = """
    import faults, json, warnings
    def mix(): raise RuntimeError("Expected all tensors to be on the same device, but found mps:0 and cpu")
    def parse(): return json.loads("")
    def die(): faults.abort()
    def fall_back():
        warnings.warn("The operator 'aten::slow' is not currently supported on the MPS backend and will fall back")
"""


def test_sites_lead_the_summary_and_the_reports(suite, mode):
    suite.write("pkg/library.py", LIBRARY)
    suite.write("tests/helper.py", "def check(): assert False")
    suite.tests("""
        from pkg import library
        from tests import helper
        @pytest.mark.parametrize("n", range(3))
        def test_mix(n): library.mix()
        def test_parse(): library.parse()
        def test_die(): library.die()
        def test_helper(): helper.check()
        @pytest.mark.xfail
        def test_marked(): assert False
    """)
    result = suite.run(*mode, "--mps-report=a.md", GITHUB_ACTIONS="true")
    sites = {name: record["site"] for name, record in result.records.items()}
    assert sites["test_mix[0]"] == {
        "path": "pkg/library.py",
        "line": 2,
        "role": "library",
        "source": LIBRARY.splitlines()[2].strip(),
        "kind": "device-mismatch",
    }
    assert (sites["test_parse"]["line"], sites["test_helper"]["role"]) == (3, "test")
    assert (sites["test_die"]["path"], sites["test_die"]["kind"]) == ("faults.py", "metal-assertion")
    assert "Lines to fix (3):\n  pkg/library.py:2: device-mismatch, 3 tests\n      def mix():" in result.out
    assert "Lines in tests (1):\n  tests/helper.py:1: failed, 1 test" in result.out
    assert "\n::error file=pkg/library.py,line=2,title=MPS%3A device-mismatch::" in result.out
    report = (suite.folder / "a.md").read_text()
    assert report.index("- `pkg/library.py:2`: `device-mismatch`, 3 tests") < report.index("## What changed")


def test_a_fallback_has_its_line(fake_mps):
    fake_mps.write("library.py", LIBRARY)
    fake_mps.tests("import library\ndef test_it(): library.fall_back()")
    result = fake_mps.run("--device=mps", "--mps-fallback=on")
    site = result.records["test_it"]["site"]
    assert (site["path"], site["line"], site["kind"], site["op"]) == ("library.py", 6, "cpu-fallback", "aten::slow")


def test_the_line_that_skips_float64_parameters(fake_mps):
    fake_mps.tests("""
        @pytest.mark.parametrize("where", ["mps"])
        @pytest.mark.parametrize("precision", ["float32", "float64"])
        def test_it(where, precision):
            if precision == "float64": raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
    """)
    result = fake_mps.run("--device=mps")
    assert "No collected test takes a device" not in result.out
    fake_mps.known(result.out.partition("skips all such:\n")[2].splitlines()[0])
    assert fake_mps.run("--device=mps").counts == {"passed": 1, "skipped": 1}


def test_a_site_of_the_wrong_shape_is_refused(suite):
    run = {"type": "run", "format": 1, "environment": {"device": "mps"}}
    for site in ({"path": "a.py", "line": "1", "role": "library"}, {"path": "a.py"}, "a.py:1", [1]):
        test = {"type": "test", "nodeid": "a.py::t", "outcome": "fail", "site": site}
        suite.write("results.jsonl", f"{json.dumps(run)}\n{json.dumps(test)}\n")
        suite.cli("report", "results.jsonl", "-o", "a.html").refused("results.jsonl:2: not a result record")


def test_a_green_run_prints_a_few_lines(suite):
    suite.write("library.py", LIBRARY)
    suite.tests("import library\n@pytest.mark.parametrize('n', range(3))\ndef test_mix(n): library.mix()")
    update = suite.run("--mps-update")
    green = suite.run("--mps-report=a.md")
    assert (update.code, green.code, "Lines" in update.out) == (0, 0, False)
    assert green.out.partition("= mps =")[2].splitlines()[2:-1] == ["Known: 3 fail."]
    assert "## Lines behind known failures (1)" in (suite.folder / "a.md").read_text()
    suite.known("\n".join(suite.entries[1:]))
    assert "Lines to fix (1):\n  library.py:2: device-mismatch, 3 tests (1 new)" in suite.run().out
