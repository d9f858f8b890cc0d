"""The outcome table, through a real run."""

import pytest

BEHAVIOURS = """
    def act(what):
        faults.note(what)
        if what == "fail": raise TypeError("wrong")
        if what == "skip": pytest.skip()
        if what == "crash": faults.abort()
        if what == "timeout": faults.hang()
"""
OBSERVED = ("pass", "fail", "crash", "timeout", "skip")
# What pytest reports for each entry, in the order of OBSERVED.
TABLE = {
    None: "passed failed failed failed skipped",
    "fail": "failed xfailed failed failed skipped",
    "fail:TypeError": "failed xfailed failed failed skipped",
    "fail:builtins.TypeError": "failed xfailed failed failed skipped",
    "fail:KeyError": "failed failed failed failed skipped",
    "crash": "failed failed xfailed failed skipped",
    "timeout": "failed failed failed xfailed skipped",
    "pass|crash": "passed failed xfailed failed skipped",
    "skip": "skipped skipped skipped skipped skipped",
    "isolate": "passed failed failed failed skipped",
}


def reported(result):
    def word(case):
        skipped = case.find("skipped")
        if skipped is not None:
            return "xfailed" if skipped.get("type") == "pytest.xfail" else "skipped"
        return "failed" if len(case) else "passed"

    return {case.get("name"): word(case) for case in result.junit.iter("testcase")}


@pytest.mark.parametrize("args", [[], ["-p", "xdist", "-n", "2"]], ids=["alone", "xdist"])
def test_the_table(suite, args):
    suite.tests(f"""{BEHAVIOURS}
    @pytest.mark.parametrize("what", {OBSERVED})
    @pytest.mark.parametrize("row", range({len(TABLE)}))
    def test_it(row, what): act(what)
    """)
    rows = list(enumerate(TABLE))
    suite.known("\n".join(f"test_it.py::test_it[{n}-{o}]  {e}  # my note" for n, e in rows if e for o in OBSERVED))
    result = suite.run(*args, "--mps-timeout=0.5", "--junitxml=junit.xml", "-rx")
    expected = {f"test_it[{n}-{o}]": word for n, e in rows for o, word in zip(OBSERVED, TABLE[e].split(), strict=True)}
    assert reported(result) == expected
    assert {name: record["verdict"] for name, record in result.records.items()} == expected
    assert "manifest expects fail:KeyError, observed fail:TypeError" in result.out
    assert "manifest expects timeout, observed crash; run with --mps-update" in result.out
    assert "known crash: my note" in result.out
    assert "Known: 2 crash, 3 fail, 1 timeout, 5 listed as flaky." in result.out


def test_strict_off_and_known_skip(suite):
    suite.tests(f"{BEHAVIOURS}\n    def test_fixed(): act('pass')\n    def test_crash(): act('crash')")
    suite.known("test_it.py::test_fixed fail\ntest_it.py::test_crash crash")
    result = suite.run("--mps-strict=off", "--mps-known=skip")
    assert (result.code, result.counts, suite.notes) == (0, {"xpassed": 1, "xfailed": 1}, ["pass"])
    assert "test_it.py::test_fixed  expected fail, observed pass" in result.out


def test_one_xfail_whatever_phases_and_subtests_fail(suite, start):
    suite.tests("""
        @pytest.fixture
        def bad_end():
            yield
            raise OSError
        def test_teardown(bad_end): pass
        def test_both(bad_end): raise KeyError
        def test_subtests(subtests):
            for n in range(3):
                with subtests.test(n=n): assert n == 1
    """)
    args = [start] if pytest.version_tuple[0] >= 9 else [start, "-p", "subtests"]
    assert suite.run(*args, "--mps-update").code == 0
    assert [entry.split()[1] for entry in suite.entries] == ["fail:KeyError", "fail:AssertionError", "fail:OSError"]
    result = suite.run(*args)
    assert (result.code, result.counts) == (0, {"xfailed": 3}), result


