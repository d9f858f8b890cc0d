"""Starts one process after another, until one has finished the run."""

import os
from collections.abc import Callable

import pytest

from pytest_mps.guard.launcher import Launcher, ProcessEnd
from pytest_mps.guard.ledger import JournalLedger
from pytest_mps.model.crash import Crash
from pytest_mps.model.errors import InputError
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.run_info import Stop
from pytest_mps.process.signals import Signals
from pytest_mps.protocol.launch import KnownCrash, Launch
from pytest_mps.protocol.run_dir import COLLECTION, RunDir
from pytest_mps.protocol.status import Stage
from pytest_mps.system import disk

# New processes in a row that may fail to reach a test before the run gives up.
FALSE_STARTS = 3
INTERRUPTED = Stop("The run was interrupted.", pytest.ExitCode.INTERRUPTED.value)


def where(end: ProcessEnd) -> str:
    """Say, for a message, what a process was doing when it ended outside a test."""
    if end.stage in (Stage.CONFTEST, Stage.FILE):
        return f"while importing {end.name}"
    return "in a hook or plugin" if end.stage >= Stage.BETWEEN_TESTS else "before any test ran, in a hook or plugin"


def cannot_start(last: ProcessEnd) -> Stop:
    message = f"{FALSE_STARTS} new processes in a row ended before they could run a test."
    return Stop(f"{message}\n{last.crash.describe(where(last))}")


def stop_for(error: OSError | InputError) -> Stop:
    if isinstance(error, InputError):
        return Stop(str(error))
    return Stop(f"Cannot start a process: {error}. Free some memory, or raise that limit.")


class Restarter:
    """Decides what follows the end of each process, from its last stage and how it ended.

    A crash or timeout goes into the journal, for the next process to report. A file that kills the first collection is
    left out of the next. If no process can take over, the guard ends the run itself.
    """

    def __init__(
        self, run_dir: RunDir, ledger: JournalLedger, launcher: Launcher, signals: Signals, say: Callable[[str], None]
    ) -> None:
        self._run_dir = run_dir
        self._ledger = ledger
        self._launcher = launcher
        self._signals = signals
        self._say = say
        self._crashed_files: dict[str, Crash] = {}
        self._files_that_need_others: set[str] = set()
        self._false_starts = 0

    def run(self, on_tick: Callable[[], None]) -> tuple[int, Stop | None]:
        """Return pytest's exit code, or the reason why no process could finish the run and the code for that."""
        stop = None
        try:
            with self._signals.deferred():
                while True:
                    while not (stop or self._signals.ending_by) and (crash := self._next_known_crash()):
                        self._run_in_own_file(crash, on_tick)
                    if self._signals.ending_by and self._has_collected():
                        stop = INTERRUPTED
                    end = self._launcher.run(Launch(crashed_files=self._crashed_files, stop=stop), on_tick)
                    self._ledger.catch_up_after_process()
                    if end.stage is Stage.EXIT or self._refused_its_arguments(end):
                        return self._exited(end), None
                    if stop is None and self._signals.ending_by and self._has_collected():
                        stop = INTERRUPTED  # One more process, to report what has run.
                    elif fatal := stop or self._carry_on_after(end):
                        return fatal.code, fatal
        except (OSError, InputError) as error:
            return pytest.ExitCode.INTERNAL_ERROR.value, stop_for(error)
        finally:
            self._launcher.dismiss_fork_server()

    def _next_known_crash(self) -> KnownCrash | None:
        """Return a known crash that is still to run ahead. A fork, which collects nothing, is cheaper still."""
        waiting = () if self._launcher.has_fork_server or self._ledger.results else self._ledger.known_crashes.values()
        return next((crash for crash in waiting if crash.file not in self._files_that_need_others), None)

    def _run_in_own_file(self, crash: KnownCrash, on_tick: Callable[[], None]) -> None:
        """Run a known crash with only its file collected. What goes wrong before it starts is no fault of the run."""
        end = self._launcher.run(Launch(crashed_files=self._crashed_files, known_crash=crash), on_tick, may_fork=False)
        self._ledger.catch_up_after_process()
        never_started = crash.test in self._ledger.known_crashes
        if never_started:
            self._files_that_need_others.add(crash.file)
        is_real = end.stage is Stage.DEVICE or (end.ran_tests and end.stage >= Stage.BETWEEN_TESTS)
        if is_real and not (end.was_recycled or self._signals.ending_by):
            disk.require_room(self._run_dir.disk)
            self._ledger.record_crash(end)
        self._launcher.warm()

    def _has_collected(self) -> bool:
        return self._run_dir.has(COLLECTION)

    def _refused_its_arguments(self, end: ProcessEnd) -> bool:
        return end.stage is Stage.BOOT and self._launcher.started == 1 and os.WIFEXITED(end.status)

    def _exited(self, end: ProcessEnd) -> int:
        """Return the exit code of a process that has written pytest's reports, and journal a crash at its exit."""
        if end.crash.outcome is not Outcome.TIMEOUT and os.WIFEXITED(end.status):
            status = os.WEXITSTATUS(end.status)
            if end.exit_code is None or status in (0, end.exit_code):
                return end.exit_code or status
        if self._signals.ending_by or end.crash.signal == "SIGINT":
            return end.exit_code or INTERRUPTED.code
        self._ledger.record_crash(end)
        return end.exit_code or 0

    def _carry_on_after(self, end: ProcessEnd) -> Stop | None:
        """Prepare for the next process, or return the reason why there can be none."""
        if self._signals.ending_by:
            return INTERRUPTED
        if not end.was_recycled:
            disk.require_room(self._run_dir.disk)
        if not self._has_collected():
            return self._collect_again(end)
        if not end.was_recycled:
            self._ledger.record_crash(end)
        # A successor counts the tries of a device itself.
        got_going = end.ran_tests or end.was_recycled or end.stage is Stage.DEVICE
        self._false_starts = 0 if got_going else self._false_starts + 1
        if self._false_starts == FALSE_STARTS:
            return cannot_start(end)
        self._launcher.warm()
        return None

    def _collect_again(self, end: ProcessEnd) -> Stop | None:
        crash = end.crash
        if end.stage >= Stage.BETWEEN_TESTS:
            return Stop(crash.describe("in the process that reports the run"))
        if end.stage is not Stage.FILE or end.name in self._crashed_files:
            advice = "Every test depends on this code. Move the work into a fixture or a test file."
            return Stop(f"{crash.describe(where(end))}\n\n{advice}", pytest.ExitCode.USAGE_ERROR.value)
        self._crashed_files[end.name] = crash
        self._say(f"\npytest-mps: {crash.outcome} while importing {end.name} ({crash.ending}); collecting without it.")
        self._launcher.warm()
        return None
