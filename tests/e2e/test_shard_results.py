"""Result files of a shard that was killed, and of several commits."""

import subprocess

from harness import wait_for


def test_a_killed_shard_loses_only_its_unrun_tests(suite, mode):
    suite.tests("def test_hangs(): faults.hang()\ndef test_later(): pass\ndef test_last(): pass", "test_a.py")
    suite.tests("def test_new(): assert False\ndef test_fixed(): pass", "test_b.py")
    suite.write("pytest.ini", "[pytest]\nmps_confirm = true")
    suite.known("test_a.py::test_later fail # mine\ntest_b.py::test_fixed fail")
    suite.pytest("--mps-shard=2/2", "--mps-results=2.jsonl")
    by_file = ["--dist=loadfile"] if "-n" in mode else []
    process = suite.start("-m", "pytest", *mode, *by_file, "--mps-shard=1/2", "--mps-results=1.jsonl")
    file = suite.folder / "1.jsonl"
    wait_for(lambda: file.exists() and "test_hangs" in file.read_text())
    process.kill()
    suite.finish(process)
    result = suite.cli("merge", "1.jsonl", "2.jsonl")
    assert result.code == 1, result
    assert "It was running test_a.py::test_hangs. Of its 3 tests, 3 did not run, in test_a.py." in result.out
    assert [entry.split()[0] for entry in suite.entries] == ["test_a.py::test_later", "test_b.py::test_new"]


def test_a_report_over_commits_says_what_was_fixed_and_what_broke(suite):
    def run_commit(day, **bodies):
        suite.tests("".join(f"def test_{name}(): {body}\n" for name, body in bodies.items()))
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        env = {**suite.env, "GIT_COMMITTER_DATE": f"2026-01-0{day}T12:00:00Z"}
        subprocess.run(["git", *identity, "commit", "--allow-empty", "-m", "x"], cwd=suite.folder, env=env, check=True)
        suite.pytest(f"--mps-results={day}.jsonl")

    subprocess.run(["git", "init"], cwd=suite.folder, check=True)
    run_commit(2, a="pass", b="assert False", c="pytest.skip()", new="faults.abort()")
    (suite.folder / "2.jsonl").write_text((suite.folder / "2.jsonl").read_text().replace("test_it.py", "test_moved.py"))
    run_commit(1, a="faults.abort()", b="pass", c="assert False", gone="assert False")
    assert [suite.cli("report", "2.jsonl", "1.jsonl", "-o", name).code for name in ("r.md", "r.html")] == [0, 0]
    now, _, rest = (suite.folder / "r.md").read_text().partition("## Over time")
    history = rest.partition("\n## ")[0]
    assert "| 1 | 1 | 1 | 0 | 1 |" in now
    assert [row.split(" | ", 3)[1::2] for row in history.splitlines() if "2026" in row] == [
        ["2026-01-01", "1 | 2 | 1 | 0 | 0 |"],
        ["2026-01-02", "1 | 1 | 1 | 0 | 1 |"],
    ]
    assert [line for line in history.splitlines() if line.startswith(("**", "- "))] == [
        *("**Fixed (1)**", "- `test_moved.py::test_a: was crash in call: SIGABRT (metal-assertion)`"),
        *("**Broke (1)**", "- `test_moved.py::test_b: fail:AssertionError`"),
        *("**New, and going wrong (1)**", "- `test_moved.py::test_new: crash in call: SIGABRT (metal-assertion)`"),
    ]
    assert "test_moved.py::test_a: was crash" in (suite.folder / "r.html").read_text()
