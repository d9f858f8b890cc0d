"""Until something dies, tests run in an ordinary pytest process, and no other runs the suite's code meanwhile."""

import json
import re

import pytest

GATHERING = """
    import faults
    seen = []
    def pytest_runtest_call(item): seen.append(item.name)
    def pytest_sessionstart(): faults.note("start")
    def pytest_sessionfinish(): faults.note("finish")
    def pytest_unconfigure(): faults.note("unconfigure")
    def pytest_terminal_summary(terminalreporter): terminalreporter.line(f"seen: {seen}")
"""


def test_a_conftest_keeps_its_state_and_each_hook_runs_once(suite, start):
    suite.write("conftest.py", GATHERING)
    suite.tests("faults.note('import')\ndef test_a(): pass\ndef test_b(): assert False")
    assert "seen: ['test_a', 'test_b']" in suite.run(start).out
    assert suite.notes == ["start", "import", "finish", "unconfigure"]


def test_the_process_is_the_one_that_a_test_expects(suite, start):
    suite.tests("""
        import atexit, threading
        kept_open = []
        def test_leaves_work_for_the_exit():
            threading.Timer(0.5, faults.note, ["thread"]).start()
            atexit.register(faults.note, "atexit")
            kept_open.append(open("buffered.txt", "w"))
            kept_open[0].write("kept")
        def test_fails(): assert False
        def test_sees_the_session(request):
            import __main__, psutil
            assert __main__.__file__.endswith("pytest/__main__.py")
            assert request.session.testsfailed == 1
            assert "PYTHONHASHSEED" not in os.environ
            assert not psutil.Process().children()
    """)
    suite.env.pop("PYTHONHASHSEED", None)
    assert suite.run(start).counts == {"passed": 2, "failed": 1}
    assert suite.notes == ["thread", "atexit"]
    assert (suite.folder / "buffered.txt").read_text() == "kept"


FINALIZERS = {
    "object": "class Kept:\n    def __del__(self): os.write(OUT, b'finalized')\nkeep(Kept())",
    "generator": "def steps():\n    try: yield\n    finally: os.write(OUT, b'finalized')\nnext(keep(steps()))",
    "file": "keep(open(OUT, 'wb', closefd=False)).write(b'finalized')",
}


@pytest.mark.parametrize("kind", FINALIZERS)
@pytest.mark.parametrize("torch_first", [True, False])
def test_finalizers_run_at_the_exit_whenever_torch_was_loaded(fake_mps, kind, torch_first):
    """The process freezes its objects once torch has loaded."""
    keeper = "OUT = os.open('notes.log', os.O_WRONLY | os.O_CREAT)\nkept = []\ndef keep(it): kept.append(it); return it"
    parts = [keeper, *["import torch", FINALIZERS[kind]][:: 1 if torch_first else -1], "def test_it(): pass"]
    fake_mps.tests("\n".join(parts))
    assert fake_mps.pytest().code == 0
    plain = fake_mps.notes
    fake_mps.forget_notes()
    assert (fake_mps.run().code, fake_mps.notes) == (0, plain)
    assert plain == ["finalized"] or kind == "file"  # Python may close the raw file before its buffer.


EXCLUSIVE = """
    import fcntl
    held = []
    def lock():
        held.append(open("suite.lock", "w"))
        fcntl.flock(held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
"""


@pytest.mark.parametrize("when", ["lock()", "def pytest_sessionstart(): lock()"], ids=["import", "hook"])
@pytest.mark.slow
def test_a_lock_taken_at_the_start_is_free_for_each_process(suite, start, when):
    suite.write("conftest.py", f"{EXCLUSIVE}\n    {when}")
    suite.tests("def test_a(): faults.abort()\ndef test_b(): assert False\ndef test_c(): pass")
    assert suite.run(start, "--mps-update").code == 0
    assert suite.run(start).counts == {"passed": 1, "xfailed": 2}


