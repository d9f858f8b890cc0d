"""What the guard does after each way in which a process can end. No process is started."""

import signal

import pytest

from pytest_mps.guard.launcher import ProcessEnd
from pytest_mps.guard.ledger import JournalLedger
from pytest_mps.guard.restart import Restarter
from pytest_mps.model.crash import Crash
from pytest_mps.model.outcomes import Outcome
from pytest_mps.process.signals import Signals
from pytest_mps.protocol.run_dir import COLLECTION, RunDir
from pytest_mps.protocol.status import Stage


def abort(stage, name="", ran_tests=False, exit_code=None):
    return ProcessEnd(Crash(Outcome.CRASH, "SIGABRT", "SIGABRT"), signal.SIGABRT, stage, name, 0, ran_tests, exit_code)


def exits(code, stage=Stage.EXIT):
    return ProcessEnd(Crash(Outcome.CRASH, f"exit status {code}"), code << 8, stage, "", 0, True, code)


class ScriptedLauncher:
    has_fork_server = False

    def __init__(self, ends):
        self.ends, self.started, self.crashed_files = list(ends), 0, []

    def run(self, launch, on_tick):
        self.started += 1
        self.crashed_files.append(list(launch.crashed_files))
        return self.ends.pop(0)

    def warm(self):
        pass

    dismiss_fork_server = warm


@pytest.fixture
def guard(tmp_path):
    def run(*ends, collected=True):
        if collected:
            run_dir.save(COLLECTION, None)
        launcher, ledger = ScriptedLauncher(ends), JournalLedger(run_dir)
        code, stop = Restarter(run_dir, ledger, launcher, Signals(), say=print).run(lambda: None)
        assert not launcher.ends
        return code, stop and stop.message, len(ledger.crashes), launcher.crashed_files

    run_dir = RunDir(tmp_path)
    yield run
    run_dir.close()


def test_each_crash_is_journalled_and_followed_by_a_successor(guard):
    assert guard(*[abort(Stage.CALL, ran_tests=True)] * 5, exits(1))[:3] == (1, None, 5)


def test_a_process_that_is_replaced_has_not_crashed(guard):
    assert guard(*[exits(0, Stage.RECYCLING)] * 4, exits(0))[:3] == (0, None, 0)


@pytest.mark.parametrize("code", [0, 1])
def test_a_crash_at_exit_is_journalled_and_needs_no_successor(guard, code):
    assert guard(abort(Stage.EXIT, exit_code=code))[:3] == (code, None, 1)


def test_three_processes_in_a_row_that_reach_no_test_end_the_run(guard):
    false_start = abort(Stage.STARTUP)
    code, message, _, _ = guard(false_start, false_start, abort(Stage.CALL, ran_tests=True), *[false_start] * 3)
    assert (code, message.startswith("3 new processes in a row")) == (3, True)


def test_a_file_that_crashes_on_import_is_left_out_of_the_next_collection(guard):
    ends = abort(Stage.FILE, "a.py"), abort(Stage.FILE, "b.py"), exits(1)
    assert guard(*ends, collected=False) == (1, None, 0, [[], ["a.py"], ["a.py", "b.py"]])


def test_a_conftest_that_crashes_is_a_usage_error(guard):
    code, message, _, _ = guard(abort(Stage.CONFTEST, "conftest.py"), collected=False)
    assert (code, "while importing conftest.py" in message) == (4, True)
