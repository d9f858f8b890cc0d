"""Which process a test runs in, and that none outlives the run."""

import os
import signal
import time

import pytest
from harness import needs_torch, wait_for

PIDS = """
    @pytest.fixture(autouse=True)
    def pid(request): faults.note(f"{request.node.name} {os.getpid()}")
    def test_a(): pass
    @pytest.mark.mps_isolate
    def test_marked(): pass
    @pytest.mark.forked
    def test_forked(): pass
    def test_listed(): pass
    def test_known(): faults.abort()
    def test_z(): pass
"""


def processes(suite):
    return dict(note.split() for note in suite.notes)


def test_marked_and_listed_tests_get_a_process_each(suite, start):
    suite.tests(PIDS)
    suite.known("test_it.py::test_listed isolate\ntest_it.py::test_known crash")
    assert suite.run(start, "--strict-markers").code == 0
    pids = processes(suite)
    assert pids["test_a"] == pids["test_z"]
    assert len(set(pids.values())) == 5


@pytest.mark.parametrize("args", [["--mps-isolate=each"], ["-p", "pytest_forked", "--forked"]])
def test_each_test_gets_a_process(suite, start, args):
    suite.tests(PIDS)
    assert suite.run(start, *args).counts == {"passed": 5, "failed": 1}
    assert len(set(processes(suite).values())) == 6


@pytest.mark.parametrize(("option", "words"), [("--mps-isolate=off", "is off"), ("--pdb", "off because of --pdb")])
def test_without_isolation_known_crashes_are_not_run(suite, option, words):
    suite.tests(PIDS)
    suite.tests("faults.abort()", "test_import.py")
    suite.known("test_it.py::test_known crash\ntest_import.py::<import> crash")
    result = suite.run(option)
    assert result.counts == {"passed": 5, "xfailed": 2}, result
    assert len(set(processes(suite).values())) == 1
    assert words in result.out
    assert result.records["test_known"]["verdict"] == "xfailed"
    assert result.lines[-1]["type"] == "end"


def test_a_session_fixture_is_set_up_once_in_each_process_and_torn_down(suite, mode):
    suite.tests("""
        @pytest.fixture(scope="session", autouse=True)
        def wide(tmp_path_factory):
            tmp_path_factory.mktemp("fixed-name", numbered=False)
            faults.note(f"up {os.getpid()}")
            yield
            faults.note(f"down {os.getpid()}")
        @pytest.mark.parametrize("n", range(10))
        def test_it(n): pass
        @pytest.mark.mps_isolate
        def test_last(): pass
    """)
    assert suite.run(*mode).counts == {"passed": 11}
    ups = [note.split()[1] for note in suite.notes if note.startswith("up")]
    assert len(ups) == len(set(ups)) == (3 if "-n" in mode else 2)
    assert sorted(note.split()[1] for note in suite.notes if note.startswith("down")) == sorted(ups)


HANGING = """
    import subprocess
    @pytest.fixture(scope="session")
    def wide():
        yield
        faults.note("down")
    def test_first(): pass
    def test_hang(wide):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"])
        faults.note("hanging")
        getattr(faults, os.environ["HOW"])()
"""


@pytest.mark.parametrize("how", ["hang", "hang_with_gil"])
@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["terminal", "pid"])
def test_ctrl_c(suite, start, how, send):
    suite.tests(HANGING)
    suite.known("# mine\ntest_it.py::test_gone crash")
    before = suite.manifest.read_bytes()
    process = suite.start("-m", "pytest", start, "--mps-update", "--mps-results=results.jsonl", HOW=how)
    wait_for(lambda: "hanging" in suite.notes)
    send(process.pid, signal.SIGINT)
    result = suite.finish(process, 30)
    assert (result.code, result.counts) == (2, {"passed": 1}), result
    assert "down" in suite.notes
    assert suite.manifest.read_bytes() == before
    assert [line["type"] for line in result.lines] == ["run", "test", "end"]
    assert result.lines[-1]["finished"] is False


