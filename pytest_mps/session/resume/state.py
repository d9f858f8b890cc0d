"""What the journal says of the run so far, and this process's way of adding to it."""

import errno
from collections import defaultdict
from collections.abc import Iterable

import pytest

from pytest_mps.compat.pytest import load_report
from pytest_mps.model.errors import InputError
from pytest_mps.model.probe import fatal_problem
from pytest_mps.model.run_info import Fault
from pytest_mps.protocol import events as e
from pytest_mps.protocol.journal import Journal
from pytest_mps.protocol.status import PHASES, Stage
from pytest_mps.protocol.test_key import TestKey
from pytest_mps.session.guard_link import GuardLink
from pytest_mps.session.runtest.attempt import Attempt, Step
from pytest_mps.system import disk
from pytest_mps.system.posix import real_os

Replayable = e.LogStarted | e.Logged | e.TestFinished | e.Warned | e.JunitProperty


class RunState:
    """Reads the events of earlier processes into what a successor has to know."""

    def __init__(self, config: pytest.Config, link: GuardLink) -> None:
        self._config = config
        self._link = link
        self.journal = Journal(link.run_dir, link.launch.journal)
        # Set once the journal has had no room for an event.
        self.no_room: InputError | None = None
        self.planned: e.Planned | None = None
        self.added: list[TestKey] = []
        # All that pytest's reporting was given elsewhere and has not been given here.
        self.unreplayed: list[Replayable] = []
        self.results: dict[int, e.Result] = {}
        # The test whose start has been logged and whose last report has not.
        self.open_test: int | None = None
        # For tests that have run and have no result yet.
        self.attempts: dict[int, list[Attempt]] = defaultdict(list)
        self.trials: dict[int, Attempt] = {}
        self.unskipped: dict[int, list[str]] = defaultdict(list)
        self.last_run: list[int] = []
        self.faults: dict[tuple[str, str], Fault] = {}
        self.notices: list[str] = []
        # Since a test last ran.
        self.unusable: list[e.Unusable] = []
        self.memory_exceeded: list[e.MemoryExceeded] = []
        # An earlier process had got to pytest's reports.
        self.tests_are_over = False
        self._running: e.Running | None = None
        self._reports: list[e.Deferred | e.Logged] = []
        self._side_effects: list[e.Warned | e.JunitProperty] = []

    def write(self, event: object) -> None:
        """Journal an event for successors and the guard."""
        if real_os.getpid() != self._link.pid:
            real_os._exit(0)  # A process that a test forked has returned into pytest.
        self._link.status.wait_if_expired()
        try:
            self.journal.write(event)
        except OSError as error:
            if error.errno == errno.EBADF and self._link.guarded:
                self._link.give_up("pytest-mps: the test closed or replaced the descriptor of our journal.")
            if error.errno not in disk.NO_ROOM:
                raise
            self.no_room = disk.no_room(self._link.run_dir.disk, error)

    def add(self, event: object) -> None:
        """Journal an event, and apply it to this process's state too."""
        self.write(event)
        self._apply(event)

    def catch_up(self) -> None:
        """Apply the events that earlier processes have journalled."""
        for event in self.journal.read():
            self._apply(event)

    def adopt_attempts(self, events: Iterable[object]) -> None:
        """Take over the tests that another xdist worker has run ahead, from the events of its journal."""
        other = RunState(self._config, self._link)
        for event in events:
            other._apply(event)
        for test in other.attempts.keys() - self.results.keys():
            self.attempts[test][:0] = other.attempts[test]
            self.unskipped[test] += other.unskipped[test]

    def _apply(self, event: object) -> None:
        match event:
            case e.Logged():
                self.unreplayed.append(event)
                self._reports.append(event)
            case e.TestFinished():
                self.unreplayed.append(event)
                self.finish(event.result)
            case e.LogStarted():
                self.unreplayed.append(event)
                self.open_test = event.test
            case e.Running():
                self._running, self._reports, self._side_effects = event, [], []
                self.note_run(event.test)
            case e.Deferred():
                self._reports.append(event)
            case e.Warned() | e.JunitProperty():
                (self._side_effects if self._running and self._running.unreported else self.unreplayed).append(event)
            case e.AttemptEnded():
                self._end_attempt()
            case e.Crashed():
                self._note_crash(event)
            case e.Unskipped():
                self.unskipped[event.test].append(event.text)
            case e.Planned():
                self.planned = event
            case e.Added():
                self.added.append(event.key)
            case e.Unusable():
                self.unusable.append(event)
            case e.MemoryExceeded():
                self.memory_exceeded.append(event)
            case Fault():
                self.faults.setdefault(event.identity, event)

    def note_run(self, test: int) -> None:
        self.last_run.append(test)
        self.unusable.clear()

    def finish(self, result: e.Result) -> None:
        self.results[result.test] = result
        self.attempts.pop(result.test, None)
        self.open_test = self._running = None
        self._reports = []

    def _end_attempt(self) -> Attempt | None:
        running, reports, self._running, self._reports = self._running, self._reports, None, []
        if running is None:
            return None
        steps = [Step(load_report(self._config, r.report), r.data, isinstance(r, e.Logged)) for r in reports]
        attempt = Attempt(steps, running.process, running.unreported, running.in_own_file, self._side_effects)
        if running.trial:
            self.trials[running.test] = attempt
        else:
            self.attempts[running.test].append(attempt)
        return attempt

    def _note_crash(self, crashed: e.Crashed) -> None:
        self.tests_are_over |= crashed.stage is Stage.FINISH
        self._take_back_reports()
        if crashed.stage is Stage.DEVICE:
            self.unusable.append(e.Unusable(crashed.name, fatal_problem(crashed.crash)))
            self.notices.append(
                f"A process was replaced because of the device {crashed.name}: {fatal_problem(crashed.crash)}."
            )
        if fault := crashed.fault:
            self._apply(fault)
        if crashed.during and (attempt := self._end_attempt()):
            attempt.crash, attempt.phase, attempt.seconds = crashed.crash, PHASES[crashed.stage], crashed.seconds
        elif crashed.stage is Stage.TEARDOWN:
            # A scoped fixture's teardown. If that is in a test's setup, for a new parameter, the test has yet to run.
            self._end_attempt()
        self._running, self._reports = None, []

    def _take_back_reports(self) -> None:
        """After a crash, count as not logged the reports that the next process will log or replace.

        Those are a running test's teardown report, and all reports of a test that had ended and was being logged.
        """
        logged = [event for event in self._reports if isinstance(event, e.Logged)]
        if self._running:
            logged = [event for event in logged[-1:] if event.report["when"] == "teardown"]
        taken = set(map(id, logged))
        self.unreplayed[:] = [event for event in self.unreplayed if id(event) not in taken]
        self._reports = [e.Deferred(*event) if id(event) in taken else event for event in self._reports]
