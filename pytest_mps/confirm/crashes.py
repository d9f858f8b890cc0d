"""Confirming new crashes and timeouts. A test is listed only on evidence that it is the cause."""

from collections.abc import Callable

from pytest_mps.confirm.bisect import Culprits
from pytest_mps.confirm.dependencies import least_needed, tests_parted_from_dependencies
from pytest_mps.confirm.expiry import can_share
from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import is_crash, same
from pytest_mps.confirm.state import PARTED, USE_RETRIES, ConfirmationState, confirmed, flaky
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record
from pytest_mps.report.wording import count

# Further runs alone, for a test that may crash only now and then.
_TRIES_ALONE = 4
# Further simulations, before a crash that moves counts as gone.
_QUIET_SIMULATIONS = 2


class Crashes:
    """Reruns each crash alone. A victim is a test that crashes only after others."""

    def __init__(
        self, run: NextRun, state: ConfirmationState, culprits: Culprits, say: Callable[[str], None], runs_ahead: bool
    ) -> None:
        """`runs_ahead` is false if a known crash stays in its place, as with xdist workers on other hosts."""
        self._run = run
        self._state = state
        self._culprits = culprits
        self._say = say
        self._runs_ahead = runs_ahead
        self._victims: dict[int, Record] = {}
        self._tried_alone: set[int] = set()
        # The sets of tests that have been isolated to stop a crash, in order.
        self._isolated: list[list[int]] = []
        self._gone = self._given_up = False

    def settle(self) -> bool:
        """Confirm the open crashes. Return whether the next run has been simulated anew, and needs another look."""
        run, state = self._run, self._state
        crashes = [test for test in state.open_tests() if is_crash(run.records[test])]
        apart = len(run.apart)
        alone = {test: run.rerunner.run([test]).get(test) for test in crashes if test not in self._victims}
        # These crash without an earlier test. Listing the crash that parts them from it may cure them.
        in_doubt = [test for test, again in alone.items() if test not in run.apart and not run.is_fine(again)]
        parted = set(tests_parted_from_dependencies(run, in_doubt))
        for test, again in alone.items():
            if test not in parted:
                self._examine(test, again)
        victims = [test for test in crashes if test in self._victims]
        if victims and len(run.apart) == apart and not self._given_up:
            self._try_alone(victims[0])
        if len(run.apart) > apart:
            self._say("Running the other tests once more, as the next run will.")
            run.simulate()
            return True
        for test in parted:
            state.leave_unlisted(test, PARTED)
        if self._given_up:
            self.give_up()
            return False
        if victims := [test for test in victims if test in self._victims]:
            self._gone = False
            return self._stop(victims[0])
        return bool(self._victims) and not self._gone and self._wait_for_victims()

    def _examine(self, test: int, alone: Record | None) -> None:
        run, record = self._run, self._run.records[test]
        if alone is None:
            self._state.settled[test] = record
        elif same(alone, record):
            self._list(test, confirmed(record, alone))
        elif is_crash(alone) or test in run.apart or not run.before(test):
            self._list(test, flaky(record, [alone]))
        elif run.is_fine(alone) or not self._crashes_with_what_it_needs(test, alone):
            self._victims[test] = record

    def _crashes_with_what_it_needs(self, test: int, alone: Record) -> bool:
        """Settle a test that skips or fails alone, if it crashes after the earlier tests that it needs."""
        run, record = self._run, self._run.records[test]
        in_file, everything = run.before_in_file(test), run.before(test)
        again = run.rerunner.run([*in_file, test]).get(test) if in_file else None
        if again and same(again, record):
            if self._is_fine_with_less(test, in_file, alone):
                return False
            self._list(test, confirmed(record, again))
            return True
        if run.is_fine(again):
            self._culprits.needs[test] = in_file
            return False
        again = run.rerunner.run([*everything, test]).get(test) if everything != in_file else None
        if again and same(again, record) and not self._is_fine_with_less(test, everything, alone):
            self._state.settled[test] = confirmed(record, again)
            return True
        return False

    def _is_fine_with_less(self, test: int, earlier: list[int], alone: Record) -> bool:
        if needs := least_needed(self._run, test, earlier, alone):
            self._culprits.needs[test] = needs
        return bool(needs)

    def _list(self, test: int, record: Record) -> None:
        self._state.settled[test] = record
        if self._runs_ahead and record.confirmation.status:
            self._run.apart.add(test)

    def _try_alone(self, test: int) -> None:
        if test in self._tried_alone or test in self._culprits.needs:
            return
        self._tried_alone.add(test)
        seen = []
        for _ in range(_TRIES_ALONE):
            seen += [record for _, record in self._run.rerunner.run_within_budget([test])]
            if seen and is_crash(seen[-1]):
                record = self._victims.pop(test)
                self._list(test, flaky(record, [*seen, record.rerun(Outcome.PASS)]))
                return

    def _stop(self, victim: int) -> bool:
        self._say(f"{self._run.records[victim].nodeid} does not die alone. Looking for the tests that cause it.")
        for blame in self._culprits.of_crash(victim, lambda test: test not in self._victims):
            if blame and self._state.isolate(blame):
                self._say(f"Isolating {count(len(blame[victim]), 'test')}.")
                self._isolated.append(blame[victim])
                return True
        self.give_up()
        return False

    def _wait_for_victims(self) -> bool:
        """Simulate the next run again: that the last simulation had no crash may be luck."""
        run, state = self._run, self._state
        for _ in range(_QUIET_SIMULATIONS):
            run.simulate()
            if any(is_crash(run.records[test]) for test in state.open_tests()):
                return True
        self._gone = True
        if not self._victims.keys() & state.blamed.keys():
            for test in list(self._victims):
                self._try_alone(test)
            self.give_up()
        return True

    def release_bystanders(self) -> None:
        """Undo each isolation that later ones have made needless. A crash that moves can mislead the search."""
        for tests in self._isolated[:-1] if not self._given_up else ():
            if can_share(self._run, tests):
                self._state.acquit(tests)

    def give_up(self) -> None:
        """Leave the victims unlisted, with the advice to retry crashes."""
        if not self._victims:
            return
        state, first_time = self._state, not self._given_up
        self._given_up = True
        # A crash that strikes anywhere may have struck a test twice by chance.
        for test, record in list(state.settled.items()) if first_time else ():
            if is_crash(record) and record.confirmation.status and not self._crashes_again(test, record):
                self._victims[test] = record
        for test, record in self._victims.items():
            state.leave_unlisted(test, USE_RETRIES, record)

    def _crashes_again(self, test: int, record: Record) -> bool:
        alone = self._run.rerunner.run([test]).get(test)
        return record.confirmation.status == "confirmed" and not self._run.is_fine(alone)