def test_ctrl_c_under_xdist(suite):
    suite.tests(HANGING)
    process = suite.start("-m", "pytest", "-p", "xdist", "-n", "2", "--mps-update", HOW="hang")
    wait_for(lambda: "hanging" in suite.notes)
    os.killpg(process.pid, signal.SIGINT)
    assert suite.finish(process, 30).code == 2
    assert not suite.manifest.exists()


def test_ctrl_c_during_an_import_that_ignores_it(suite, start):
    suite.tests("import signal\nsignal.signal(2, signal.SIG_IGN)\nfaults.note('in')\nfaults.hang()")
    process = suite.start("-m", "pytest", start)
    wait_for(lambda: suite.notes)
    os.killpg(process.pid, signal.SIGINT)
    assert suite.finish(process, 30).code == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_no_orphan_survives_the_run(suite, mode, number):
    suite.tests(HANGING)
    process = suite.start("-m", "pytest", *mode, HOW="hang_with_gil")
    wait_for(lambda: "hanging" in suite.notes)
    assert len(suite.processes()) >= 4
    process.send_signal(number)
    assert suite.finish(process, 30).code == -number
    suite.check_nothing_left()


@pytest.mark.parametrize("how", ["hang", "hang_with_gil"])
def test_sigterm_still_gives_the_reports(suite, mode, how):
    suite.tests(HANGING)
    args = ["--junitxml=junit.xml", "--mps-results=results.jsonl", "--mps-report=report.md", "--mps-update"]
    process = suite.start("-m", "pytest", *mode, *args, HOW=how)
    # The guard writes the file, and can be several tests behind the session.
    results = suite.folder / "results.jsonl"
    wait_for(lambda: "hanging" in suite.notes and results.exists() and "test_first" in results.read_text())
    process.terminate()
    result = suite.finish(process, 30)
    assert (result.code, result.counts) == (-signal.SIGTERM, {"passed": 1}), result
    assert "test_first" in [case.get("name") for case in result.junit.iter("testcase")]
    assert (result.outcomes, result.lines[-1]["finished"]) == ({"test_first": "pass"}, False)
    assert "the run did not finish" in (suite.folder / "report.md").read_text()
    assert not suite.manifest.exists()


def test_a_test_that_a_debugger_has_stopped_does_not_time_out(suite, start):
    suite.tests("import signal\ndef test_it(): faults.note(os.getpid()); signal.raise_signal(signal.SIGSTOP)")
    process = suite.start("-m", "pytest", start, "--mps-timeout=0.5")
    wait_for(lambda: suite.notes)
    time.sleep(1.5)
    os.kill(int(suite.notes[0]), signal.SIGCONT)
    assert suite.finish(process).counts == {"passed": 1}


def test_a_test_can_end_the_run(suite, start):
    suite.tests("def test_a(): pytest.exit('enough', returncode=7)\ndef test_b(): faults.note('b')")
    result = suite.run(start)
    assert (result.code, suite.notes) == (7, [])
    assert "enough" in result.out


def test_random_ids_lose_no_test(suite, start):
    suite.tests("""
        import uuid
        @pytest.mark.parametrize("n", range(3), ids=lambda n: uuid.uuid4().hex)
        def test_random(n):
            faults.note(n)
            assert n != 1
        @pytest.mark.parametrize("word", set("abcdefgh"))
        def test_set(word):
            faults.note(word)
            assert word != "c"
    """)
    result = suite.run(start)
    assert sorted(suite.notes) == list("012abcdefgh")
    assert list(result.outcomes.values())[:3] == ["pass", "fail", "pass"]
    assert [name for name, outcome in result.outcomes.items() if outcome == "fail"][1:] == ["test_set[c]"]


def test_no_test_is_dropped_when_a_successor_collects_other_ones(suite):
    suite.tests("""
        def test_crash(): faults.abort()
        if faults.times("import") == 1:
            def test_ghost(): pass
        else:
            def test_late(): pass
    """)
    result = suite.run("--mps-start=spawn")
    assert result.outcomes == {"test_crash": "crash", "test_ghost": "fail", "test_late": "pass"}
    assert "did not collect this test" in result.out


