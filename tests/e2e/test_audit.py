"""`--mps-audit` and `pytest-mps run --audit`. The library in `support/audited` marks each line that must be found."""

import re
import shutil
import sys

import pytest
from harness import ROOT, needs_torch
from markdown_it import MarkdownIt

pytestmark = [needs_torch, pytest.mark.skipif(sys.platform != "linux", reason="emulation needs Linux")]


def sites_in(result, role="library"):
    found = (site for line in result.lines for site in line.get("sites", line.get("findings", ())))
    return {(site["path"], site["line"], site["kind"]) for site in found if site["role"] == role}


def marked(path, word):
    lines = enumerate(path.read_text().splitlines(), 1)
    return {(path.name, number, found[1]) for number, line in lines if (found := re.search(rf"# {word} (\S+)", line))}


@pytest.fixture
def audited(suite):
    shutil.copytree(ROOT / "tests/support/audited", suite.folder, dirs_exist_ok=True)
    (suite.folder / "cases.py").rename(suite.folder / "test_cases.py")
    dependency = (suite.folder / "dependency.py").read_text()
    (suite.folder / "dependency.py").unlink()
    suite.write("env/dependency-1.dist-info/METADATA", "Name: dependency\nVersion: 1\n")
    suite.env["PYTHONPATH"] += f":{suite.write('env/dependency.py', dependency).parent}"
    return suite


def test_exactly_the_marked_lines_are_found(audited, mode):
    audited.known("test_cases.py::test_chain  fail")
    result = audited.run("--mps-audit", "--mps-torch=2.13", *mode, "-W", "error")
    assert set(result.outcomes.values()) == {"pass"}, result
    assert sites_in(result) == marked(audited.folder / "library.py", "FIX")
    assert sites_in(result, "dependency") == marked(audited.folder / "env/dependency.py", "APART")
    assert not sites_in(result, "test")
    assert result.code == 1
    assert "Lines in dependencies (1):\n  dependency.py:" in result.out
    assert "Not checked by emulation:\n  1 test needed sparse" in result.out
    assert not result.records["test_without_the_library"].get("on_device")
    on_device = sum(record.get("on_device", False) for record in result.records.values())
    assert f"on the device in {on_device} of {len(result.records)} tests" in result.out
    assert audited.entries == ["test_cases.py::test_chain  fail"]
    audited.cli("merge", "results.jsonl").refused("is from an audit")
    audited.cli("import", "results.jsonl").refused("is from an audit")


@pytest.mark.exhaustive
def test_the_cases_pass_on_the_cpu(audited):
    result = audited.pytest("-k", "not needs_mps")
    assert (result.code, set(result.counts)) == (0, {"passed", "deselected"}), result


@pytest.mark.parametrize("release", ["2.11", "2.12", "2.13", "2.14"])
def test_each_known_wrong_result_is_found(suite, release):
    suite.write("library.py", (ROOT / "tests/support/limit_examples.py").read_text())
    suite.tests("""
        import library
        from pytest_mps.audit.wrong_results import WRONG_RESULTS
        ROWS = [row for row in WRONG_RESULTS if not row.is_huge]
        @pytest.mark.parametrize("row", ROWS, ids=lambda row: row.source.rpartition("/")[2])
        def test_it(row, device): assert library.error_of(row) is None
    """)
    result = suite.run("--mps-audit", f"--mps-torch={release}")
    assert set(result.outcomes.values()) == {"pass"}, result
    for name, record in result.records.items():
        notes = [site["note"] for site in record.get("sites", ()) if site["kind"] == "wrong-result"]
        assert [note.rpartition("/")[2] for note in notes] == re.findall(r"\d+", name)[:1], name


def test_a_suites_own_option_gets_mps_and_an_ignored_line_passes(suite):
    suite.write(
        "conftest.py",
        """
        def pytest_addoption(parser): parser.addoption("--device", default="cpu")
        def pytest_generate_tests(metafunc): metafunc.parametrize("where", [metafunc.config.getoption("--device")])
        """,
    )
    suite.write("library.py", "def precise(x): return x.double()  # mps: ignore")
    suite.tests("import library, torch\ndef test_it(where): library.precise(torch.ones(1, device=where))")
    result = suite.run("--mps-audit")
    assert (result.code, result.outcomes) == (0, {"test_it[mps]": "pass"}), result
    assert "Lines marked '# mps: ignore' (1): library.py:1\n" in result.out
    assert "No line to fix was found. 1 public function or class will break all the same" in result.out
    assert "The library computed on the device in 1 of 1 test." in result.out


