"""Known crashes and isolated tests, which get a process each before the other tests run."""

import sys
from itertools import pairwise
from typing import NoReturn

from pytest_mps.compat.pytest import has_mark_in_effect
from pytest_mps.manifest.matching import file_id
from pytest_mps.model.plaintext import inert
from pytest_mps.protocol import events as e
from pytest_mps.protocol.launch import KnownCrash
from pytest_mps.report.wording import count
from pytest_mps.session.context import Context
from pytest_mps.session.health.recycle import Recycler
from pytest_mps.session.resume.item_index import ItemIndex, MissingItem
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.planning import Route
from pytest_mps.session.runtest.runner import PlannedTest, Runner

# With -q, progress is shown for one test in this many.
_QUIET_STEP = 10


class RunAhead:
    """Plans the tests that run ahead, and runs one of them in this process.

    A known crash gets up to three tries, until it ends as listed: with only its file collected, with the whole suite
    collected, and after the earlier tests of its file. Failing that, it runs in its place. The guard starts the first
    tries (see `Restarter`), except for the one test that the run's first process takes, having collected all anyway.
    """

    def __init__(
        self, context: Context, state: RunState, item_index: ItemIndex, runner: Runner, recycler: Recycler
    ) -> None:
        self._context = context
        self._state = state
        self._items = item_index.items
        self._runner = runner
        self._recycler = recycler

    def plan(self) -> e.Planned:
        ahead = self._tests_ahead()
        plans = {test: self._runner.planned_test(test).plan for test in ahead}
        crashes = [KnownCrash(t, file_id(plan.nodeid)) for t, plan in plans.items() if plan.route is Route.KNOWN_CRASH]
        # An update must not keep the entry of a test that now crashes only without the other files.
        return e.Planned(ahead, [] if self._context.settings.confirm else crashes, self._context.machine.probed)

    def _tests_ahead(self) -> list[int]:
        """Return the tests that this process's guard runs first. When all are isolated, they may as well keep order."""
        config, items = self._context.config, self._items
        routes = [self._runner.planned_test(test).plan.route for test in range(len(items))]
        all_isolated = Route.IN_PLACE not in routes and Route.KNOWN_CRASH not in routes
        if all_isolated or config.getoption("setupshow", False):
            return []
        ahead = [
            test
            for test, route in enumerate(routes)
            if route is Route.OWN_PROCESS
            or (route is Route.KNOWN_CRASH and not has_mark_in_effect(items[test], "skip"))
        ]
        if (share := config.hook.pytest_mps_share_ahead(items={test: items[test] for test in ahead})) is not None:
            return list(share)
        if ahead and config.getoption("verbose") >= 0:
            tests = count(len(ahead), "known crash or isolated test", "known crashes and isolated tests")
            self._say(f"first running {tests}, each in a process of its own")
        return ahead

    def run_in_own_file(self, test: int) -> NoReturn:
        """Run a known crash if its file has been collected without the others, and exit."""
        if not isinstance(self._items[test], MissingItem):
            self._recycler.require_devices()
            if not self._recycler.stopped:
                self._run(self._runner.planned_test(test))
        self._recycler.exit_for_successor()

    def run_next(self) -> None:
        """Run the next known crash or isolated test, if there is one, and then exit."""
        state, runner, recycler = self._state, self._runner, self._recycler
        for test in state.planned.ahead if state.planned and not state.results else ():
            turn = runner.planned_test(test)
            needed = self._needed_by(turn)
            has_run = runner.attempts_of(turn) and not needed
            if has_run and (turn.plan.route is Route.KNOWN_CRASH or not runner.wants_retry(turn)):
                continue
            recycler.require_devices()
            if recycler.stopped or state.open_test is not None:
                return
            for earlier, following in pairwise([*needed, test]):
                runner.run_unreported(runner.planned_test(earlier), self._items[following], trial=True)
            self._run(turn)
            if recycler.stopped:
                return
            recycler.exit_for_successor()

    def _needed_by(self, turn: PlannedTest) -> list[int]:
        """Return the earlier tests of its file, for a known crash that has skipped or failed alone.

        In its place it would end the main process, and take from later tests what they need too.
        """
        if not self._runner.lacks_earlier_tests(turn):
            return []
        trials = self._state.trials
        in_file = [other for other in range(turn.test) if self._items[other].path == turn.plan.item.path]
        earlier = [other for other in in_file if self._runner.planned_test(other).plan.route is Route.IN_PLACE]
        return [] if any(other in trials and trials[other].crash for other in earlier) else earlier

    def _run(self, turn: PlannedTest) -> None:
        self._show_progress(turn)
        self._runner.run_unreported(turn)

    def _show_progress(self, turn: PlannedTest) -> None:
        assert self._state.planned is not None
        ahead, verbosity = self._state.planned.ahead, self._context.config.getoption("verbose")
        started = {turn.test, *filter(self._state.attempts.get, ahead)}
        is_retry = bool(self._state.attempts.get(turn.test))
        number = ahead.index(turn.test) + 1 if is_retry else len(started)
        if len(ahead) > 1 and (verbosity >= 0 or (verbosity == -1 and number % _QUIET_STEP == 0)):
            self._say(f"{number}/{len(ahead)}{' again' if is_retry else ''}  {turn.plan.nodeid}")

    def _say(self, text: str) -> None:
        if self._context.in_worker:  # xdist passes on only a worker's standard error.
            print(f"mps: {inert(text)}", file=sys.stderr, flush=True)
        elif reporter := self._context.config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(f"mps: {inert(text)}")
            reporter.flush()