@pytest.mark.parametrize(("up", "down"), [("sessionstart", "sessionfinish"), ("configure", "unconfigure")])
def test_a_process_that_makes_way_undoes_the_suites_start_up(suite, start, up, down):
    suite.tests(f"def pytest_{up}(): os.mkdir('lock')\ndef pytest_{down}(): os.rmdir('lock')", "conftest.py")
    suite.tests("""
        pytestmark = pytest.mark.usefixtures("locked")
        @pytest.fixture
        def locked(): assert os.path.exists("lock")
        def test_a(): assert False
        @pytest.mark.mps_isolate
        def test_b(): pass
        def test_c(): assert False
    """)
    result = suite.run(start, "--mps-update")
    assert (result.code, result.counts, len(suite.entries)) == (0, {"passed": 1, "failed": 2}, 2), result
    assert not (suite.folder / "lock").exists()


def test_reruns_do_not_write_over_a_conftests_own_report(suite, start):
    suite.tests(
        """
        seen = []
        def pytest_sessionstart(): seen.clear()
        def pytest_runtest_logreport(report): seen.append(report.nodeid)
        def pytest_sessionfinish(): faults.note(len(set(seen)))
        """,
        "conftest.py",
    )
    suite.tests("def test_a(): assert False\ndef test_b(): pass")
    assert (suite.run(start, "--mps-update").code, suite.notes) == (0, ["2"])


PATCHES = {
    "pyfakefs": "def patched(fs_module): fs_module.set_disk_usage(10)",
    "mocks": """def patched():
        from unittest.mock import patch
        import contextlib
        with contextlib.ExitStack() as stack:
            for name in "os.getpid os.write os.pread os.ftruncate mmap.mmap pickle.dumps time.sleep".split():
                stack.enter_context(patch(name, side_effect=OSError if name != "os.getpid" else lambda: 1))
            stack.enter_context(patch("sys.platform", "darwin"))
            yield""",
}


@pytest.mark.parametrize("capture", ["fd", "no"])
@pytest.mark.parametrize("patches", PATCHES)
@pytest.mark.slow
def test_a_suite_may_replace_the_standard_library(suite, patches, capture):
    suite.tests(f"""
    import logging, posix
    @pytest.fixture(scope="module", autouse=True)
    {PATCHES[patches]}
    @pytest.mark.parametrize("n", range(100))
    def test_it(n):
        print("x" * 1000)
        logging.getLogger("it").warning(f"logged {{n}}")
        assert n != 7
        if n == 90: posix.abort()
    """)
    result = suite.run("-p", "fakefs", f"--capture={capture}", "--mps-start=spawn")
    assert result.counts == {"passed": 98, "failed": 2}, result.out[-3000:]
    assert "logged 90" in result.out.rpartition("Captured log call")[2]


def test_a_test_may_pretend_that_cuda_has_started(fake_mps):
    fake_mps.tests("""
        import torch
        def test_it(monkeypatch): monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    """)
    assert fake_mps.run("--device=mps").counts == {"passed": 1}


def test_no_process_tears_down_what_another_still_uses(suite, start):
    suite.tests("""
        import shutil
        @pytest.fixture(scope="session")
        def scratch():
            os.makedirs("scratch", exist_ok=True)
            yield faults.HERE / "scratch"
            shutil.rmtree("scratch")
        @pytest.mark.parametrize("n", range(6))
        def test_it(scratch, n):
            if n == 1: raise NotImplementedError
            if n == 3: faults.abort()
            (scratch / str(n)).touch()
    """)
    assert suite.run(start, "--mps-update").code == 0
    assert [entry.split()[0] for entry in suite.entries] == ["test_it.py::test_it[1]", "test_it.py::test_it[3]"]
    assert suite.run(start).counts == {"passed": 4, "xfailed": 2}


SETS = {
    "tuples": "list({(name,) for name in NAMES})",
    "objects": "list({Case(name) for name in NAMES})",
    "shuffled": "random.SystemRandom().sample([(name,) for name in NAMES], 6)",
}


