"""Updates by real runs: confirmation, victims, shards, pruning, and writers that race or die."""

import os
import random
import signal
import time

import pytest
from harness import needs_torch

from pytest_mps.manifest import store
from pytest_mps.manifest.entries import Entry, Manifest
from pytest_mps.process.children import fork


def listed(suite):
    return dict(entry.split()[:2] for entry in suite.entries)


def test_a_partial_run_changes_only_what_ran(suite):
    suite.tests("def test_a(): pass\ndef test_b(): pass\ndef test_c(): pytest.skip()\ndef test_d(): assert 0")
    suite.known("\n".join(f"test_it.py::test_{name} crash" for name in ("a", "b", "c", "gone")))
    assert suite.run("--mps-update", "-k", "not test_b").code == 0
    assert [name[-1] for name in listed(suite)] == ["b", "c", "d", "e"]


def test_a_collection_error_or_a_coverage_threshold_still_fails_an_update(suite):
    suite.tests("def test_a(): faults.abort()")
    assert suite.run("--mps-update", "-p", "pytest_cov", "--cov=faults", "--cov-fail-under=100").code == 1
    suite.manifest.unlink()
    suite.tests("import absent_module", "test_broken.py")
    assert suite.run("--mps-update").code == 2
    assert not suite.manifest.exists()


def three_files(suite):
    for name in "abc":
        suite.tests("def test_good(): pass\ndef test_bad(): faults.abort()", f"test_{name}.py")


def shards(suite, *args, count=3, **env):
    for n in range(1, count + 1):
        assert suite.pytest(f"--mps-shard={n}/{count}", f"--mps-results={n}.jsonl", *args, **env).code in (0, 1)
    return [f"{n}.jsonl" for n in range(1, count + 1)]


@needs_torch
@pytest.mark.exhaustive
def test_merged_shards_equal_one_update_and_make_an_upgrade(suite):
    three_files(suite)
    suite.known("@env device=cpu torch=1.0 fallback=off\ntest_a.py::test_good crash # auto: old")
    files = shards(suite, "--mps-confirm", count=4)
    before = suite.manifest.read_text()
    assert "torch=1.0" in before, "--mps-confirm writes no manifest"

    partial = suite.cli("merge", *files[1:])
    assert "shard 1/4 is missing" in partial.out
    assert "torch=1.0" in suite.manifest.read_text()

    suite.known(before)
    assert suite.cli("merge", *reversed(files)).code == 0
    merged = suite.manifest.read_text()
    suite.known(before)
    assert suite.run("--mps-update").code == 0
    assert merged == suite.manifest.read_text()
    assert (len(suite.entries), "torch=1.0" in merged) == (3, False)


@pytest.mark.exhaustive
def test_merge_refuses_what_it_cannot_trust(suite):
    three_files(suite)
    files = shards(suite)
    unconfirmed = suite.cli("merge", *files)
    assert (unconfirmed.code, suite.entries, unconfirmed.out.count("not confirmed")) == (1, [], 3)
    suite.manifest.unlink()

    second = suite.folder / files[1]
    whole = second.read_text()
    for text, words in [(whole[:-30], "2.jsonl (shard 2/3) did not finish"), ("", "2.jsonl did not finish")]:
        second.write_text(text)
        cut_short = suite.cli("merge", *files)
        assert (cut_short.code, suite.entries, words in cut_short.out) == (1, [], True), cut_short
        suite.manifest.unlink()
    for text, words in [
        (whole.replace('"format": 1', '"format": 2'), "2.jsonl:1: format 2 is newer"),
        (whole.replace('"crash"', '"boom"'), "2.jsonl:3: not a result record"),
        (whole.replace('"phase": "call"', '"phase": 3'), "'phase' has the wrong type"),
        (whole + whole, "2.jsonl:5: a second run"),
        ("[1]\n", "2.jsonl:1: not a result record"),
    ]:
        second.write_text(text)
        suite.cli("merge", *files).refused(words)
    second.write_text(whole.replace('"commit": null', '"commit": "bbb"'))
    suite.write("other.jsonl", whole.replace('"commit": null', '"commit": "aaa"'))
    suite.cli("merge", "other.jsonl", *files).refused("different commits", "aaa", "bbb")
    assert not suite.manifest.exists()


@pytest.mark.exhaustive
def test_prune(fake_mps):
    suite = fake_mps
    suite.tests("@pytest.mark.parametrize('n', [1])\ndef test_x(device, dtype, n): pass\ndef test_plain(): pass")
    suite.tests("pytest.importorskip('absent_module')", "test_optional.py")
    suite.tests("faults.abort()", "test_import.py")
    suite.tests("def test_mac(): pass", "test_ignored.py")
    suite.write("conftest.py", "collect_ignore = ['test_ignored.py']")
    stay = ["it.py::test_x[mps-float32-1]", "it.py::test_x[mps-float16-2]", "it.py::test_x[cuda-float32-2]"]
    stay += [
        "it.py::test_plain",
        "ign*",
        "optional.py::test_a",
        "import.py::test_a",
        "import.py::<import>",
        "ignored.py::test_mac",
    ]
    gone = ["it.py::test_gone[mps]", "it.py::TestGone", "deleted.py::<import>", "deleted.py::*", "zz*"]
    gone_on_mps = ["it.py::test_x[mps-float32-2]"]
    suite.known("\n".join(f"test_{target} crash" for target in stay + gone + gone_on_mps))

    assert suite.cli("prune", "--", "-k", "nothing").code == 0
    assert set(listed(suite)) == {f"test_{target}" for target in stay + gone_on_mps}
    assert suite.cli("prune", "--", "--device=mps", FAKE_MPS="absent").code == 0
    assert set(listed(suite)) == {f"test_{target}" for target in stay}

    suite.cli("prune", "--", "test_it.py::test_plain").refused("whole files")
    suite.tests("import absent_module")
    assert suite.cli("prune").code == 4
    assert len(suite.entries) == len(stay)