@pytest.mark.slow
def test_only_new_findings_fail_and_only_a_whole_run_drops_one(suite):
    def library(first, second):
        suite.write("library.py", f"import torch\ndef first(x): return x + {first}\ndef second(x): return x + {second}")

    def listed():
        return re.findall(r"^library.py::(\w+)", (suite.folder / "mps-known-findings.txt").read_text(), re.MULTILINE)

    suite.tests("""
        import library, torch
        @pytest.mark.parametrize("name", ["first", "second"])
        def test_it(name): getattr(library, name)(torch.ones(2))
    """)
    library("torch.ones(2)", "1")
    assert (suite.run("--mps-audit", "--mps-update").code, listed()) == (0, ["first"])
    library("1", "torch.ones(2)")
    result = suite.run("--mps-audit")
    assert (result.code, listed()) == (1, ["first"])
    assert "Fixed, but listed in mps-known-findings.txt:\n  library.py::first" in result.out
    assert (suite.run("--mps-audit", "--mps-update", "-k", "second").code, listed()) == (0, ["first", "second"])
    assert (suite.run("--mps-audit", "--mps-update").code, listed()) == (0, ["second"])
    assert not suite.manifest.exists()


def test_what_works_and_what_is_not_checked(suite, mode):
    suite.write(
        "library.py",
        """
        import torch
        def fine(x): return x + 1
        def broken(x): return x + torch.ones(2)
        def calls_broken(x): return broken(x)
        def never_run(x): return x + 2
        def never_run_but_plain_to_see(x): return x.cuda()
        def in_float64(x): return x + 3
        def in_a_failing_test(x): return x + 4
        def _private(x): return x + 5
        def calls_it_too(x): return broken(x)
        def ignored(x): return x.double().float()  # mps: ignore
        def masks_float64(x): return (x > 0).sum()
        TABLE = torch.ones(2)
        def first_use(x): return x * TABLE
        def second_use(x): return x - TABLE
        class Net(torch.nn.Module):
            def helper(self, x): return x + 6
            def forward(self, x): return x + 7
        """,
    )
    suite.tests("""
        import library, torch
        def test_crashes(): faults.abort()
        def test_it():
            x = library.calls_broken(library._private(library.fine(torch.ones(2))))
            library.second_use(library.first_use(library.ignored(library.calls_it_too(library.Net().helper(x)))))
        WIDE = torch.ones(2).double()
        def test_in_float64(): library.masks_float64(WIDE), library.in_float64(WIDE)
        def test_fails(): assert library.in_a_failing_test(torch.ones(1)) == 0
    """)
    result = suite.run("--mps-audit", "--mps-report=a.md", *mode)
    assert result.counts == {"passed": 2, "failed": 2}, result
    (review,) = (line for line in result.lines if line["type"] == "review")
    assert {row["name"]: (row["status"], row["why"]) for row in review["support"] if row["path"] == "library.py"} == {
        "fine": ("works", ""),
        "broken": ("breaks", "device-mismatch at library.py:3"),
        "calls_broken": ("breaks", "device-mismatch at library.py:3"),
        "never_run": ("not checked", "no test ran it on the device"),
        "never_run_but_plain_to_see": ("breaks", "hard-coded-cuda at library.py:6"),
        "in_float64": ("not checked", "it ran only in the tests' float64"),
        "in_a_failing_test": ("not checked", "its tests fail"),
        "calls_it_too": ("breaks", "device-mismatch at library.py:3"),
        "ignored": ("breaks", "unsupported-dtype at library.py:11, which is ignored"),
        "masks_float64": ("not checked", "it ran only in the tests' float64"),
        "first_use": ("breaks", "device-mismatch at library.py:14"),
        "second_use": ("breaks", "device-mismatch at library.py:15"),
        "Net": ("not checked", "no test ran it on the device"),
    }
    assert "on a Mac: 1 work, 7 break, " in result.out
    assert re.search(r"^\|.*calls_broken.*\| breaks \|", (suite.folder / "a.md").read_text(), re.MULTILINE)


def test_cuda_that_the_library_raises_on_is_a_finding_unless_the_test_has_asked_for_it(suite):
    suite.write(
        "library.py",
        """
        def under_a_flag(x, flag): return x.cuda() if flag else x
        def move(x, device): return x.to(device)
        class Holder:
            def cuda(self, x): return x.cuda()
        """,
    )
    suite.tests("""
        import library, torch
        pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
        def test_flag(): library.under_a_flag(torch.ones(2), True)
        def test_second_gpu(): library.move(torch.ones(2), "cuda:1")
        def test_method(): library.Holder().cuda(torch.ones(2))
    """)
    result = suite.run("--mps-audit")
    assert (result.counts, sites_in(result)) == ({"skipped": 3}, {("library.py", 1, "hard-coded-cuda")}), result