@pytest.mark.parametrize("cases", SETS)
def test_parameters_in_any_order_each_run_once(suite, start, cases):
    suite.tests(f"""
        import random
        NAMES = "conv pool norm qr svd fft".split()
        class Case:
            def __init__(self, name): self.name = name
            def __getitem__(self, position): return self.name
            def __hash__(self): return hash((self.name, os.getpid()))
        @pytest.mark.parametrize("case", {SETS[cases]})
        def test_it(case):
            faults.note(case[0])
            if case[0] in ("conv", "qr", "fft"): faults.abort()
    """)
    assert suite.run(start).counts == {"passed": 3, "failed": 3}
    assert sorted(suite.notes) == ["conv", "fft", "norm", "pool", "qr", "svd"]


def test_a_known_crash_runs_first_and_the_main_process_is_never_replaced(suite, start):
    suite.write("conftest.py", GATHERING)
    suite.tests("def test_a(): faults.note('a')\ndef test_b(): faults.note('b'); faults.abort()\ndef test_c(): pass")
    suite.known("test_it.py::test_b crash")
    result = suite.run(start, "-v")
    assert re.findall(r"::test_(\w) ([A-Z]+)", result.out) == [("a", "PASSED"), ("b", "XFAIL"), ("c", "PASSED")]
    assert [note for note in suite.notes if note != "start"] == ["b", "a", "finish", "unconfigure"]
    assert "seen: ['test_a', 'test_c']" in result.out


def test_a_known_crash_that_needs_earlier_tests_runs_in_its_place(suite, start):
    suite.tests("""
        state = []
        def test_a(): state.append(1)
        def test_b(): state and faults.abort()
        def test_c(): pass
    """)
    suite.known("test_it.py::test_b crash")
    result = suite.run(start)
    assert (result.code, result.counts) == (0, {"passed": 2, "xfailed": 1}), result


def test_reports_cover_the_whole_run_after_a_crash(suite, start):
    suite.tests("""
        import logging, time, warnings
        def test_before():
            time.sleep(1)
            warnings.warn("said before")
            assert False
        def test_crash():
            logging.getLogger("it").warning("last logged")
            faults.abort()
        def test_after(): warnings.warn("said after")
    """)
    result = suite.run(start, "--junitxml=junit.xml")
    assert re.search(r"^test_it\.py FF\. +\[100%\]$", result.out, re.MULTILINE), result
    assert result.out.count("test session starts") == 1
    assert [result.out.count(f"UserWarning: said {when}") for when in ("before", "after")] == [1, 1]
    assert "last logged" in result.out.partition("Captured log call")[2]
    assert float(re.findall(r" in (\d+\.\d+)s", result.out)[-1]) >= 1
    assert float(result.junit[0].get("time")) >= 1
    assert [case.get("name") for case in result.junit.iter("testcase")] == ["test_before", "test_crash", "test_after"]
    assert suite.run(start, "--lf").outcomes == {"test_before": "fail", "test_crash": "crash"}


def test_coverage_run_measures_every_process(suite, start):
    suite.write("lib.py", "def a():\n    return 1\ndef b():\n    return 2\ndef c():\n    return 3\n")
    suite.tests("import lib\ndef test_a(): lib.a()\ndef test_x(): faults.abort()\ndef test_b(): lib.b()")
    result = suite.python("-m", "coverage", "run", "--include=lib.py", "-m", "pytest", start)
    assert result.counts == {"passed": 2, "failed": 1}
    assert "Warning" not in result.out
    assert suite.python("-m", "coverage", "json").code == 0
    assert json.loads((suite.folder / "coverage.json").read_text())["files"]["lib.py"]["missing_lines"] == [6]


@pytest.mark.parametrize(
    "where", ["import atexit; atexit.register(faults.segfault)", "def pytest_unconfigure(): faults.segfault()"]
)
def test_a_crash_at_the_exit_fails_the_run(suite, mode, where):
    suite.tests(where, "conftest.py")
    suite.tests("def test_it(): pass")
    result = suite.run(*mode)
    assert result.code == 1, result
    assert "crash at the exit of the interpreter: SIGSEGV" in result.out
    assert [(line["type"], line["outcome"]) for line in result.lines[1:-1]] == [("test", "pass"), ("fault", "crash")]


