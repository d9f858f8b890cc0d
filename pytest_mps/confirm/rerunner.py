"""Rerunning tests for confirmation, within a time budget."""

import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from pytest_mps.manifest.entries import CRASH_OUTCOMES
from pytest_mps.model.records import Record
from pytest_mps.protocol.events import Result


class OutOfTime(Exception):
    """The searches have used up their budget."""


class RunOnce(Protocol):
    """Runs tests in a new process, and returns their results as far as that process got."""

    def __call__(self, tests: Sequence[Result], *, until_leak: bool = ..., own_file: bool = ...) -> list[Result]: ...


class Rerunner:
    """Runs lists of tests by means of `run_once`. Each call starts with a new process."""

    def __init__(self, results: Sequence[Result], run_once: RunOnce, budget: float) -> None:
        self._results = results
        self._run_once = run_once
        self.seconds_left = budget
        self._seconds_for_leaks = budget
        # The outcomes that each test has had as the first of a process, which no other test can have caused.
        self.seen_first: dict[int, list[Record]] = {}
        # The tests that were seen to leave global state changed.
        self.leaking: set[int] = set()
        # Those after which, alone, the process has crashed as it exited.
        self.crashing_at_exit: set[int] = set()

    def results(self, tests: Sequence[int], until_leak: bool = False) -> Iterator[tuple[int, Result]]:
        """Run tests, with a new process after each crash, and yield their results. Some may be left out."""
        while tests:
            began = time.monotonic()
            watching = until_leak and self._seconds_for_leaks > 0
            again = self._run_once([self._results[test] for test in tests], until_leak=watching)
            overhead = time.monotonic() - began - sum(result.record.duration for result in again)
            if again:
                self.seen_first.setdefault(tests[0], []).append(again[0].record)
            if len(again) == 1 and again[0].crashed_at_exit:
                self.crashing_at_exit.add(tests[0])
            if again and again[-1].leaks:
                self.leaking.add(tests[len(again) - 1])
                self._seconds_for_leaks -= overhead
            yield from zip(tests, again, strict=False)
            tests = tests[len(again) or 1 :]

    def records(self, tests: Sequence[int]) -> Iterator[tuple[int, Record]]:
        return ((test, result.record) for test, result in self.results(tests))

    def run(self, tests: Sequence[int]) -> dict[int, Record]:
        return dict(self.records(tests))

    def screen(self, tests: Sequence[int]) -> dict[int, Record]:
        """Run tests so that none inherits global state that another has changed: a new process takes over."""
        return {test: result.record for test, result in self.results(tests, until_leak=True)}

    def alone(self, test: int, wanted: Record) -> Record | None:
        """Return a test's outcome in a process of its own. Collecting only its file will do if that gives `wanted`."""
        if any(same(record, wanted) for record in self.seen_first.get(test, ())):
            return wanted
        for result in self._run_once([self._results[test]], own_file=True):
            if same(result.record, wanted):
                self.seen_first.setdefault(test, []).append(result.record)
                return result.record
        return self.run([test]).get(test)

    def run_within_budget(self, tests: Sequence[int], until_crash: bool = False) -> list[tuple[int, Record]]:
        """Run tests at the cost of the budget. Raises OutOfTime if that is used up."""
        if self.seconds_left <= 0:
            raise OutOfTime
        began, found = time.monotonic(), []
        for test, record in self.records(tests):
            found.append((test, record))
            if until_crash and is_crash(record):
                break
        self.seconds_left -= time.monotonic() - began
        return found

    def outcome_after(self, earlier: Sequence[int], test: int) -> Record | None:
        """Return the outcome that `test` has after `earlier`, at the cost of the budget."""
        return dict(self.run_within_budget([*earlier, test])).get(test)


def is_crash(record: Record) -> bool:
    """Return whether the outcome is a crash or a timeout."""
    return record.outcome in CRASH_OUTCOMES


def cause(record: Record) -> tuple[object, ...]:
    """Return the outcome and, for a failure, its kind and its line."""
    if record.outcome != "fail" or record.marked_xfail:
        return (record.as_listed,)
    return record.as_listed, record.kind, record.site and record.site.place


def same(one: Record | None, other: Record) -> bool:
    """Return whether two records have the same outcome and cause."""
    return one is not None and cause(one) == cause(other)
