"""Whose doing is a new crash or timeout? A test is listed only on evidence that it is the cause."""

from collections.abc import Callable

from pytest_mps.guard.culprits import Culprits
from pytest_mps.guard.evidence import PARTED, USE_RETRIES, Evidence, confirmed, flaky
from pytest_mps.guard.lab import dies, same
from pytest_mps.guard.next_run import NextRun
from pytest_mps.guard.parting import deprived_tests, least_needed
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record
from pytest_mps.report.wording import count

# Further runs alone, for a test that may crash only now and then.
_TRIES_ALONE = 4
# Further rehearsals, before a crash that moves counts as gone.
_QUIET_REHEARSALS = 2


class Deaths:
    """A stray is a death that did not come again when its test ran without the tests before it."""

    def __init__(
        self, run: NextRun, evidence: Evidence, culprits: Culprits, say: Callable[[str], None], runs_ahead: bool
    ) -> None:
        """`runs_ahead` is false if a known crash stays in its place, as with xdist workers on other hosts."""
        self._run = run
        self._evidence = evidence
        self._culprits = culprits
        self._say = say
        self._runs_ahead = runs_ahead
        self._strays: dict[int, Record] = {}
        self._tried_alone: set[int] = set()
        self._gone = self._given_up = False

    def settle(self) -> bool:
        """Whether the next run has been rehearsed anew, so that its outcomes need another look."""
        run, evidence = self._run, self._evidence
        deaths = [test for test in evidence.open_tests() if dies(run.records[test])]
        apart = len(run.apart)
        alone = {test: run.lab.run([test]).get(test) for test in deaths if test not in self._strays}
        # These crash without an earlier test. Listing the crash that parts them from it may cure them.
        in_doubt = [test for test, again in alone.items() if test not in run.apart and not run.is_fine(again)]
        deprived = set(deprived_tests(run, in_doubt))
        for test, again in alone.items():
            if test not in deprived:
                self._examine(test, again)
        strays = [test for test in deaths if test in self._strays]
        if strays and len(run.apart) == apart and not self._given_up:
            self._try_alone(strays[0])
        if len(run.apart) > apart:
            self._say("Running the other tests once more, as the next run will.")
            run.rehearse()
            return True
        for test in deprived:
            evidence.leave_unlisted(test, PARTED)
        if self._given_up:
            self.give_up()
            return False
        if strays := [test for test in strays if test in self._strays]:
            self._gone = False
            return self._stop(strays[0])
        return bool(self._strays) and not self._gone and self._wait_for_strays()

    def _examine(self, test: int, alone: Record | None) -> None:
        run, record = self._run, self._run.records[test]
        if alone is None:
            self._evidence.settled[test] = record
        elif same(alone, record):
            self._list(test, confirmed(record, alone))
        elif dies(alone) or test in run.apart or not run.before(test):
            self._list(test, flaky(record, [alone]))
        elif run.is_fine(alone) or not self._dies_with_what_it_needs(test, alone):
            self._strays[test] = record

    def _dies_with_what_it_needs(self, test: int, alone: Record) -> bool:
        """For a test that skips or fails alone. A run gives a known crash the earlier tests of its file too."""
        run, record = self._run, self._run.records[test]
        in_file, everything = run.before_in_file(test), run.before(test)
        again = run.lab.run([*in_file, test]).get(test) if in_file else None
        if again and same(again, record):
            if self._is_fine_with_less(test, in_file, alone):
                return False
            self._list(test, confirmed(record, again))
            return True
        if run.is_fine(again):
            self._culprits.needs[test] = in_file
            return False
        again = run.lab.run([*everything, test]).get(test) if everything != in_file else None
        if again and same(again, record) and not self._is_fine_with_less(test, everything, alone):
            self._evidence.settled[test] = confirmed(record, again)
            return True
        return False

    def _is_fine_with_less(self, test: int, earlier: list[int], alone: Record) -> bool:
        if needs := least_needed(self._run, test, earlier, alone):
            self._culprits.needs[test] = needs
        return bool(needs)

    def _list(self, test: int, record: Record) -> None:
        self._evidence.settled[test] = record
        if self._runs_ahead and record.confirmation:
            self._run.apart.add(test)

    def _try_alone(self, test: int) -> None:
        if test in self._tried_alone or test in self._culprits.needs:
            return
        self._tried_alone.add(test)
        seen = []
        for _ in range(_TRIES_ALONE):
            seen += [record for _, record in self._run.lab.search([test])]
            if seen and dies(seen[-1]):
                record = self._strays.pop(test)
                self._list(test, flaky(record, [*seen, record.rerun(Outcome.PASS)]))
                return

    def _stop(self, stray: int) -> bool:
        self._say(f"{self._run.records[stray].nodeid} does not die alone. Looking for the tests that cause it.")
        for blame in self._culprits.of_death(stray, lambda test: test not in self._strays):
            if blame and self._evidence.isolate(blame):
                self._say(f"Isolating {count(len(blame[stray]), 'test')}.")
                return True
        self.give_up()
        return False

    def _wait_for_strays(self) -> bool:
        """The last rehearsal had none, which may be luck."""
        run, evidence = self._run, self._evidence
        for _ in range(_QUIET_REHEARSALS):
            run.rehearse()
            if any(dies(run.records[test]) for test in evidence.open_tests()):
                return True
        self._gone = True
        if not self._strays.keys() & evidence.blamed.keys():
            for test in list(self._strays):
                self._try_alone(test)
            self.give_up()
        return True

    def give_up(self) -> None:
        if not self._strays:
            return
        evidence, first_time = self._evidence, not self._given_up
        self._given_up = True
        # A crash that strikes anywhere may have struck a test twice by chance.
        for test, record in list(evidence.settled.items()) if first_time else ():
            if dies(record) and record.confirmation and not self._dies_again(test, record):
                self._strays[test] = record
        for test, record in self._strays.items():
            evidence.leave_unlisted(test, USE_RETRIES, record)

    def _dies_again(self, test: int, record: Record) -> bool:
        alone = self._run.lab.run([test]).get(test)
        return record.confirmation == "confirmed" and not self._run.is_fine(alone)