def test_a_thread_that_never_ends_is_a_timeout_at_exit(suite):
    suite.tests("import threading\ndef test_it(): threading.Thread(target=faults.hang).start()")
    result = suite.run("--mps-timeout=1")
    assert (result.code, result.counts) == (1, {"passed": 1}), result
    assert "Join the threads that tests start" in result.out


@pytest.mark.parametrize("hook", ["pytest_configure", "pytest_sessionstart", "pytest_collection_finish"])
@pytest.mark.slow
def test_a_start_up_hook_that_hangs_ends_the_run(suite, hook):
    suite.tests(f"def {hook}(): faults.hang_with_gil()", "conftest.py")
    suite.tests("def test_it(): pass")
    suite.run("--mps-import-timeout=1").refused("timeout before any test ran", f"in {hook}")


def test_the_reason_above_a_long_native_stack_is_kept(suite):
    suite.tests(r"""
        import signal
        def test_exception():
            reason = "*** Terminating app due to uncaught exception 'NSRangeException', reason: 'index 9 beyond bounds'"
            frames = [f"\t{n}   MetalPerformanceShadersGraph  0x00000001{n:08x} frame + {n}" for n in range(60)]
            os.write(2, "\n".join([reason, "*** First throw call stack:", "(", *frames, ")", ""]).encode())
            os.abort()
        def test_trap(): os.kill(os.getpid(), signal.SIGTRAP)
    """)
    exception, trap = suite.run().records.values()
    assert "index 9 beyond bounds" in exception["message"]
    assert exception["kind"] == "metal-assertion"
    assert (trap["signal"], trap["stack"][0].rpartition(" ")[2]) == ("SIGTRAP", "test_trap")


def test_mps_is_not_synchronized_beside_a_thread_of_the_suite(fake_mps):
    fake_mps.tests("""
        import threading, torch
        stop = threading.Event()
        worker = threading.Thread(target=stop.wait)
        def test_starts(device):
            torch.mps.synchronize = lambda: faults.note("beside" if worker.is_alive() else "alone")
            worker.start()
        def test_fails(device): assert False
        def test_joins(device): stop.set(); worker.join()
    """)
    assert fake_mps.run("--device=mps").counts == {"passed": 2, "failed": 1}
    assert set(fake_mps.notes) == {"alone"}


def test_plugin_objects_run_in_place(suite):
    suite.tests("def test_a(): pass\ndef test_known(): faults.abort()\ndef test_b(): assert False")
    suite.known("test_it.py::test_known crash")
    suite.write(
        "runner.py",
        """
        import pytest
        class Mine:
            ran = []
            def pytest_runtest_call(self, item): self.ran.append(item.name)
        print("code", int(pytest.main(["--mps-retries=0"], plugins=[Mine()])), Mine.ran)
        """,
    )
    result = suite.python("runner.py")
    assert result.out.splitlines()[-1] == "code 1 ['test_a', 'test_b']"
    assert result.counts == {"passed": 1, "xfailed": 1, "failed": 1}
    assert "isolation is off because of the plugin objects" in result.out
    assert "known crashes and timeouts are xfailed without running" in result.out


@pytest.mark.parametrize("args", [[], ["--mps-start=spawn"]], ids=["inactive", "active"])
def test_nothing_private_of_pluggy_is_touched(suite, args):
    suite.write(
        "watchful.py",
        """
        import sys, pluggy, faults
        def watched(self, name):
            if name.startswith("_") and not name.startswith("__"):
                if sys._getframe(1).f_globals["__name__"].startswith("pytest_mps"):
                    faults.note(name)
            return object.__getattribute__(self, name)
        for kind in (pluggy.HookCaller, pluggy.HookImpl, pluggy.HookRelay):
            kind.__getattribute__ = watched
        """,
    )
    suite.tests("@pytest.fixture\ndef device(): return 'its own'", "other_plugin.py")
    suite.tests("def test_it(device): assert device == 'its own'")
    result = suite.pytest(*args, PYTEST_ADDOPTS="-p watchful -p other_plugin -p mps")
    assert (result.counts, suite.notes) == ({"passed": 1}, []), result
