"""No crash, hang or failure leaves a run green, and our defaults change no outcome."""

import signal
import sys
import time

import pytest
from harness import wait_for

OUTPUTS = ("--junitxml=junit.xml", "--mps-report=report.md")
MODEL = """
    class Model:
        def __del__(self, abort=os.abort): abort()  # At exit, a module's globals may be gone.
"""


def named_everywhere(suite, result, words):
    """The run is red, and the terminal, JUnit XML, the result file and both reports say why."""
    assert result.code != 0, result
    assert words in result.out, result
    assert suite.cli("report", "results.jsonl", "-o", "report.html").code == 0
    for name in ("junit.xml", "results.jsonl", "report.md", "report.html"):
        text = (suite.folder / name).read_text()
        assert words in text, name
        assert "every outcome is as the manifest expects" not in text, name
    assert int(result.junit[0].get("errors")) + int(result.junit[0].get("failures")) > 0


def test_a_crash_in_the_destructor_of_a_fixtures_value_is_its_tests(suite, mode):
    suite.tests(f"""{MODEL}
    @pytest.fixture
    def model(): return Model()
    def test_a(model): pass
    def test_b(): pass
    """)
    named_everywhere(suite, suite.run(*mode, *OUTPUTS), "SIGABRT")
    assert suite.run(*mode, "--mps-update").code == 0
    assert [entry.split()[:4] for entry in suite.entries] == [["test_it.py::test_a", "crash", "in", "teardown"]]
    assert suite.run(*mode).counts == {"passed": 1, "xfailed": 1}


OUTSIDE_TESTS = {
    "a module's value": f"{MODEL}\n    @pytest.fixture(scope='module', autouse=True)\n    def model(): return Model()",
    "a global": f"{MODEL}\n    import builtins; builtins.model = Model()",
    "an exit handler": "import atexit; atexit.register(faults.abort)",
    "the session's end": "def pytest_sessionfinish(): faults.times('end') == 1 and faults.abort()",
    "unconfigure": "def pytest_unconfigure(): faults.abort()",
}


@pytest.mark.parametrize("where", OUTSIDE_TESTS)
def test_a_crash_outside_tests_is_red_and_no_update_hides_it(suite, start, where):
    suite.tests(OUTSIDE_TESTS[where], "conftest.py")
    suite.tests("def test_a(): pass\ndef test_b(): pass")
    result = suite.run(start, *OUTPUTS, "--mps-update")
    named_everywhere(suite, result, "SIGABRT")
    assert result.outcomes == {"test_a": "pass", "test_b": "pass"}


def test_a_collection_error_is_in_every_output(suite, start):
    suite.tests("import no_such_package")
    named_everywhere(suite, suite.run(start, *OUTPUTS), "no_such_package")


@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_runtest_protocol(item): return item.name == 'test_b' or None",
        "def pytest_runtestloop(): return True",
    ],
)
def test_a_test_that_a_plugin_drops_is_red(suite, conftest):
    suite.write("conftest.py", conftest)
    suite.tests("def test_a(): pass\ndef test_b(): pass")
    named_everywhere(suite, suite.run(*OUTPUTS), "nothing reported its outcome")


def test_a_hook_cannot_turn_a_failure_green(suite):
    suite.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 0")
    suite.tests("def test_it(): assert 0")
    assert suite.run().code == 1


@pytest.mark.parametrize(
    ("args", "code"),
    [(["--collect-only"], 0), (["--setup-plan"], 0), (["--setup-only"], 0), ([], 0), (["-k", "no"], 5)],
)
def test_a_run_that_ends_early_on_purpose_keeps_pytests_code(suite, args, code):
    suite.tests("def test_a(): pytest.exit('enough', returncode=0)\ndef test_b(): assert 0")
    assert suite.run(*args).code == code


def test_a_passed_limit_is_a_timeout_whatever_the_test_does_next(suite, mode):
    suite.write("proteins/pdb.py", "import faults\ndef interaction(): faults.hang()")
    suite.tests("""
        import ctypes
        from proteins import pdb
        def test_wait_that_a_signal_ends(): ctypes.PyDLL(None).sleep(600)
        def test_named_like_the_debugger(): pdb.interaction()
        def test_last(): pass
    """)
    result = suite.run(*mode, "--mps-timeout=0.5")
    assert (result.code, sorted(result.outcomes.values())) == (1, ["pass", "timeout", "timeout"])


@pytest.mark.parametrize("plugin", ["flaky", "rerunfailures", "pytest-retry"])
def test_a_retried_test_has_one_outcome(suite, mode, plugin):
    suite.tests("""
        tries = []
        pytestmark = pytest.mark.flaky
        @pytest.fixture
        def again(request):
            tries.append(request.node.name)
            return tries.count(request.node.name) > 1
        def test_passes_at_last(again): assert again
        def test_always_fails(): assert 0
        def test_fails_then_aborts(again): assert again and faults.abort()
        def test_last(again): assert again
    """)
    update = suite.run(*mode, "-p", plugin, "--mps-update")
    wanted = {"test_passes_at_last": "pass", "test_always_fails": "fail", "test_fails_then_aborts": "crash"}
    assert update.outcomes == {**wanted, "test_last": "pass"}
    assert (update.code, update.counts["failed"], update.counts["passed"]) == (0, 2, 2), update
    again = suite.run(*mode, "-p", plugin)
    assert (again.code, again.counts["xfailed"], again.counts["passed"]) == (0, 2, 2), again