def test_tests_that_need_the_cpu_are_not_checked(suite):
    suite.write("library.py", "def add(x, y): return x + y")
    suite.tests("""
        import library, torch
        def test_only_for_the_cpu(): assert library.add(torch.ones(1), 1).is_cpu
        def test_that_cannot_run_twice():
            assert faults.times("run") == 1
            assert library.add(torch.ones(1), 1).is_cpu
    """)
    result = suite.run("--mps-audit")
    assert (result.code, result.counts) == (0, {"passed": 1, "skipped": 1}), result
    assert "1 test needed the CPU (on the device: AssertionError at test_it.py:4)" in result.out
    assert "on a Mac: 0 work, 0 break, " in result.out


def test_a_container_whose_methods_raise_is_only_looked_at(suite):
    suite.write(
        "library.py",
        """
        class Pair(tuple):
            __len__ = __iter__ = None
        def picky(x, pair):
            if x.device.type != "cpu": raise RuntimeError("no")
        """,
    )
    suite.tests("""
        import library, torch
        def test_it(): library.picky(torch.ones(3), library.Pair((1, 2)))
    """)
    result = suite.run("--mps-audit")
    assert (result.counts, "library.py:4: device-error" in result.out) == ({"passed": 1}, True), result


def test_an_audit_that_checks_nothing_is_red(suite):
    suite.write("library.py", "def add(x, y): return x + y")
    suite.tests("import library\ndef test_it(): library.add(1, 2)")
    result = suite.run("--mps-audit")
    assert (result.code, result.counts) == (1, {"passed": 1}), result
    assert "the audit has checked nothing" in result.out
    assert "No line to fix" not in result.out


def test_source_stays_text(suite):
    hostile = "<img src=x onerror=alert(1)> `` **bold** @name ##[error] %0A::error::x"
    suite.write("a,b%0A.py", f"def precise(x): return x.double()  # {hostile}")
    suite.tests("import torch\ndef test_it(): __import__('a,b%0A').precise(torch.ones(1))")
    github = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(suite.folder.parent)}
    result = suite.run("--mps-audit", "--mps-report=a.md", **github)
    (command,) = re.findall(r"^\s*::.*", result.out, re.MULTILINE)
    assert command.startswith("::error file=suite/a%2Cb%250A.py,line=1,title=MPS%3A unsupported-dtype in double::Low")
    assert "onerror" in result.out
    assert "##[" not in result.out
    markdown = MarkdownIt("commonmark").render((suite.folder / "a.md").read_text())
    assert "@name" in markdown
    assert "1 line of the library will break" in markdown
    assert not re.search("<img|<strong>bold|@name", re.sub(r"<code>.*?</code>", "", markdown))
    assert suite.cli("report", "results.jsonl", "-o", "a.html").code == 0
    page = (suite.folder / "a.html").read_text()
    assert "1 line of the library will break" in page
    assert ("\\u003cimg src=x" in page, "<img" in page) == (True, False)
    assert "<img" not in page


@pytest.mark.parametrize(
    ("script", "places"),
    [
        ("x = torch.ones(2, device='mps')\nx = x + torch.ones(2)\nlibrary.precise(x)", ["library.py:1", "work.py:3"]),
        ("library.precise(torch.ones(2) + torch.from_numpy(torch.ones(2).numpy()))", ["library.py:1"]),
    ],
    ids=["chooses-mps", "names-no-device"],
)
def test_a_script(suite, script, places):
    suite.write("library.py", "def precise(x): return x.double()")
    suite.write("work.py", f"import library, torch\n{script}\nprint('to the end')")
    result = suite.cli("run", "--audit", "work.py")
    assert (result.code, result.out.count("to the end")) == (1, 1), result
    assert sorted(re.findall(r"(\w+\.py:\d+): ", result.out)) == places


def test_a_script_that_checks_nothing_is_red(suite):
    suite.write("work.py", "print('no torch')")
    result = suite.cli("run", "--audit", "work.py")
    assert (result.code, "nothing was checked" in result.out) == (1, True), result


def test_a_green_audit_names_what_a_dependency_breaks_and_an_unfinished_one_claims_nothing(suite):
    suite.write("site-packages/solver.py", "def solve(x): return x.double()")
    suite.write("library.py", "import solver\ndef integrate(x): return solver.solve(x)")
    suite.tests("import library, torch\ndef test_it(): library.integrate(torch.ones(1))")
    suite.env["PYTHONPATH"] += f":{suite.folder / 'site-packages'}"
    result = suite.run("--mps-audit")
    assert (result.code, "integrate breaks: unsupported-dtype at solver.py:1" in result.out) == (0, True), result
    assert "1 public function or class will break all the same" in result.out
    suite.tests("def test_stop(): raise KeyboardInterrupt", "test_later.py")
    out = suite.run("--mps-audit").out
    assert ("The audit did not finish" in out, "No line to fix" in out) == (True, False)
