"""The supervisor's side of one child: orders go in, and attempts come out."""

import contextlib
import math
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import pytest

from pytest_mps import compat
from pytest_mps.isolation import messages as m
from pytest_mps.isolation.attempt import Attempt, Fault
from pytest_mps.isolation.death import Death
from pytest_mps.isolation.imports import death_in_import
from pytest_mps.isolation.process import Process, flush_streams
from pytest_mps.isolation.wire import Link, LinkLost

_POLL_SECONDS = 0.1
# Waking a sleeping reader costs the child more than a quick test does, so messages are left to gather: a
# little for each job that the child still has, up to about what a pipe holds.
_GATHER_SECONDS_EACH, _GATHER_SECONDS = 0.0002, 0.02
# For what is not a test: a health check, taking an order, exiting.
_ANSWER_SECONDS = 120.0
_EXIT_SECONDS = 10.0
_INTERRUPT_SECONDS = 3.0


class NotRun(Exception):
    """The child ended before the test began, so another child should run it."""

    def __init__(self, cause: str, unhealthy: bool = False, fixture_fault: bool = False) -> None:
        super().__init__(cause)
        self.unhealthy = unhealthy
        self.fixture_fault = fixture_fault


class _Ended(Exception):
    def __init__(self, death: Death) -> None:
        self.death = death


class _Clock:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds if seconds else math.inf


