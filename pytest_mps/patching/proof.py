"""Tries fixes in rounds, and keeps those that the lint and the tests bear out."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from pytest_mps.model.finding import Finding
from pytest_mps.model.records import Record
from pytest_mps.patching.draft import Draft, Library, touches
from pytest_mps.patching.site import Fix
from pytest_mps.patching.trials import RunTests, Trials
from pytest_mps.report.wording import count

Lint = Callable[[Mapping[str, bytes]], Iterable[Finding]]
# One line can break for several causes of one kind, and each needs a fix of its own.
Cause = tuple[object, ...]
# Each finding with the tests that meet it.
Met = dict[Cause, tuple[Finding, set[int]]]
_MOST_ROUNDS = 10
# Of the tests that a round breaks, so many are used to find the fix at fault.
_WITNESSES = 5


def _cause(finding: Finding) -> Cause:
    return finding.kind, finding.op, *finding.lines


@dataclass(eq=False)
class Case:
    """One cause of a finding on its way to a fix."""

    finding: Finding
    # The fixes that have not failed yet. The first is being tried, or is kept.
    fixes: list[Fix]
    # The tests that meet the finding. With none, it is the lint's.
    tests: set[int] = field(default_factory=set)
    # Those of them that pass without it.
    proved_by: set[int] = field(default_factory=set)
    is_applied: bool = False
    # Another fix has cleared it.
    is_gone: bool = False
    why_not: str = "There is no mechanical fix for it."
    # It was found only with earlier fixes in place, on a line of these.
    is_uncovered: bool = False
    caused_by: list["Case"] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return not (self.is_applied or self.is_gone)


class Proof:
    """Each round applies the best untried fix of every open case, and runs the tests that meet them.

    A fix fails if its finding stays, if a test gets worse, or if it causes a finding that cannot be fixed in turn.
    When all is settled, every test runs on the CPU.
    """

    def __init__(
        self, library: Library, records: Mapping[int, Record], run: RunTests, lint: Lint, say: Callable[[str], None]
    ) -> None:
        self._library, self._lint, self._say = library, lint, say
        self._trials = Trials(records, run)
        self.cases: dict[Cause, Case] = {}
        self._rounds = 0
        self._linted: set[Cause] | None = None

    def prove(self, findings: Iterable[Finding]) -> list[Case]:
        met = self._met_in(self._trials.audited, Draft(self._library, ()))
        for finding in findings:
            of_run = [(one, tests) for one, tests in met.values() if one.identity == finding.identity]
            for one, tests in of_run or [(finding, set[int]())]:
                self.cases[_cause(one)] = Case(one, self._library.fixes_for(one), tests)
        self._settle()
        for case in self.cases.values():
            case.proved_by = set(filter(self._trials.is_witness, case.tests))
        # What one fix has uncovered and another has cleared needs no mention.
        return [case for case in self.cases.values() if not (case.is_uncovered and case.is_gone)]

    def _settle(self) -> None:
        """Try fixes until those that are kept cause no lasting finding, and pass on the CPU."""
        while True:
            while self._rounds < _MOST_ROUNDS and self._round():
                pass
            if not (self._withdraw_culprits() or self._withdraw_on_cpu()):
                break
        for case in self.cases.values():
            if case.is_open and case.fixes:
                case.why_not = f"It was not settled within {_MOST_ROUNDS} rounds."

    def _applied(self) -> list[Case]:
        return [case for case in self.cases.values() if case.is_applied]

    def _draft(self, cases: Iterable[Case] | None = None) -> Draft:
        return Draft(self._library, (case.fixes[0] for case in (self._applied() if cases is None else cases)))

    def _round(self) -> bool:
        """Try the next fixes. Return False if there are none."""
        settled, trying, waiting = self._applied(), list[Case](), list[Case]()
        for case in (case for case in self.cases.values() if case.is_open):
            while case.fixes and not self._draft(settled).takes(case.fixes[0]):
                self._reject(case, "Its fix overlaps another.")
            (trying if case.fixes and self._draft([*settled, *trying]).takes(case.fixes[0]) else waiting).append(case)
        if not trying:
            return False
        self._rounds += 1
        draft = self._draft([*settled, *trying])
        tests = self._tests_for(*trying)
        self._say(f"Round {self._rounds}: trying {count(len(trying), 'fix', 'fixes')} on {count(len(tests), 'test')}.")
        records = self._trials.run(draft.contents(), tests, on_cpu=False)
        found = {**self._found_by_lint(draft, trying), **self._met_in(records, draft)}
        failed = {case: "Its fix does not clear it." for case in trying if _cause(case.finding) in found}
        # What a fix that has failed anyway does to a test says nothing about the others.
        worse = self._trials.worse(records, tests - self._tests_for(*failed), on_cpu=False)
        failed |= self._at_fault(settled, [case for case in trying if case not in failed], worse, on_cpu=False)
        # This round proves nothing by these tests, so their fixes are tried again.
        spoiled = self._tests_for(*failed).union(filter(self._trials.is_witness, worse))
        for case in trying:
            if case in failed:
                self._reject(case, failed[case])
            else:
                case.is_applied = not spoiled.intersection(self._tests_for(case))
        for case in waiting:
            if case.tests and case.tests <= records.keys() - spoiled and _cause(case.finding) not in found:
                case.is_gone = True
        self._open_new_cases(found, spoiled, failed)
        return True

    def _tests_for(self, *cases: Case) -> set[int]:
        """Return the tests that some fixes must pass. A picker decides where all of them run."""
        has_picker = any(case.finding.kind == "device-picker" for case in cases)
        return set(self._trials.audited) if has_picker else {test for case in cases for test in case.tests}

    def _met_in(self, records: Mapping[int, Record], draft: Draft) -> Met:
        met: Met = {}
        mapped: dict[Finding, Finding] = {}
        for test, record in records.items():
            for site in (site for site in record.sites if site.breaks_library):
                finding = mapped[site] = mapped.get(site) or draft.in_original(site)
                met.setdefault(_cause(finding), (finding, set()))[1].add(test)
        return met

    def _found_by_lint(self, draft: Draft, trying: Sequence[Case]) -> Met:
        """Return what the lint finds of the cases that no test meets, and what it did not find before."""
        if all(case.tests for case in trying):
            return {}
        if self._linted is None:
            self._linted = {_cause(finding) for finding in self._lint({})}
        findings = {_cause(f): f for f in map(draft.in_original, self._lint(draft.contents())) if f.breaks_library}
        of_lint = {cause for cause, case in self.cases.items() if not case.tests}
        return {key: (f, set()) for key, f in findings.items() if key in of_lint or key not in self._linted}

    def _open_new_cases(self, found: Met, spoiled: set[int], failed: Collection[Case]) -> None:
        for cause, (finding, tests) in found.items():
            if (known := self.cases.get(cause)) is not None:
                known.tests |= tests
                known.is_gone = False
            elif (tests - spoiled) if tests else not failed:
                culprits = [case for case in self._applied() if touches(case.fixes[0], finding)]
                # Code that has stopped working is the fault of whichever fixes its tests meet.
                if finding.kind == "device-error" and not culprits:
                    culprits = [case for case in self._applied() if case.tests & tests]
                fixes = self._library.fixes_for(finding)
                self.cases[cause] = Case(finding, fixes, tests, is_uncovered=True, caused_by=culprits)

    def _withdraw_culprits(self) -> bool:
        """Take back the fixes that have caused a finding which stays. Return whether there are any."""
        lasting = [case for case in self.cases.values() if case.is_open and case.caused_by]
        for case in lasting:
            del self.cases[_cause(case.finding)]
            for culprit in (other for other in case.caused_by if other.is_applied):
                self._withdraw(culprit, f"Its fix causes {case.finding.headline}.")
        return bool(lasting)

    def _reject(self, case: Case, why: str) -> None:
        case.is_applied, case.why_not = False, why
        del case.fixes[0]

    def _withdraw(self, case: Case, why: str) -> None:
        """Reject a fix that was kept. Those that were proved with it in place must be proved again."""
        self._reject(case, why)
        for cause, other in list(self.cases.items()):
            if case in other.caused_by:
                del self.cases[cause]
            elif other.tests & case.tests:
                other.is_applied = other.is_gone = False

    def _at_fault(
        self, settled: Sequence[Case], suspects: Sequence[Case], worse: Mapping[int, str], on_cpu: bool
    ) -> dict[Case, str]:
        """Find the suspects that make tests worse, by halving."""

        def worse_with(cases: Sequence[Case], tests: Iterable[int]) -> dict[int, str]:
            return self._trials.worse_with(self._draft([*settled, *cases]).contents(), list(tests), on_cpu)

        def search(cases: Sequence[Case], worse: Mapping[int, str]) -> dict[Case, str]:
            meeting = [case for case in cases if self._tests_for(case).intersection(worse)]
            cases = cases if on_cpu or not meeting else meeting
            found: dict[Case, str] = {}
            for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]) if len(cases) > 1 else ():
                found |= search(half, still) if (still := worse_with(half, islice(worse, _WITNESSES))) else {}
            return found or {cases[-1]: next(iter(worse.values()))}

        if not (worse and suspects):
            return {}
        self._say(f"{count(len(worse), 'test')} did worse. Looking for the fix at fault.")
        if self._trials.sort_out_unsteady(self._draft(settled).contents(), worse, on_cpu):
            worse = worse_with(suspects, filter(self._trials.is_witness, worse))
        return search(suspects, worse) if worse else {}

    def _withdraw_on_cpu(self) -> bool:
        """Run all tests on the CPU, and take back the fixes that break one. Return whether there are any."""
        applied, tests = self._applied(), self._trials.audited
        if not (applied and tests):
            return False
        self._say(f"Running {count(len(tests), 'test')} on the CPU, with {count(len(applied), 'fix', 'fixes')}.")
        worse = self._trials.worse_with(self._draft().contents(), tests, on_cpu=True)
        at_fault = self._at_fault([], applied, worse, on_cpu=True)
        for case, why in at_fault.items():
            if case.is_applied:
                self._withdraw(case, why)
        return bool(at_fault)
