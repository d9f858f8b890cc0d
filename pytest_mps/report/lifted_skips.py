"""What came of the skips and xfails that `--mps-unskip` has lifted."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from pytest_mps.model.records import Record
from pytest_mps.report.wording import count, what_happened

STALE, NEEDED, UNDECIDED = "Stale skips and xfails", "Skips and xfails still needed", "Skips and xfails not checked"
_MOST_CAUSES, _MOST_TESTS = 3, 20


class LiftedSkips:
    """Sorts each skip by its tests: stale if all pass, needed if any goes wrong, and otherwise not checked."""

    def __init__(self) -> None:
        self._records: dict[str, list[Record]] = defaultdict(list)

    def add(self, record: Record) -> None:
        for skip in record.unskipped:
            self._records[skip].append(record)

    def sections(self) -> dict[str, list[list[str]]]:
        """Return the skips under their headings, each as its line and reason, and then what its tests did."""
        found: dict[str, list[list[str]]] = {STALE: [], NEEDED: [], UNDECIDED: []}
        for skip, records in self._records.items():
            passed = sum(record.outcome == "pass" for record in records)
            wrong = [record for record in records if record.outcome not in ("pass", "skip") and not record.marked_xfail]
            heading = NEEDED if wrong else STALE if passed == len(records) else UNDECIDED
            tests = f"{passed:,} of {count(len(records), 'test')} passed" + (
                ", the rest skipped" * (heading == UNDECIDED)
            )
            passing = [] if heading == STALE else [record.nodeid for record in records if record.outcome == "pass"]
            found[heading].append([f"{skip}  ({tests})", *_causes(wrong), *_stale_for(passing)])
        return {heading: rows for heading, rows in found.items() if rows}

    def lines(self) -> Iterator[str]:
        for heading, rows in self.sections().items():
            yield f"{heading} ({len(rows):,}):"
            for skip, *causes in rows:
                yield f"  {skip}"
                yield from (f"      {cause}" for cause in causes)


def _causes(records: list[Record]) -> Iterator[str]:
    causes = Counter(what_happened(record) + (f" at {record.site.place}" if record.site else "") for record in records)
    yield from (f"{cause}, {count(tests, 'test')}" for cause, tests in causes.most_common(_MOST_CAUSES))
    if len(causes) > _MOST_CAUSES:
        yield f"and {count(len(causes) - _MOST_CAUSES, 'other cause')}"


def _stale_for(nodeids: list[str]) -> Iterator[str]:
    yield from (f"stale for {nodeid}" for nodeid in nodeids[:_MOST_TESTS])
    if len(nodeids) > _MOST_TESTS:
        yield f"and for {len(nodeids) - _MOST_TESTS:,} more, which pass in the result file"