class Handle:
    def __init__(self, config: pytest.Config, process: Process, link: Link) -> None:
        self._config = config
        self._process = process
        self._link = link
        self._pending: deque[m.Job] = deque()
        self._shown = (0, 0)
        self._fixture = ""
        self._killed = False
        self.history: list[m.Job] = []
        self.faults: list[Fault] = []
        self.usable = True
        self.quiet = False

    def send(self, message: tuple[object, ...]) -> None:
        # A child that has died shows as such at the next read, with the cause.
        with contextlib.suppress(LinkLost):
            self._link.send(message, _ANSWER_SECONDS)

    def begin(self, begin: m.Begin) -> None:
        self.send(begin)
        box = self._process.box
        quiet, self.quiet = self.quiet, True
        try:
            self._next(_Clock(0))
        except _Ended as ended:
            stage = box.stage().partition(" ")[2]
            raise NotRun(ended.death.describe(f"while importing {stage}" if stage else "at start-up")) from None
        self._shown = (box.size("console.out"), box.size("console.err"))
        self.quiet = quiet

    def death_while_collecting(self, import_seconds: float) -> Death | None:
        """Use this child only to see whether it survives collection."""
        self.quiet = True
        try:
            self._next(_Clock(0))
        except _Ended:
            return death_in_import(self._process.box, self._process.status, import_seconds)
        finally:
            self.kill()
        return None

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    def order(
        self, jobs: Sequence[m.Job], failures_left: int = 0, check_health: bool = False, max_memory: int = 0
    ) -> None:
        self._pending.extend(jobs)
        self.send(m.Run(list(jobs), failures_left, check_health or not self.history, max_memory))

    def next_attempt(self) -> Attempt:
        job = self._pending.popleft()
        try:
            first = self._next(_Clock(_ANSWER_SECONDS))
        except _Ended as ended:
            where = "between tests" if self.history else "in the health check"
            raise NotRun(ended.death.describe(where), unhealthy=not self.history) from None
        if not isinstance(first, m.Started):
            self.usable = False
            raise NotRun(
                first.problem if isinstance(first, m.Unhealthy) else "interrupted between tests",
                isinstance(first, m.Unhealthy),
            )
        attempt = Attempt(predecessors=len(self.history))
        self.history.append(job)
        self._follow(job, attempt, console_since=first.console[1])
        return attempt

    def _follow(self, job: m.Job, attempt: Attempt, console_since: int) -> None:
        clock = whole_test = _Clock(job.limits.total)
        began = time.monotonic()
        while True:
            try:
                message = self._next(clock, console_since)
            except _Ended as ended:
                attempt.seconds = time.monotonic() - began
                self._blame(ended.death, attempt)
                return
            if isinstance(message, m.Report):
                attempt.reports.append(self._load_report(message.data, job, attempt))
            elif isinstance(message, m.Phase):
                attempt.phase, began = message.name, time.monotonic()
                clock = _Clock(job.limits.call) if message.name == "call" and job.limits.call else whole_test
            elif isinstance(message, m.FixtureTeardown):
                # A wide fixture's time is not the test's.
                clock = whole_test = _Clock(job.limits.total)
            elif isinstance(message, m.Warned | m.JunitProperty):
                attempt.side_effects.append(message)
            elif isinstance(message, m.Exited):
                attempt.exited = message
                self._pending.clear()
                self.usable = False
                return
            elif isinstance(message, m.Done):
                self._finish(message, attempt)
                return

    def _load_report(self, data: dict[str, Any], job: m.Job, attempt: Attempt) -> pytest.TestReport:
        """pytest keeps every report to the end, so what they have in common is kept once."""
        data["nodeid"] = job.nodeid
        for name in ("outcome", "when"):
            data[name] = sys.intern(data[name])
        for name in ("keywords", "location"):
            if attempt.reports and data[name] == (same := getattr(attempt.reports[-1], name)):
                data[name] = same
        return compat.load_report(self._config, data)

    def _finish(self, done: m.Done, attempt: Attempt) -> None:
        self._show_console(done.console)
        attempt.should_fail, attempt.should_stop = done.should_fail, done.should_stop
        attempt.memory, attempt.cpu_seconds = done.memory, done.cpu_seconds
        self.usable = not (done.spoiled or done.should_fail or done.should_stop)
        if done.paused:
            self._pending.clear()

    def _blame(self, death: Death, attempt: Attempt) -> None:
        if not self._blame_fixture(death):
            attempt.death = death
        elif attempt.phase == "setup":
            raise NotRun(self.faults[-1].text, fixture_fault=True)

    def _blame_fixture(self, death: Death) -> bool:
        if self._fixture:
            text = death.describe(f"in the teardown of {self._fixture.rpartition('::')[2].strip('<>')}")
            self.faults.append(Fault(self._fixture, death.outcome, text))
        return bool(self._fixture)

    def _next(self, clock: _Clock, console_since: int = 0) -> object:
        """The next message. Raises _Ended if the child dies first, or has to be killed."""
        ended = False
        while True:
            try:
                if (message := self._link.receive(0)) is None and not ended:
                    if self._pending:
                        time.sleep(min(len(self._pending) * _GATHER_SECONDS_EACH, _GATHER_SECONDS))
                    message = self._link.receive(_POLL_SECONDS)
            except LinkLost:
                self._process.wait(_EXIT_SECONDS)
                raise self._end(None, console_since) from None
            # Endless subtests keep talking, so after a second's grace talk does not excuse a test.
            grace = 0 if message is None else 1
            if not ended and not isinstance(message, m.Done) and time.monotonic() > clock.deadline + grace:
                raise self._end(clock.seconds, console_since)
            if message is not None:
                self._note(message)
                return message
            # A process that the test forked can hold the pipe open after the child has died.
            if ended:
                raise self._end(None, console_since)
            ended = self._process.has_ended()
            self._show_console()

    def _note(self, message: object) -> None:
        if isinstance(message, m.FixtureTeardown):
            self._fixture = message.fixture
        elif isinstance(message, m.TeardownError) and self.usable:
            self.faults.append(Fault(message.fixture, "fail", message.text))

    def _end(self, limit: float | None, console_since: int) -> _Ended:
        death = self._process.death(limit, console_since)
        self._pending.clear()
        self.usable = False
        self._show_console()
        return _Ended(death)

    def _show_console(self, upto: tuple[int, int] | None = None) -> None:
        """Pass on what the child wrote outside pytest's capture: everything under -s, live logs, --setup-show."""
        box = self._process.box
        upto = upto or (box.size("console.out"), box.size("console.err"))
        if self.quiet or upto == self._shown:
            return
        flush_streams()
        for target, name, start, end in zip((1, 2), ("console.out", "console.err"), self._shown, upto, strict=True):
            while start < end and (chunk := os.pread(box.open(name), min(end - start, 2**20), start)):
                start += os.write(target, chunk)
        self._shown = (max(upto[0], self._shown[0]), max(upto[1], self._shown[1]))

    def finish(self, seconds: float) -> None:
        """Let the child tear its fixtures down, then end it. `seconds` is the limit for each fixture."""
        if self.busy:
            self.interrupt()
            return
        try:
            if self.history and self._process.status is None:
                self.send(m.Stop())
                while not isinstance(
                    self._next(_Clock(seconds if self._fixture else _EXIT_SECONDS), self._shown[1]), m.Closed
                ):
                    pass
                self._show_console()
        except _Ended as ended:
            self._blame_fixture(ended.death)
        finally:
            self.kill()

    def interrupt(self) -> None:
        """Pass Ctrl-C on, and give the fixtures a moment to tear down."""
        try:
            if self.history or self.busy:
                self._process.send(signal.SIGINT)
                self.send(m.Stop())
                deadline = time.monotonic() + _INTERRUPT_SECONDS
                with contextlib.suppress(LinkLost):
                    while time.monotonic() < deadline and not isinstance(self._link.receive(_POLL_SECONDS), m.Closed):
                        pass
                self._show_console()
        finally:
            self.kill()

    def kill(self) -> None:
        self.usable = False
        self._pending.clear()
        if not self._killed:
            self._killed = True
            self._process.close()
            self._link.close()