def test_a_suites_own_xfail_needs_no_entry(suite):
    suite.tests("""
        @pytest.mark.xfail
        def test_marked(): assert False
        @pytest.mark.xfail
        def test_crashed_once(): assert False
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass
    """)
    suite.known("test_it.py::test_crashed_once crash")
    assert suite.run().counts == {"xfailed": 1, "failed": 2}
    assert suite.run("--mps-update").code == 0
    assert [entry.split()[:2] for entry in suite.entries] == [["test_it.py::test_strict", "fail"]]
    assert suite.run().counts == {"xfailed": 3}


def test_wide_stale_and_unmatched_entries(suite):
    suite.tests("""
        class TestMixed:
            def test_good(self): pass
            def test_bad(self): assert False
        class TestFixed:
            def test_good(self): pass
    """)
    suite.tests("pytest.importorskip('absent_module')", "test_optional.py")
    suite.known("""
        test_it.py::TestMixed fail
        test_it.py::TestFixed fail
        test_it.py::test_gone crash
        test_it.py::test_elsewhere crash if device=cuda
        test_optional.py::test_unread crash
    """)
    whole = suite.run()
    assert (whole.code, whole.counts) == (0, {"passed": 2, "xfailed": 1, "skipped": 1})
    assert "under which every test passes:\n  test_it.py::TestFixed  fail\nEntries" in whole.out
    assert "deleted tests):\n  test_it.py::test_gone  crash\n=" in whole.out
    partial = suite.run("-k", "good")
    assert "TestFixed" not in partial.out
    assert "test_gone" not in partial.out


def test_another_environment_borrows_and_says_so(fake_mps):
    fake_mps.tests("def test_fixed(): pass\ndef test_bad(): assert False")
    fake_mps.known("""
        @env device=mps gpu=physical torch=2.9 fallback=off
        @env device=mps gpu=physical torch=2.12 fallback=off
        test_it.py::test_fixed fail
        test_it.py::test_bad fail if torch=2.12
    """)
    result = fake_mps.run("--device=mps")
    assert (result.code, result.counts) == (0, {"xpassed": 1, "xfailed": 1})
    assert "borrows 'device=mps gpu=physical torch=2.12 fallback=off'" in result.out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# fine\ntest_it.py::test_it crsh", "txt:2: unknown outcome 'crsh'. Did you mean 'crash'?"),
        ("@format 3", "txt:1: format 3 is newer"),
    ],
)
@pytest.mark.parametrize("args", [[], ["-p", "xdist", "-n", "2"]], ids=["alone", "xdist"])
def test_a_broken_manifest_stops_the_run_untouched(suite, args, text, words):
    suite.tests("def test_it(): faults.note('ran')")
    suite.known(text)
    suite.pytest("--mps-update", *args).refused(words)
    assert (suite.manifest.read_text(), suite.notes) == (text, [])
    check = suite.cli("check")
    assert check.code == 1
    assert words in check.out


def test_check_refuses_a_merge_conflict(suite):
    suite.known("<<<<<<< HEAD\na crash\n=======\nb crash\n>>>>>>> main")
    check = suite.cli("check")
    assert (check.code, "txt:1: merge-conflict marker" in check.out) == (1, True)


def test_check_finds_the_manifest_that_pytest_uses(suite):
    assert suite.cli("check").code == 1
    suite.write("pytest.ini", "[pytest]\nmps_manifest = ci/known.txt")
    suite.tests("def test_it(): faults.abort()")
    assert suite.run("--mps-update").code == 0
    assert suite.cli("check").out == "ci/known.txt: valid, 1 entry, 1 environment\n"


def test_the_result_file(suite):
    suite.tests("""
        def test_it():
            raise NotImplementedError("The operator 'aten::x.out' is not currently implemented for the MPS device.")
    """)
    run, test, end = suite.run().lines
    assert (run["type"], run["format"], run["environment"]["device"], run["commit"]) == ("run", 1, "cpu", None)
    assert (test["nodeid"], test["outcome"], test["expected"]) == ("test_it.py::test_it", "fail", "pass")
    assert (test["kind"], test["op"], test["phase"]) == ("missing-op", "aten::x.out", "call")
    assert (end["type"], end["exit_code"], end["finished"]) == ("end", 1, True)
