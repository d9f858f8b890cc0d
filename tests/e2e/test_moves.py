"""Entries follow their tests, and a manifest with a merge conflict can be updated."""

import subprocess

import pytest

TESTS = """
    def test_fine(): faults.note("fine")
    def test_boom(): faults.note("boom"); faults.abort()
    def test_huge(): faults.note("huge")
    class TestNew:
        @pytest.mark.parametrize("n", [1, 2])
        def test_wrong(self, n): faults.note("wrong"); assert n == 1
"""
OLD = """
    @env device=cpu
    # Ask upstream.
    test/test_old.py::TestOld::test_wrong[2]  fail:AssertionError
    test/test_old.py::TestOld::test_wrong[3]  crash  if gpu=virtual
    test/test_old.py::test_boom  crash  # reported
    test/test_old.py::test_huge  skip  # hangs the runner
"""
NEW = [
    line.strip().replace("test/test_old", "tests/test_new").replace("TestOld", "TestNew")
    for line in OLD.splitlines()[3:7]
]


@pytest.fixture
def moved(suite):
    suite.tests(TESTS, "tests/test_new.py")
    suite.known(OLD)
    return suite


def test_entries_apply_at_once_and_an_update_rewrites_them_with_no_rerun(moved, mode):
    result = moved.run(*mode, "--mps-update")
    assert (result.code, result.counts) == (0, {"passed": 2, "xfailed": 2, "skipped": 1}), result
    assert "test/test_old.py::test_boom -> tests/test_new.py::test_boom" in result.out
    assert sorted(moved.notes) == ["boom", "fine", "wrong", "wrong"]
    assert moved.entries == NEW
    assert f"# Ask upstream.\n{NEW[0]}" in moved.manifest.read_text()


def test_prune_keeps_them_and_merge_rewrites_them(moved):
    assert moved.run("--mps-confirm", "--mps-strict=off").code == 0
    moved.manifest.write_text(moved.manifest.read_text() + "test/test_old.py::test_deleted crash\n")
    assert "0 added, 2 removed" in moved.cli("prune").out
    assert moved.cli("merge", "results.jsonl").code == 0
    assert moved.entries == [NEW[0], *NEW[2:]]


def test_import_follows_too(moved):
    moved.manifest.unlink()
    moved.write("old.txt", "test/test_old.py::TestOld::test_wrong[2]\ntest/test_old.py::test_boom\ngone.py::test_x")
    assert "Entries that follow their moved tests" in moved.cli("import", "old.txt").out
    targets = ["gone.py::test_x", "tests/test_new.py::TestNew::test_wrong[2]", "tests/test_new.py::test_boom"]
    assert ([entry.split()[0] for entry in moved.entries], moved.notes) == (targets, [])


def test_nothing_is_assumed_if_two_tests_match(moved):
    moved.tests(TESTS, "tests/test_twin.py")
    result = moved.pytest("--mps-start=fork", "-k", "not twin")
    assert (result.code, result.counts["failed"], "huge" in moved.notes) == (1, 2, True), result


@pytest.mark.parametrize("strict", ["on", "exact"])
def test_a_wrong_match_turns_no_passing_test_red(suite, strict):
    suite.tests("def test_forward(): pass")
    suite.known("test_deleted.py::test_forward  crash  # mine")
    result = suite.run(f"--mps-strict={strict}")
    assert (result.code, result.counts) == (0, {"xpassed": 1}), result
    assert suite.run("--mps-update").code == 0
    assert suite.entries == []
    assert "# No longer listed: test_deleted.py::test_forward  crash  # mine" in suite.manifest.read_text()


