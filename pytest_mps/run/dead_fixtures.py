"""A fixture that kills most of the suite. Starting a child for each of its tests would take hours and tell nothing."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pytest

from pytest_mps import compat
from pytest_mps.isolation.attempt import Attempt, RunStopped
from pytest_mps.records import Record

# Unlisted tests in a row that must die in the same way.
_STREAK = {"crash": 5, "timeout": 2}
# A fixture that has worked in this run gets that many times more.
_CREDIT = 3
# With no more tests than this to go, they simply run.
_FEW = 20
_SAMPLES = 3


class DeadFixtures:
    def __init__(self, items: Sequence[pytest.Item], try_fixtures: Callable[[pytest.Item], Attempt | None]) -> None:
        """`try_fixtures` sets a test up and tears it down in a throwaway child; None if it is not to be tried."""
        self._items = items
        self._try_fixtures = try_fixtures
        self._way: tuple[object, ...] = ()
        self._streak = 0
        self._suspects: set[Any] = set()
        self._worked: set[Any] = set()

    def note(self, item: pytest.Item, record: Record) -> None:
        """Raises RunStopped once the evidence is in."""
        fixtures = compat.fixtures_of(item)
        if record.outcome in ("pass", "fail"):
            self._worked |= fixtures
            if self._suspects <= fixtures:
                self._way = ()
        if record.outcome not in _STREAK or record.phase not in ("setup", "teardown") or record.verdict != "failed":
            return
        way = (record.phase, record.ending, record.stack[-1:])
        if way != self._way:
            on_stack = {f for f in fixtures if any(frame.endswith(f" in {_name(f)}") for frame in record.stack)}
            self._way, self._streak, self._suspects = way, 0, on_stack or fixtures
        self._streak += 1
        self._suspects &= fixtures
        if self._streak == _STREAK[record.outcome] * (_CREDIT if self._suspects <= self._worked else 1):
            self._weigh(item, record)

    def _weigh(self, item: pytest.Item, record: Record) -> None:
        users = Counter(fixture for other in self._items for fixture in compat.fixtures_of(other) & self._suspects)
        common = {fixture for fixture, count in users.items() if count > len(self._items) / 2}
        if record.stack and self._suspects and not common:
            return
        later = [other for other in self._items[self._items.index(item) + 1 :] if common <= compat.fixtures_of(other)]
        if len(later) <= _FEW:
            return
        # The fixture may die only for some parameters, so it is tried on tests far from these.
        deaths = 0
        for share in range(_SAMPLES, 0, -1):
            attempt = self._try_fixtures(later[len(later) * share // _SAMPLES - 1])
            if attempt and attempt.death:
                deaths += 1
            elif attempt and not any(report.skipped for report in attempt.reports):
                return
        if deaths:
            names = " or ".join(sorted(repr(fixture.argname) for fixture in common))
            raise RunStopped(
                f"The {record.phase} of {f'the fixture {names}' if names else 'every test'} ended in {record.ending} "
                f"for {self._streak} tests in a row, and for {deaths} more that were tried. {len(later):,} tests that "
                "are still to run need it, so the run stops here.\n"
                "Mend the fixture, or list the files or folders that need it in the manifest as 'skip' or 'crash'."
            )


def _name(fixture: Any) -> str:
    return str(getattr(fixture.func, "__name__", ""))