def test_the_memory_limit_parts_no_tests_of_one_file(suite, start):
    suite.tests("""
        kept = []
        @pytest.mark.dependency()
        def test_train(): kept.append(b"x" * 200_000_000)
        @pytest.mark.dependency(depends=["test_train"])
        def test_eval(): assert 0
    """)
    assert suite.run(start, "-p", "dependency", "--mps-max-memory=150MB").counts == {"failed": 1, "passed": 1}


def test_what_was_made_on_import_can_be_collected(fake_mps, start):
    fake_mps.tests("""
        import gc, weakref, torch
        class Model: pass
        models = [Model()]
        models[0].me = models[0]
        def test_it():
            reference = weakref.ref(models.pop())
            gc.collect()
            assert reference() is None
    """)
    assert fake_mps.run(start).counts == {"passed": 1}


def test_runxfail_covers_entries(suite):
    suite.tests("def test_a(): assert 0\ndef test_b(): faults.abort()\ndef test_c(): assert 0\ndef test_d(): pass")
    suite.known("test_it.py::test_a fail\ntest_it.py::test_b crash\ntest_it.py::test_c skip\ntest_it.py::test_d fail")
    assert suite.run("--runxfail").counts == {"failed": 2, "skipped": 1, "passed": 1}


@pytest.mark.skipif(pytest.version_tuple < (8, 2), reason="pytest reads @files from 8.2")
@pytest.mark.parametrize("text", ["--device=mps", "--device\nmps\n-q"])
def test_the_device_in_an_args_file(fake_mps, text):
    fake_mps.tests("def test_it(device): assert device.type == 'mps'\ndef test_crash(): faults.abort()")
    fake_mps.write("args", text)
    assert fake_mps.pytest("@args").counts == {"passed": 1, "failed": 1}


@pytest.mark.parametrize(
    ("file", "text", "args"),
    [
        ("conftest.py", "raise KeyError", []),
        ("conftest.py", "import faults; faults.abort()", []),
        ("mps-known-failures.txt", "a.py::t nonsense", []),
        ("unused", "", ["--no-such-option"]),
        ("unused", "", ["--mps-timeout=soon"]),
        ("unused", "", ["--device=nowhere"]),
        ("unused", "", ["-p", "no_such_plugin"]),
        ("unused", "", ["no_such_file.py"]),
    ],
)
@pytest.mark.slow
def test_an_old_result_file_is_not_left_for_this_runs(suite, file, text, args):
    suite.tests("def test_it(): pass")
    assert suite.run("--mps-report=report.md").lines[-1]["finished"]
    suite.write(file, text)
    result = suite.run("--mps-report=report.md", *args)
    assert result.code != 0
    assert not any(line.get("finished") or line["type"] == "test" for line in result.lines), result
    assert "as the manifest expects" not in (suite.folder / "report.md").read_text()


@pytest.mark.parametrize("seconds", [0, 0.05, 0.1, 0.2, 0.3])
def test_ctrl_c_during_a_start_gives_no_traceback(suite, seconds):
    suite.tests("faults.hang()", "conftest.py")
    process = suite.start("-m", "pytest", "--mps-start=spawn")
    wait_for(lambda: list(suite.temp.glob("pytest-mps-*")))
    time.sleep(seconds)
    process.send_signal(signal.SIGINT)
    result = suite.finish(process)
    assert (result.code, "Traceback" in result.out) == (2, False), result


@pytest.mark.parametrize("blocks", [0, 4, 20, 100])
def test_a_file_size_limit_gives_no_traceback(suite, blocks):
    suite.tests("@pytest.mark.parametrize('n', range(200))\ndef test_it(n): pass")
    command = f'ulimit -f {blocks}; exec "$0" -B -m pytest -s -p no:cacheprovider --mps-results=results.jsonl'
    result = suite.finish(suite.start("-c", command, sys.executable, program="sh"))
    assert result.code in (3, 4), result
    assert "Traceback" not in result.out, result
    assert "file size limit" in result.out or "TMPDIR" in result.out, result


def test_a_run_with_no_guard_says_so_before_the_first_test(suite):
    suite.tests("def test_it(): faults.abort()")
    assert "no guard because of --mps-isolate=off" in suite.pytest("-q", "--mps-isolate=off").out


IN_A_CYCLE = f"""{MODEL}
    @pytest.fixture
    def model():
        value = Model()
        value.me = value
        return value
"""


@pytest.mark.parametrize(
    ("how", "keep"), [("spawn", "model"), ("fork", "model"), ("spawn", "globals().update(kept=model)")]
)
def test_isolation_hides_no_crash_in_a_destructor(suite, how, keep):
    suite.tests(f"""{IN_A_CYCLE}
    @pytest.mark.mps_isolate
    def test_a(model): {keep}
    def test_b(): pass
    """)
    result = suite.run(f"--mps-start={how}")
    assert (result.code, "at the exit of the interpreter: SIGABRT" in result.out) == (1, True), result


def test_an_update_does_not_hide_such_a_crash_by_isolating_its_test(suite):
    suite.tests(f"""{IN_A_CYCLE}
    def test_a(model): pass
    def test_b(): __import__("gc").collect()
    """)
    assert (suite.run("--mps-update").code, suite.entries) == (1, [])


def test_a_run_that_calls_no_test_records_no_pass(suite):
    suite.tests("def test_it(): pass")
    assert suite.run("--setup-plan").outcomes == {"test_it": "skip"}
    assert suite.run("--collect-only").lines == []
