"""Stopping a run in which a fixture kills most tests. A process for each would take hours and tell nothing."""

from collections import Counter
from typing import Any, NamedTuple

from pytest_mps.compat.pytest import fixtures_of
from pytest_mps.model.outcomes import Outcome, Phase
from pytest_mps.model.records import Record
from pytest_mps.model.run_info import Stop
from pytest_mps.session.health.recycle import Recycler
from pytest_mps.session.resume.item_index import ItemIndex
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.planning import Route
from pytest_mps.session.runtest.runner import Runner

# Unlisted tests in a row that must crash in the same way.
_STREAK = {Outcome.CRASH: 5, Outcome.TIMEOUT: 2}
# A fixture that has worked in this run gets that many times more.
_CREDIT = 3
# With no more tests than this to go, they simply run.
_FEW = 20
_SAMPLES = 3


class _Streak(NamedTuple):
    length: int
    # The fixtures that all of its tests need.
    suspects: set[Any]
    suspects_have_worked: bool


def _is_new_fixture_crash(record: Record) -> bool:
    return record.outcome in _STREAK and record.phase in (Phase.SETUP, Phase.TEARDOWN) and record.verdict == "failed"


class FatalFixtures:
    """Looks for a streak of crashes in one fixture. It keeps no state, since each crash means a new process."""

    def __init__(self, item_index: ItemIndex, state: RunState, runner: Runner, recycler: Recycler) -> None:
        self._items = item_index.items
        self._state = state
        self._runner = runner
        self._recycler = recycler

    def pytest_mps_test_will_run(self) -> None:
        """After a streak of crashes in a fixture, try it for other tests. Stop the run if it always crashes."""
        last = next(reversed(self._state.results.items()), None)
        if last is None or not _is_new_fixture_crash(record := last[1].record):
            return
        streak = self._streak()
        if streak.length != _STREAK[record.outcome] * (_CREDIT if streak.suspects_have_worked else 1):
            return
        users = Counter(fixture for item in self._items for fixture in fixtures_of(item) & streak.suspects)
        common = {fixture for fixture, count in users.items() if count > len(self._items) / 2}
        if record.stack and streak.suspects and not common:
            return
        later = [t for t in range(last[0] + 1, len(self._items)) if common <= fixtures_of(self._items[t])]
        if len(later) > _FEW and (crashes := self._crashes_in_trials(later)):
            names = " or ".join(sorted(repr(fixture.argname) for fixture in common))
            message = (
                f"The {record.phase} of {f'the fixture {names}' if names else 'every test'} ended in {record.ending} "
                f"for {streak.length} tests in a row, and for {crashes} more that were tried. {len(later):,} tests "
                "that are still to run need it, so the run stops here.\n"
                "Fix the fixture, or list the files or folders that need it in the manifest as 'skip' or 'crash'."
            )
            self._recycler.stop(Stop(message))

    def _streak(self) -> _Streak:
        way: tuple[object, ...] = ()
        length, suspects, worked = 0, set[Any](), set[Any]()
        for test, result in self._state.results.items():
            record, fixtures = result.record, fixtures_of(self._items[test])
            if record.outcome in (Outcome.PASS, Outcome.FAIL):
                worked |= fixtures
                if suspects <= fixtures:
                    way = ()
            elif _is_new_fixture_crash(record):
                if way != (record.phase, record.ending, record.stack[-1:]):
                    way, length = (record.phase, record.ending, record.stack[-1:]), 0
                    suspects = {fixture for fixture in fixtures if _is_on_stack(fixture, record)} or fixtures
                length += 1
                suspects &= fixtures
        return _Streak(length, suspects, suspects <= worked)

    def _crashes_in_trials(self, later: list[int]) -> int:
        """Set the fixture up for tests far from these. Return how often it crashed, or 0 if it ever survives."""
        crashes = 0
        for share in range(_SAMPLES, 0, -1):
            turn = self._runner.planned_test(later[len(later) * share // _SAMPLES - 1])
            if turn.plan.expectation.entry or turn.plan.route not in (Route.IN_PLACE, Route.OWN_PROCESS):
                continue
            if (trial := self._state.trials.get(turn.test)) is None:
                turn.plan.item.config.option.setuponly = True
                self._runner.run_unreported(turn, trial=True)
                self._recycler.exit_for_successor()
            if trial.crash:
                crashes += 1
            elif not any(step.report.skipped for step in trial.steps):
                return 0
        return crashes


def _is_on_stack(fixture: Any, record: Record) -> bool:
    name = getattr(fixture.func, "__name__", "")
    return any(frame.endswith(f" in {name}") for frame in record.stack)