def test_the_entry_for_an_import_follows_its_file(suite):
    suite.tests("raise TypeError", "tests/test_raises.py")
    suite.tests("faults.abort()", "tests/test_aborts.py")
    suite.known("test/test_raises.py::<import> fail:TypeError\ntest/test_aborts.py::<import> crash")
    result = suite.pytest("--mps-start=spawn")
    assert (result.code, result.counts) == (0, {"xfailed": 2}), result


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_an_update_settles_a_merge_conflict(suite, style):
    def git(*args):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", f"merge.conflictStyle={style}"]
        subprocess.run(["git", *identity, *args], cwd=suite.folder, capture_output=True, check=False)

    def commit(*entries):
        suite.known("".join(f"test_it.py::test_{entry}\n" for entry in entries))
        git("add", suite.manifest.name)
        git("commit", "-m", "change")

    suite.tests("""
        def test_a(): assert False
        def test_b(): pass
        def test_c(): faults.abort()
        def test_d(): faults.note("ran")
        def test_e(): faults.note("ran")
    """)
    git("init", "-b", "main")
    commit("b  fail  # auto: old", "b  isolate  # only before both branches")
    git("checkout", "-b", "other")
    commit("b  fail  # auto: old", "c  fail  # auto: wrong", "d  skip  # theirs", "e  skip  # hangs")
    git("checkout", "main")
    commit("a  fail  # ours", "c  crash  # auto: SIGABRT", "e  fail  # slow")
    git("merge", "other")
    suite.run().refused("merge-conflict marker", "--mps-update")
    result = suite.run("--mps-update")
    assert (result.code, suite.notes) == (0, []), result
    assert [entry.partition("::test_")[2].removesuffix(" metal-assertion") for entry in suite.entries] == [
        *("a  fail  # ours", "c  crash  # auto: SIGABRT", "d  skip  # theirs", "e  skip  # hangs"),
    ]
    assert "# The other branch had: test_it.py::test_e  fail  # slow" in suite.manifest.read_text()
    assert suite.run().code == 0


def commit(suite):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for args in (["init"], ["add", "-A"], [*identity, "commit", "-m", "change"]):
        subprocess.run(["git", *args], cwd=suite.folder, capture_output=True, check=True)


@pytest.mark.parametrize("committed", [False, True])
def test_what_was_there_beside_a_deleted_test_is_not_its_new_name(suite, committed):
    kept = "class TestKept:\n    def test_smoke(self): raise KeyError\n"
    suite.tests("def test_forward(): faults.abort()", "test_old.py")
    suite.tests(f"def test_forward(): faults.abort()\n{kept}class TestGone:\n    def test_smoke(self): pass")
    suite.known("test_old.py::test_forward skip\ntest_it.py::TestGone::test_smoke fail")
    commit(suite)
    (suite.folder / "test_old.py").unlink()
    suite.tests(f"def test_forward(): faults.abort()\n{kept}")
    if committed:
        commit(suite)
    result = suite.pytest("--mps-start=fork")
    assert (result.code, result.counts) == (1, {"failed": 2}), result
    assert "so they skip nothing:\n  test_old.py::test_forward" in result.out


def test_entries_for_whole_places_follow_by_git(suite):
    for number, name in enumerate(("old/test_a.py", "older/test_b.py", "test_big.py")):
        suite.write(name, f"import faults\ndef test_{number}(): faults.note('ran')\n" + f"# {name}\n" * 9)
    classes = (
        "class Test{}:\n    def test_smoke(self): faults.note('ran')\nclass TestOther:\n    def test_smoke(self): pass"
    )
    suite.tests(classes.format("Old"))
    suite.known("old skip\nolder/* skip\ntest_big.py skip\ntest_it.py::TestOld skip")
    commit(suite)
    for old, new in (("old", "new"), ("older", "newer"), ("test_big.py", "test_large.py")):
        (suite.folder / old).rename(suite.folder / new)
    suite.tests(classes.format("New"))
    commit(suite)
    assert suite.pytest("--mps-start=fork", "test_large.py").counts == {"skipped": 1}
    assert (suite.run("--mps-update").counts, suite.notes) == ({"skipped": 4, "passed": 1}, [])
    assert suite.entries == ["new  skip", "newer/*  skip", "test_it.py::TestNew  skip", "test_large.py  skip"]