@pytest.mark.parametrize("option", [[], ["--manifest=../mps-known-failures.txt"]])
def test_prune_from_a_subfolder_with_no_config(suite, option):
    (suite.folder / "pytest.ini").unlink()
    suite.tests("def test_it(): pass", "tests/test_it.py")
    suite.known("tests/test_it.py::test_it crash\ntests/test_it.py::test_gone crash\nother/test_it.py crash")
    suite.folder = suite.folder / "tests"
    assert suite.cli("prune", *option).code == 0
    assert list(listed(suite)) == ["other/test_it.py", "tests/test_it.py::test_it"]


def test_a_union_merge_of_two_branches_opens_and_an_update_settles_it(suite):
    def git(*args):
        result = suite.finish(suite.start("-c", "user.name=t", "-c", "user.email=t@example.com", *args, program="git"))
        assert result.code == 0, result

    suite.tests("def test_a(): raise KeyError\ndef test_b(): faults.abort()\ndef test_c(): raise OSError")
    suite.write(".gitattributes", "mps-known-failures.txt merge=union")
    suite.known("@format 1\n\ntest_it.py::test_a  crash  # auto: SIGABRT\n")
    git("init", "-qb", "main")
    git("add", ".")
    git("commit", "-qm", "base")
    git("branch", "other")
    suite.known("@format 1\n\ntest_it.py::test_a  fail:KeyError  # auto: x\ntest_it.py::test_b  crash  # auto: x\n")
    git("commit", "-qam", "ours")
    git("checkout", "-q", "other")
    suite.known("@format 1\n\ntest_it.py::test_a  timeout  # auto: x\ntest_it.py::test_c  fail:OSError  # auto: x\n")
    git("commit", "-qam", "theirs")
    git("merge", "-q", "--no-edit", "main")
    assert len(suite.entries) == 4
    assert suite.run("--mps-update").code == 0
    assert [entry.split()[1] for entry in suite.entries] == ["fail:KeyError", "crash", "fail:OSError"]


def test_prune_retires_an_environment(suite):
    suite.known("""
        @env device=mps torch=2.12
        @env device=mps torch=2.13
        a.py::old crash if torch=2.12 # auto: x
        a.py::new crash if torch=2.13 # auto: x
    """)
    suite.cli("prune", "--env", "torch=2.11").refused("matches no @env line")
    assert suite.cli("prune", "--env", "torch=2.12").code == 0
    assert suite.manifest.read_text() == "@format 1\n@env device=mps torch=2.13\n\na.py::new  crash  # auto: x\n"


@pytest.mark.exhaustive
def test_eight_updates_at_once_lose_no_entry(suite):
    suite.tests(
        """
        import time
        @pytest.hookimpl(wrapper=True)
        def pytest_sessionfinish():
            faults.note("ready")
            while len((faults.HERE / "notes.log").read_text().split()) < 8: time.sleep(0.001)
            return (yield)
        """,
        "conftest.py",
    )
    # Enough lines that the writers overlap.
    suite.known("\n".join(f"old.py::test[{n}] crash" for n in range(5000)))
    for n in range(8):
        suite.tests("def test_it(): faults.abort()", f"test_{n}.py")
    running = [suite.start("-m", "pytest", "--mps-update", f"test_{n}.py") for n in range(8)]
    assert [suite.finish(process).code for process in running] == [0] * 8
    assert len(suite.entries) == 5008


@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_a_whole_manifest(tmp_path):
    path, moments = tmp_path / "list", random.Random(0)

    def generation(number):
        return Manifest(tuple(Entry(f"a.py::test[{n:03}]", ("crash",), note=str(number)) for n in range(300)))

    store.edit(path, lambda _: generation(0))
    for _ in range(200):
        writer = fork()
        while writer == 0:
            try:
                store.edit(path, lambda old: generation(int(old.entries[0].note) + 1))
            except BaseException:
                os._exit(1)
        time.sleep(moments.uniform(0, 0.04))
        os.kill(writer, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(writer, 0)[1])
        left = store.load(path)
        assert left == generation(left.entries[0].note)
    assert int(left.entries[0].note) > 0, "no write ever finished, so this showed nothing"
    assert len(list(tmp_path.iterdir())) <= 3


def test_a_linked_manifest_keeps_its_link_and_mode(suite):
    suite.tests("def test_it(): faults.abort()")
    real = suite.write("real.txt", "")
    real.chmod(0o640)
    suite.manifest.symlink_to(real)
    assert suite.run("--mps-update").code == 0
    assert (suite.manifest.is_symlink(), real.stat().st_mode & 0o777, len(suite.entries)) == (True, 0o640, 1)