@pytest.mark.parametrize(
    "call",
    [
        "run()",
        "ThreadPoolExecutor().submit(run).result()",
        "signal.signal(signal.SIGCHLD, mine); run(); assert signal.signal(signal.SIGCHLD, signal.SIG_DFL) is mine",
    ],
    ids=["plainly", "in a thread", "with a handler"],
)
def test_the_caller_of_pytest_main_keeps_its_signals(suite, call):
    suite.tests("def test_a(): faults.abort()\ndef test_b(): pass")
    suite.write(
        "runner.py",
        f"""
        import signal, socket, pytest
        from concurrent.futures import ThreadPoolExecutor
        def run(): pytest.main(["--mps-retries=0"])
        def mine(number, frame): pass
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        signal.set_wakeup_fd(ours.fileno())
        {call}
        print(signal.getsignal(signal.SIGCHLD) is signal.SIG_DFL, signal.set_wakeup_fd(-1) == ours.fileno())
        """,
    )
    result = suite.python("runner.py")
    assert result.counts == {"passed": 1, "failed": 1}
    assert result.out.splitlines()[-1] == "True True"


def test_pytest_main_returns_to_its_caller(suite):
    suite.tests("faults.abort()", "test_import.py")
    suite.tests("def test_a(): faults.abort()\ndef test_b(): pass")
    suite.write("runner.py", "import pytest\nprint('start')\nprint('code', int(pytest.main(['--mps-retries=0'])))")
    result = suite.python("runner.py")
    assert (result.out.count("start\n"), result.out.splitlines()[-1]) == (1, "code 1"), result
    assert result.counts == {"passed": 1, "failed": 1, "error": 1}


def test_auto_spawns_when_the_suite_has_a_thread(suite):
    suite.tests("""
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        def test_it(): assert pool.submit(int, "7").result() == 7
    """)
    result = suite.run("--mps-timeout=20")
    assert result.counts == {"passed": 1}
    assert "start method: spawn" in result.out


@pytest.mark.exhaustive
@needs_torch
@pytest.mark.skipif(os.uname().sysname != "Linux", reason="it is GNU OpenMP that hangs after a fork")
def test_a_threaded_operator_on_import_rules_fork_out(suite):
    suite.tests("""
        import torch
        torch.set_num_threads(2)
        torch.ones(10**6).exp()
        def test_it(): assert torch.ones(10**6).exp().min() > 2
    """)
    auto = suite.run()
    assert auto.counts == {"passed": 1}
    assert "start method: spawn (a forked child does not work: on the CPU, it hung" in auto.out
    suite.run("--mps-start=fork").refused("--mps-start=spawn", "it hung")


POISON = """
    import torch
    def poison():
        global library
        library = torch.library.Library("aten", "IMPL")
        library.impl("add.Tensor", lambda a, b, alpha=1: a * 0, "CPU")
    if (faults.HERE / "machine-broken").exists():
        poison()
    def adds(): return (torch.ones(1) + torch.ones(1)).item() == 2
"""


@needs_torch
@pytest.mark.slow
def test_a_poisoned_process_is_replaced(suite, start):
    suite.tests(POISON + "\n    def test_poison(): poison(); assert adds()\n    def test_next(): assert adds()")
    assert suite.run(start).outcomes == {"test_poison": "fail", "test_next": "pass"}


@needs_torch
@pytest.mark.exhaustive
def test_a_device_that_stays_broken_stops_the_run(suite):
    suite.tests(f"""{POISON}
    def test_good(): pass
    def test_breaks(): (faults.HERE / "machine-broken").touch(); faults.abort()
    def test_innocent(): assert adds()
    """)
    result = suite.run("--mps-start=spawn", "--mps-update")
    assert result.code == 3, result
    assert result.outcomes == {"test_good": "pass", "test_breaks": "crash"}
    assert "test_it.py::test_breaks  skip" in result.out
    assert not suite.manifest.exists()
