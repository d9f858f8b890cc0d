"""What confirmation has established about each test, and the records that an update gets from it."""

from collections import defaultdict
from collections.abc import Iterable

from pytest_mps.confirm.bisect import Blame
from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import is_crash, same
from pytest_mps.manifest.entries import Entry, in_outcome_order
from pytest_mps.manifest.matching import file_id, function_id
from pytest_mps.manifest.syntax import format_entry
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record

USE_RETRIES = (
    "It does not happen alone, and isolating other tests does not stop it. Set mps_retries = 2 in the ini file."
)
PARTED = (
    "It needs earlier tests, from which a crash, a restart or xdist has parted it. "
    "Deal with that crash, or try --dist loadfile or a higher --mps-max-memory, and update again."
)
_TRIES_IN_COMPANY = 4


def isolate_it(record: Record) -> str:
    """Return the advice to isolate a victim itself."""
    line = format_entry(Entry(record.nodeid, ("isolate",)))
    return f"It happens only after other tests, and isolating them does not stop it. Add this line: {line}"


def list_it(record: Record, why: str, outcomes: tuple[str, ...]) -> str:
    """Return advice that ends in a line which covers the test's whole function."""
    entry = Entry(function_id(record.nodeid), in_outcome_order(set(outcomes) - {"skip"}))
    return f"{why} add this line: {format_entry(entry)}"


def confirmed(record: Record, again: Record) -> Record:
    return record.with_confirmation(status="confirmed", alone=(again.as_listed,))


def flaky(record: Record, others: Iterable[Record]) -> Record:
    return record.with_confirmation(status="flaky", alone=tuple(other.as_listed for other in others))


