"""A contributor on Windows, where a suite's own `--device=cuda` switches us on. Simulated: no machine here runs it."""

import pytest
from harness import ROOT

LIKE_WINDOWS = ROOT / "tests/support/like_windows.py"


def test_the_run_goes_on_unguarded_and_the_manifest_applies(fake_mps):
    fake_mps.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--device', default='cpu')")
    fake_mps.tests("def test_a(): pass\ndef test_b(): assert 0\ndef test_c(): faults.abort()")
    fake_mps.known("test_it.py::test_b fail\ntest_it.py::test_c crash")
    result = fake_mps.python(LIKE_WINDOWS, "--device=cuda", "--mps-results=results.jsonl", "--mps-report=a.html")
    assert (result.code, result.counts, len(result.records)) == (0, {"passed": 1, "xfailed": 2}, 3), result
    assert result.out.count("no guard because of Windows") == 1


@pytest.mark.parametrize(
    "args", ["--mps-audit", "--mps-emulate", "--mps-update", "--mps-diagnose", "cli run faults.py"]
)
def test_what_cannot_work_is_refused_in_one_line(fake_mps, args):
    result = fake_mps.python(LIKE_WINDOWS, *args.split())
    result.refused("does not work on Windows")
    assert len(result.out.strip().splitlines()) == 1


@pytest.mark.parametrize("args", ["doctor", "check", "prune", "import issue.md", "explain issue.md"])
def test_the_other_commands_work(fake_mps, args):
    fake_mps.tests("def test_a(): pass")
    fake_mps.known("test_it.py::test_a fail")
    fake_mps.write("issue.md", "- test_it.py::test_b")
    result = fake_mps.python(LIKE_WINDOWS, "cli", *args.split())
    assert (result.code, "Traceback" in result.out) == (0, False), result
