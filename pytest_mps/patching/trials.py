"""Runs tests with some fixes in place, and tells which of them do worse than in the audit."""

from collections.abc import Callable, Collection, Mapping, Sequence

from pytest_mps.model.records import Record
from pytest_mps.report.wording import what_happened

# Given the changed files and some tests by number, and whether to run them on the CPU. A test may get no record.
RunTests = Callable[[Mapping[str, bytes], Sequence[int], bool], Mapping[int, Record]]


class Trials:
    """The tests of an audit, to be run again."""

    def __init__(self, records: Mapping[int, Record], run: RunTests) -> None:
        self._run = run
        self.audited = {test: record for test, record in records.items() if record.outcome != "skip"}
        # These pass only in a run of all tests.
        self._need_others: set[int] = set()
        # These do not pass again even there, so they prove nothing.
        self._unsteady: set[int] = set()

    def run(self, changed: Mapping[str, bytes], tests: Collection[int], on_cpu: bool) -> Mapping[int, Record]:
        chosen = self.audited if self._need_others.intersection(tests) else tests
        return self._run(changed, sorted(chosen), on_cpu) if chosen else {}

    def is_witness(self, test: int) -> bool:
        """Return whether a test passes without fixes, as far as is known."""
        return self.audited[test].outcome == "pass" and test not in self._unsteady

    def worse(self, records: Mapping[int, Record], tests: Collection[int], on_cpu: bool) -> dict[int, str]:
        """Return the witnesses that do worse in some records, and how."""
        witnesses = filter(self.is_witness, tests)
        return {test: how for test in witnesses if (how := _how_worse(self.audited[test], records.get(test), on_cpu))}

    def worse_with(self, changed: Mapping[str, bytes], tests: Collection[int], on_cpu: bool) -> dict[int, str]:
        return self.worse(self.run(changed, tests, on_cpu), tests, on_cpu)

    def sort_out_unsteady(self, changed: Mapping[str, bytes], tests: Collection[int], on_cpu: bool) -> bool:
        """Note the tests that do worse even with only trusted changes. Return whether there are any."""
        records = self.run(changed, tests, on_cpu)
        unsteady = self.worse(records, tests, on_cpu)
        # A test for MPS alone skips on the CPU, whatever runs before it.
        failing = {test for test in unsteady if test not in records or records[test].outcome != "skip"}
        self._need_others |= failing
        self._unsteady.update(unsteady.keys() - failing, self.worse_with(changed, failing, on_cpu))
        self._need_others -= self._unsteady
        return bool(unsteady)


def _how_worse(before: Record, after: Record | None, on_cpu: bool) -> str:
    if after is None or after.outcome != "pass":
        outcome = what_happened(after) if after else "no result"
        return f"With its fix, {before.nodeid} ends in {outcome}{' on the CPU' if on_cpu else ''}."
    is_stopped_by_another = any(site.breaks_library for site in after.sites)
    if after.unchecked and not (before.unchecked or is_stopped_by_another or on_cpu):
        return f"With its fix, {before.nodeid} needs {after.unchecked}."
    return ""
