"""`--mps-unskip`: the suite's own skips and xfails are lifted, and sorted into stale and still needed."""

import re

CONFTEST = """
import pytest
def pytest_collection_modifyitems(items):
    mark = pytest.mark.skip(reason="a rule for MPS")  # NEEDED
    for item in items:
        if "rule" in item.name: item.add_marker(mark)
@pytest.fixture(scope="session")
def wide():
    pytest.skip("no such thing on MPS")  # NEEDED
"""
HELPERS = """
import pytest, unittest
def skip_mps(test): return unittest.skipUnless(False, "test requires non 'mps' backend")(test)
shared = pytest.mark.skipif(True, reason="shared_mps_mark")
"""
TESTS = """
import os, sys, unittest, pytest, faults, helpers
@pytest.mark.skipif("sys.platform != 'none'", reason="MPS lacks X")  # STALE
def test_mark(): pass
@pytest.mark.skipif(False, reason="MPS, but its condition does not hold")
def test_runs_anyway(): pass
@helpers.shared  # STALE
def test_shared(): pass
@helpers.shared  # NEEDED
def test_shared_and_needed(): raise TypeError
@helpers.skip_mps  # STALE
class TestUnit(unittest.TestCase):
    def test_one(self): pass
class TestOther(unittest.TestCase):
    def test_call(self):
        self.skipTest("MPS")  # STALE
def test_inline_then_crash():
    pytest.skip("aborts on mps")  # NEEDED
    faults.abort()
def test_in_except():
    try: raise NotImplementedError
    except NotImplementedError: pytest.skip("MPS has no kernel")  # NEEDED
def test_returned():
    return pytest.skip("MPS, and nothing follows")  # UNDECIDED
@pytest.mark.xfail(reason="MPS lacked W", strict=True)  # STALE
def test_xfail(): pass
def test_late_xfail(request):
    request.applymarker(pytest.mark.xfail(reason="late on MPS"))  # STALE
@pytest.mark.parametrize("n", [pytest.param(1, marks=pytest.mark.skip("MPS case"))])  # STALE
def test_case(n): pass
@pytest.mark.skip(reason="MPS")  # UNDECIDED
@pytest.mark.skip(reason="slow")
def test_skipped_twice(): faults.note("ran")
@pytest.mark.skip(reason="timestamps differ")
def test_other_word(): faults.note("ran")
def test_work_in_else():
    if os.sep: pytest.skip("MPS, else")  # UNDECIDED
    else: raise TypeError
def test_skip_at_the_end():
    if os.sep:
        pytest.skip("MPS, last")  # UNDECIDED
def test_then_return():
    pytest.skip("MPS, return")  # UNDECIDED
    return
def test_guard_then_work():
    if os.sep:
        pytest.skip("MPS, guard")  # STALE
    assert os.sep
def test_of_skipping():
    with pytest.raises(pytest.skip.Exception):
        pytest.skip("MPS, expected")
def test_rule_passes(): pass
def test_rule_fails(): assert False
def test_first_of_fixture(wide): pass
def test_second_of_fixture(wide): assert False
"""
WHOLE_FILE = """
import pytest
pytest.skip("not on MPS", allow_module_level=True)  # STALE
def test_in_skipped_file(): pass
"""
FILES = {"conftest.py": CONFTEST, "helpers.py": HELPERS, "test_it.py": TESTS, "test_file.py": WHOLE_FILE}
HEADINGS = {
    "STALE": "Stale skips and xfails",
    "NEEDED": "Skips and xfails still needed",
    "UNDECIDED": "Skips and xfails not checked",
}


def test_each_skip_is_named_by_its_line(suite, mode):
    lines = [(f"{name}:{n}", line) for name in FILES for n, line in enumerate(FILES[name].lstrip().split("\n"), 1)]
    for name, text in FILES.items():
        suite.write(name, text)
    suite.tests("pytest.skip('MPS', allow_module_level=True)\nimport absent", "test_cannot_import.py")
    result = suite.run(*mode, "--mps-unskip=mps", "--mps-report=report.md")
    assert (result.code, result.counts["failed"], suite.notes) == (1, 5, []), result
    for word, heading in HEADINGS.items():
        section = re.search(rf"{heading} .*\n((?:  .*\n)+)", result.out)[1]
        assert set(re.findall(r"^  (\S+)", section, re.M)) == {place for place, line in lines if word in line}, result
    assert "(1 of 2 tests passed)" in result.out
    assert "stale for test_it.py::test_rule_passes" in result.out
    assert "fail:NotImplementedError at test_it.py:20" in result.out
    assert "SIGABRT (metal-assertion) at faults.py" in (suite.folder / "report.md").read_text()


def test_an_update_lists_what_is_still_needed_so_that_the_marks_can_go(suite):
    marked = """
        @pytest.mark.skip(reason="aborts\\n on MPS")
        def test_crash(): faults.note("crash"); faults.abort()
        @pytest.mark.xfail(reason="wrong on MPS")
        def test_fails(): assert False
        @pytest.mark.skip(reason="MPS once")
        def test_passes(): pass
    """
    suite.tests(marked)
    suite.known("test_it.py::test_fails  fail:AssertionError  # auto: earlier")
    assert suite.run("--mps-unskip=MPS", "--mps-update").code == 0
    assert suite.entries == [
        "test_it.py::test_crash  crash  # aborts on MPS",
        "test_it.py::test_fails  fail:AssertionError  # wrong on MPS",
    ]
    suite.forget_notes()
    assert (suite.run().code, suite.notes) == (0, [])
    suite.tests(re.sub(r" *@pytest.*\n", "", marked))
    assert suite.run().counts == {"passed": 1, "xfailed": 2}


def test_a_word_that_no_reason_has(suite):
    suite.tests("def test_it(): pass")
    assert (
        "No selected test has a skip or xfail whose reason has the word '(metal'"
        in suite.run("--mps-unskip=(metal").out
    )
    suite.run("--mps-unskip= ").refused("--mps-unskip")
