"""Confirming new failures and passes of listed tests: each is the test's own, flaky, or an earlier test's doing."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from pytest_mps.confirm import flakiness
from pytest_mps.confirm.bisect import Culprits
from pytest_mps.confirm.dependencies import least_needed
from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import cause, is_crash, same
from pytest_mps.confirm.state import ConfirmationState, confirmed, flaky, isolate_it, list_it
from pytest_mps.manifest.matching import function_id
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record
from pytest_mps.report.wording import count

_LEFTOVERS = (
    "Tests that passed in the run now fail this way in every process. "
    "Remove what the run left behind, and make the suite cope with it."
)
_NOT_AGAIN = "It did not fail again, so another test may have caused that. If it is flaky,"
_OTHER_CASE_IS_FLAKY = "Another case of its function is flaky. Seed its inputs, or"
# Failures are each run alone if they are this few, and for these seconds if they are at most the second number.
# Otherwise one stands for those that share its cause and line.
_PROVED_ONE_BY_ONE, _MOST_ONE_BY_ONE, _SECONDS_ONE_BY_ONE = 20, 100, 20.0
# Runs alone, for a test whose outcome has varied in company.
_TRIES_ALONE = 4
_REPEATS_OF_OTHER_CASES = 50


class Failures:
    """Reruns failures, the cheapest step first. Each step is one run for all the tests that are still in doubt."""

    def __init__(self, run: NextRun, state: ConfirmationState, culprits: Culprits, say: Callable[[str], None]) -> None:
        self._run = run
        self._state = state
        self._culprits = culprits
        self._say = say
        # Tests that fail or crash only after others, with their outcome and their suspects.
        self._victims: dict[int, tuple[Record, Sequence[int]]] = {}
        self._leftover_errors: set[tuple[str, str]] = set()
        # The functions whose cases have all been repeated, because one of them is flaky.
        self._repeated: set[str] = set()

    def settle(self) -> bool:
        """Return whether the next run has been simulated anew, or there is more to do."""
        run = self._run
        tests = [test for test in self._state.open_tests() if not is_crash(run.records[test])]
        known = {test for test, (record, _) in self._victims.items() if same(record, run.records[test])}
        for test in run.apart.intersection(tests):
            self._compare(test, run.rerunner.run([test]).get(test))
        if differing := self._rerun_together([test for test in tests if test not in run.apart and test not in known]):
            self._say(f"Looking closer at {count(len(differing), 'test')} with another outcome there.")
            self._rerun_in_order(self._steady_outcomes(self._without_flaky(differing)))
        self._repeat_other_cases_of_flaky_tests()
        self._spare_victims_of_leftovers()
        victims = [test for test in self._state.open_tests() if test in self._victims and test in tests]
        return bool(victims) and self._isolate_culprits(victims)

    def _compare(self, test: int, again: Record | None) -> None:
        record = self._run.records[test]
        if again is not None:
            record = confirmed(record, again) if same(again, record) else flaky(record, [again])
        self._state.settled[test] = record

    def _rerun_together(self, tests: list[int]) -> dict[int, Record]:
        """Rerun `tests` in reverse, and settle those that are proved. Return the others, with their new outcomes."""
        run = self._run
        found, differing = run.rerunner.screen(tests[::-1]), {}
        failures: dict[object, list[int]] = defaultdict(list)
        for test in tests:
            again, record = found.get(test), run.records[test]
            if again is not None and (not same(again, record) or self._passed_in_the_run(test)):
                differing[test] = again
            elif again is not None and again.as_listed not in ("pass", "skip"):
                failures[cause(record)].append(test)
            else:
                self._compare(test, again)
        total = sum(map(len, failures.values()))
        seconds = math.inf if total <= _PROVED_ONE_BY_ONE else _SECONDS_ONE_BY_ONE if total <= _MOST_ONE_BY_ONE else 0
        one_by_one_until = time.monotonic() + seconds
        if len(failures) > _PROVED_ONE_BY_ONE:
            self._say(f"Running one test alone for each of {len(failures):,} causes.")
        for group in failures.values():
            differing |= self._prove(group, one_by_one_until)
        return differing

    def _prove(self, group: list[int], one_by_one_until: float) -> dict[int, Record]:
        """Settle failures of one cause that also happen alone. Return the outcomes of those that do not.

        A failure in company proves nothing, since an earlier failure may have caused it. Both orders expose the
        first and the last of a group, so it is the middle one that stands for all.
        """
        run, differing = self._run, dict[int, Record]()
        middle = group[len(group) // 2]
        for test in [middle, *(test for test in group if test != middle)]:
            record = run.records[test]
            needs_own_run = test == middle or differing or time.monotonic() < one_by_one_until
            again = run.rerunner.alone(test, record) if needs_own_run else record
            if again is None or same(again, record):
                self._compare(test, again)
            else:
                differing[test] = again
        return differing

    def _passed_in_the_run(self, test: int) -> bool:
        original = self._state.original[test]
        return original.outcome is Outcome.PASS and not same(original, self._run.records[test])

    def _without_flaky(self, differing: dict[int, Record]) -> dict[int, Record]:
        """Settle the tests that many repeats in one process show to be flaky, and return the others.

        A test of random inputs fails in the same way after an earlier test's seed, and only now and then alone.
        """
        run = self._run
        for test, outcomes in flakiness.repeat(run, flakiness.affordable_repeats(run, differing)):
            if len(outcomes) > 1 and any(same(outcome, run.records[test]) for outcome in outcomes):
                self._state.settled[test] = flaky(run.records[test], outcomes)
        self._repeat_other_cases_of_flaky_tests()
        still_open = set(self._state.open_tests())
        return {test: record for test, record in differing.items() if test in still_open}

    def _repeat_other_cases_of_flaky_tests(self) -> None:
        """Repeat the other cases of a flaky test's function, which are likely to be flaky too."""
        run, settled = self._run, self._state.settled
        found = {
            test for test, record in settled.items() if record.confirmation.status == "flaky" and not is_crash(record)
        }
        functions = {function_id(settled[test].nodeid) for test in found} - self._repeated
        self._repeated |= functions
        cases = [
            test
            for test, record in run.records.items()
            if function_id(record.nodeid) in functions and test not in found and not self._is_beyond_doubt(test)
        ]
        repeats = flakiness.affordable_repeats(
            run, cases, seconds=run.rerunner.seconds_left / 2, most=_REPEATS_OF_OTHER_CASES
        )
        outcomes_of = dict(flakiness.repeat(run, repeats))
        for test in cases:
            record, outcomes = run.records[test], outcomes_of.get(test, [])
            if len(outcomes) > 1:
                settled[test] = flaky(record, outcomes)
            elif not outcomes and not run.expected(record):
                self._state.leave_unlisted(test, list_it(record, _OTHER_CASE_IS_FLAKY, ("pass", record.as_listed)))
            elif outcomes and not same(outcomes[0], record) and test in settled:
                settled[test] = flaky(record, outcomes)

    def _is_beyond_doubt(self, test: int) -> bool:
        record = self._run.records[test]
        return is_crash(record) or record.outcome is Outcome.SKIP or "|" in record.expected or record.marked_xfail

    def _steady_outcomes(self, differing: dict[int, Record]) -> dict[int, Record]:
        """Settle the tests that have their outcome alone after all. Return how the others end without the suite."""
        run, steady = self._run, {}
        second, third = (run.rerunner.screen(list(reversed(differing))) for _ in range(2))
        for test, first in differing.items():
            record, seen = run.records[test], [first, second.get(test, first), third.get(test, first)]
            if all(same(again, first) for again in seen) and not same(first, record):
                steady[test] = first
            elif alone := self._try_alone(test, seen):
                steady[test] = alone
        return steady

    def _try_alone(self, test: int, in_company: list[Record]) -> Record | None:
        """Settle a test by runs alone. Return its steady outcome there instead, if that is not the run's."""
        run, record, alone = self._run, self._run.records[test], list[Record]()
        while len(alone) < _TRIES_ALONE and not any(same(again, record) for again in alone):
            if (again := run.rerunner.run([test]).get(test)) is None:
                self._compare(test, None)
                return None
            alone.append(again)
        if not same(alone[-1], record) and all(same(again, alone[0]) for again in alone):
            return alone[0]
        if len(alone) > 1 or any(not same(again, record) and run.is_fine(again) for again in in_company):
            self._state.settled[test] = flaky(record, [*alone, *filter(run.is_fine, in_company)])
        elif self._passed_in_the_run(test):
            self._leftover_errors.add(_error(record))
            self._state.leave_unlisted(test, _LEFTOVERS)
        else:
            self._compare(test, alone[0])
        return None

    def _spare_victims_of_leftovers(self) -> None:
        for test, record in list(self._state.settled.items()):
            if record.confirmation.status == "confirmed" and _error(record) in self._leftover_errors:
                self._state.leave_unlisted(test, _LEFTOVERS)

    def _rerun_in_order(self, alone: dict[int, Record]) -> None:
        """Rerun tests after those before them: first in their own file, which is often enough, then all."""
        run = self._run
        in_file = run.rerunner.run(sorted({other for test in alone for other in (*run.before_in_file(test), test)}))
        elsewhere = {test for test in alone if not same(in_file.get(test), run.records[test])}
        for test in alone.keys() - elsewhere:
            # The tests of the other files shared that process, so they are suspects too.
            self._judge(test, in_file[test], alone[test], [other for other in run.before(test) if other in in_file])
        wanted = {other for test in elsewhere for other in (*run.before(test), test)}
        in_order = {}
        for queue in run.shared_queues():
            in_order.update(run.rerunner.run([test for test in queue if test in wanted]))
        for test in sorted(elsewhere):
            if not same(in_order.get(test), run.records[test]):
                self._settle_unrepeated(test, in_order)
            elif not run.is_fine(alone[test]) and run.is_fine(in_file.get(test)):
                self._culprits.needs[test] = run.before_in_file(test)
                self._judge(test, in_order[test], in_file[test], run.before(test))
            else:
                self._judge(test, in_order[test], alone[test], run.before(test))

    def _settle_unrepeated(self, test: int, in_order: dict[int, Record]) -> None:
        """Settle a failure that no rerun shows: as flaky, unless the tests around it may explain it."""
        run, record = self._run, self._run.records[test]
        others_varied = any(not same(in_order.get(other), run.records[other]) for other in run.before(test))
        if record.as_listed not in ("pass", "skip") and (others_varied or run.is_distributed):
            self._state.leave_unlisted(test, list_it(record, _NOT_AGAIN, ("pass", record.as_listed)))
        else:
            self._compare(test, in_order.get(test))

    def _judge(self, test: int, with_suspects: Record, without: Record, suspects: Sequence[int]) -> None:
        """Take a test for a victim if it passes without the suspects, or with only those that it needs."""
        run, record = self._run, self._run.records[test]
        is_failure = record.as_listed not in ("pass", "skip")
        if is_failure and not run.is_fine(without) and (needs := least_needed(run, test, suspects, without)):
            self._culprits.needs[test] = needs
        elif not (is_failure and run.is_fine(without)):
            self._compare(test, with_suspects)
            return
        self._victims[test] = record, suspects

    def _isolate_culprits(self, victims: list[int]) -> bool:
        run = self._run
        self._say(f"{count(len(victims), 'test fails', 'tests fail')} only after others. Looking for those.")
        suspects = {v: [test for test in self._victims[v][1] if test not in run.apart] for v in victims}
        blame = self._culprits.of_failures(suspects)
        if blame and self._state.isolate(blame):
            # If one still fails, it has another culprit, which may be anywhere.
            self._victims.update((victim, (self._victims[victim][0], run.before(victim))) for victim in victims)
        else:
            for victim in blame or victims[:1]:
                self._state.leave_unlisted(victim, isolate_it(run.records[victim]))
        return True

    def settle_vanished(self) -> None:
        """Settle as flaky the failures that the simulation lacks, if they also vary alone."""
        run, state = self._run, self._state
        tests = [test for test in state.vanished() if not is_crash(state.original[test]) and test not in self._victims]
        for test, outcomes in flakiness.repeat(run, flakiness.affordable_repeats(run, tests)):
            if len(outcomes) > 1:
                state.settled[test] = flaky(state.original[test], outcomes)
        self._repeat_other_cases_of_flaky_tests()


def _error(record: Record) -> tuple[str, str]:
    return record.as_listed, record.message.partition("\n")[0]
