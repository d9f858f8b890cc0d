"""Listed crashes: what their processes collect, how they die, and what happens when they are not run."""

import signal
import subprocess
import sys

import pytest

from pytest_mps.protocol.run_dir import RunDir

SPAWN = "--mps-start=spawn"
CRASHES = """
    faults.note(f"import {__name__}")
    def test_crash(): faults.abort()
    def test_fine(): pass
"""


@pytest.fixture
def three(suite):
    for name in "abc":
        suite.tests(CRASHES, f"test_{name}.py")
    suite.known("".join(f"test_{name}.py::test_crash crash\n" for name in "abc"))
    return suite


def test_a_known_crash_collects_only_its_file(three):
    result = three.run(SPAWN)
    assert (result.code, result.counts) == (0, {"passed": 3, "xfailed": 3}), result
    assert "".join(note[-1] for note in three.notes) == "abc" + "b" + "c" + "abc"
    assert "mps: 2/3  test_b.py::test_crash\nmps: 3/3  test_c.py::test_crash\n" in result.out


def test_xdist_workers_do_the_same(three):
    result = three.run(SPAWN, "-p", "xdist", "-n", "1")
    assert (result.code, result.counts) == (0, {"passed": 3, "xfailed": 3}), result
    assert "".join(note[-1] for note in three.notes) == "abc" + "b" + "c" + "abc"
    assert "mps: 3/3  test_c.py::test_crash" in result.out


@pytest.mark.parametrize(
    "alone",
    [
        "def test_crash(): 'test_a' in sys.modules and faults.abort()",
        "def test_crash(): sys.modules['test_a'].faults.abort()",
        "sys.modules['test_a']\ndef test_crash(): faults.abort()",
        "'test_a' in sys.modules or faults.abort()\ndef test_crash(): faults.abort()",
        "if 'test_a' in sys.modules:\n    def test_crash(): faults.abort()",
    ],
    ids=["passes", "fails", "cannot be imported", "crashes on import", "is not collected"],
)
def test_a_crash_that_needs_another_file_gets_the_whole_suite(three, alone):
    three.tests(alone, "test_b.py")
    three.tests(CRASHES + "    def test_main_process_lives(): faults.note(os.getpid())", "test_a.py")
    three.tests(CRASHES + "    def test_main_process_lives(): faults.note(os.getpid())", "test_c.py")
    result = three.pytest(SPAWN)
    assert (result.code, result.counts) == (0, {"passed": 4, "xfailed": 3}), result
    assert len({note for note in three.notes if note.isdigit()}) == 1


def test_a_fixed_crash_is_stale(three):
    three.tests("def test_crash(): pass", "test_b.py")
    result = three.pytest(SPAWN)
    assert (result.code, result.counts) == (1, {"passed": 2, "xfailed": 2, "failed": 1}), result


def test_ctrl_c_in_a_known_crash_reports_the_run_once(three):
    three.tests("def test_crash(): os.kill(os.getppid(), 2); faults.hang()", "test_b.py")
    result = three.pytest(SPAWN, "--junitxml=junit.xml")
    assert (result.code, result.out.count("no tests ran")) == (2, 1), result


def test_skipped_known_crashes_are_counted_and_an_update_runs_them(three):
    result = three.run(SPAWN, "--mps-known=skip", "--mps-report=report.md")
    assert (result.code, len(three.notes)) == (0, 3), result
    assert "Known: 3 crash (not run)." in result.out
    assert "| 3 | 0 | 3 | 0 | 0 |" in (three.folder / "report.md").read_text()
    three.tests("def test_crash(): pass", "test_b.py")
    assert three.run("--mps-known=skip", "--mps-update").code == 0
    assert [entry[:9] for entry in three.entries] == ["test_a.py", "test_c.py"]


@pytest.mark.parametrize(("known", "first"), [("run", ["test_a.py"]), ("skip", ["test_b.py"])])
def test_shards_count_the_start_that_a_known_crash_costs(three, known, first):
    three.tests("@pytest.mark.parametrize('n', range(50))\ndef test_it(n): pass", "test_b.py")
    three.known("test_a.py::test_crash crash")
    out = three.pytest("--mps-shard=1/2", f"--mps-known={known}", "--collect-only", "-q").out
    assert sorted({line[:9] for line in out.splitlines() if "::" in line}) == first


@pytest.mark.parametrize("name", ["SIGABRT", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP"])
def test_a_repeated_crash_exits_without_the_signal_and_still_names_it(suite, name):
    script = f"""
        import signal, sys
        from pytest_mps.process.crash_reporter import crash_reporter_avoided
        from pytest_mps.protocol.run_dir import RunDir
        with crash_reporter_avoided(RunDir(sys.argv[1])):
            signal.raise_signal(signal.{name})
    """
    status = subprocess.run([sys.executable, suite.write("crash.py", script), suite.temp], check=False).returncode
    assert status == getattr(signal, name)
    assert RunDir(suite.temp).crash(status << 8).signal == name


def test_only_known_crashes_are_kept_from_the_crash_reporter(suite, start):
    suite.tests("""
        import ctypes, faulthandler, signal
        def handler():
            faulthandler.disable()
            signal_ = ctypes.CDLL(None).signal
            signal_.restype = ctypes.c_void_p
            return "default" if signal_(signal.SIGABRT, None) is None else "exit"
        def test_known(): faults.note(handler()); os.abort()
        def test_plain_exit(): os._exit(6)
        def test_child_of_a_known_one():
            if (pid := os.fork()) == 0: os.abort()
            faults.note(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        def test_segfault(): faults.segfault()
        def test_other(): faults.note(handler())
    """)
    listed = ("known crash", "plain_exit crash", "child_of_a_known_one pass|crash", "segfault crash")
    suite.known("".join(f"test_it.py::test_{entry}\n" for entry in listed))
    result = suite.run(start)
    assert (result.code, suite.notes) == (0, ["exit", "-6", "default"]), result
    assert [result.records[name]["ending"] for name in ("test_plain_exit", "test_segfault")] == [
        "exit status 6",
        "SIGSEGV",
    ]