class ConfirmationState:
    """The conclusions so far, and the trial of isolating culprits."""

    def __init__(self, run: NextRun) -> None:
        self._run = run
        # The outcomes in the run itself.
        self.original = dict(run.records)
        self.settled: dict[int, Record] = {}
        self.blamed: Blame = defaultdict(list)

    def open_tests(self) -> list[int]:
        """Return the tests whose latest outcome is neither as the manifest expects nor settled."""
        run = self._run
        return [test for test, record in run.records.items() if not run.expected(record) and not self._holds(test)]

    def _holds(self, test: int) -> bool:
        settled = self.settled.get(test)
        return settled is not None and (
            settled.confirmation.status != "confirmed" or same(settled, self._run.records[test])
        )

    def leave_unlisted(self, test: int, advice: str, record: Record | None = None) -> None:
        self.settled[test] = (record or self._run.records[test]).with_confirmation(status="victim", advice=advice)

    def isolate(self, blame: Blame) -> bool:
        """Simulate the next run with the culprits isolated. Return whether that works: some test may need them."""
        run, culprits = self._run, {test for tests in blame.values() for test in tests}
        before, processes, apart = dict(run.records), dict(run.process), set(run.apart)
        shared = [test for test in run.suite_order if test in culprits or test not in apart]
        enders, works = run.process_enders(), False
        try:
            if self._run_alone(culprits):
                run.apart |= culprits
                run.simulate()
                together = [test for test in shared if test not in enders]
                works = not (
                    self._harms_a_test(before)
                    or self._breaks_a_dependent_test(culprits, together, processes)
                    or self._parts_a_test_from_its_file(culprits, shared)
                )
        finally:
            if not works:
                run.records, run.process, run.apart = before, processes, apart
        for victim, tests in blame.items() if works else ():
            self.blamed[victim] += tests
        return works

    def acquit(self, tests: list[int]) -> None:
        for culprits in self.blamed.values():
            culprits[:] = [test for test in culprits if test not in tests]

    def _run_alone(self, culprits: set[int]) -> bool:
        """Return whether each culprit ends alone as it did in company, or better."""
        run = self._run
        for test in sorted(culprits):
            alone, before = run.rerunner.outcome_after([], test), run.records[test]
            # One that crashed in company may have a failure of its own.
            if (
                alone is None
                or is_crash(alone)
                or test in run.rerunner.crashing_at_exit
                or _becomes_skip(before, alone)
            ):
                return False
            if not (same(alone, before) or run.is_fine(alone) or is_crash(before) or self._is_flaky(test)):
                return False
            run.records[test] = alone
        return True

    def _is_flaky(self, test: int) -> bool:
        return test in self.settled and self.settled[test].confirmation.status == "flaky"

    def _harms_a_test(self, before: dict[int, Record]) -> bool:
        """Return whether a test now skips, or has stopped passing and does not pass alone either."""
        run = self._run
        if any(_becomes_skip(before[test], now) for test, now in run.records.items()):
            return True
        worse = [t for t, now in run.records.items() if before[t].outcome is Outcome.PASS and not run.is_fine(now)]
        again = run.rerunner.screen(
            [t for t in reversed(worse) if not is_crash(run.records[t]) and not self._is_flaky(t)]
        )
        return not all(map(run.is_fine, again.values()))

    def _breaks_a_dependent_test(self, culprits: set[int], together: list[int], processes: dict[int, str]) -> bool:
        """Return whether a test needs a culprit from which a crash or xdist had already parted it."""
        run, seen = self._run, set[str]()
        in_doubt = []
        for test in together:
            if test in culprits:
                seen.add(processes[test])
            elif seen - {processes[test]} and not run.is_fine(run.records[test]) and not self._is_flaky(test):
                in_doubt.append(test)
        if in_doubt:
            start = together[: together.index(in_doubt[-1]) + 1]
            # After a crash, the culprits' process is gone.
            with_them = {
                t: record
                for t, record in run.rerunner.run_within_budget(start, until_crash=True)
                if not is_crash(record)
            }
            changed = [test for test in in_doubt if test in with_them and not same(with_them[test], run.records[test])]
            without = (
                dict(run.rerunner.run_within_budget([test for test in start if test not in culprits]))
                if changed
                else {}
            )
            if any(not (run.is_fine(without.get(t)) or same(without.get(t), with_them[t])) for t in changed):
                return True
        crashing = (test for test in run.apart - culprits if is_crash(run.records[test]))
        return not all(self._still_crashes(test, run.in_file_of(test, together), culprits) for test in crashing)

    def _parts_a_test_from_its_file(self, culprits: set[int], shared: list[int]) -> bool:
        """Return whether a test now fails or skips because it lacks the company that it had in its file."""
        run = self._run
        for member in {file_id(run.records[test].nodeid): test for test in culprits}.values():
            tests = run.in_file_of(member, shared)
            in_doubt = [t for t in tests[1:] if not (run.is_fine(run.records[t]) or is_crash(run.records[t]))]
            together = self._without_crashes(tests) if in_doubt else {}
            better = [t for t in in_doubt if t in together and not self._is_flaky(t) and self._gains(t, together[t])]
            # One that does as well without the culprits is the victim of a test in another file.
            without = self._without_crashes([test for test in tests if test not in culprits]) if better else {}
            if any(test not in without or not self._gains(test, without[test]) for test in better):
                return True
        return False

    def _gains(self, test: int, outcome: Record) -> bool:
        return self._run.is_fine(outcome) or _becomes_skip(outcome, self._run.records[test])

    def _without_crashes(self, tests: list[int]) -> dict[int, Record]:
        """Run tests in one process. One that crashes hides the later ones, so it is left out of the next try."""
        found: dict[int, Record] = {}
        for _ in range(_TRIES_IN_COMPANY):
            found |= self._run.rerunner.run_within_budget(tests, until_crash=True)
            if not (crashed := {test for test in tests if test in found and is_crash(found[test])}):
                break
            tests = [test for test in tests if test not in crashed]
        return found

    def _still_crashes(self, test: int, shared: list[int], culprits: set[int]) -> bool:
        """Return whether a known crash still ends as listed when the culprits in its file are isolated."""
        run = self._run
        earlier = [other for other in shared if run.position[other] < run.position[test]]
        if culprits.isdisjoint(earlier):
            return True
        again = run.rerunner.outcome_after([other for other in earlier if other not in culprits], test)
        return same(again, run.records[test]) or run.is_fine(again)

    def vanished(self) -> list[int]:
        """Return the tests that failed or crashed in the run, and not in its simulation."""
        run = self._run
        gone = (test for test, record in run.records.items() if run.expected(record) and not self._holds(test))
        return [test for test in gone if not run.expected(self.original[test])]

    def records(self) -> dict[int, Record]:
        """Return the records that differ from the run's."""
        found = {test: self.original[test].with_confirmation(status="victim", cured=True) for test in self.vanished()}
        for test in filter(self._holds, self.settled):
            record, latest = self.settled[test], self._run.records[test]
            if record.confirmation.status == "flaky" and not (
                is_crash(latest) or latest.as_listed in (record.as_listed, *record.confirmation.alone)
            ):
                record = record.with_confirmation(alone=(*record.confirmation.alone, latest.as_listed))
            found[test] = record._replace(verdict=self.original[test].verdict)
        for victim, tests in self.blamed.items():
            record = found.get(victim, self.original[victim])
            culprits = tuple(self.original[test].nodeid for test in tests)
            found[victim] = record.with_confirmation(culprits=culprits, cured=not record.confirmation.advice)
        return found


def _becomes_skip(before: Record, now: Record) -> bool:
    return now.outcome is Outcome.SKIP and before.outcome is not Outcome.SKIP
