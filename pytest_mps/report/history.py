"""What was fixed and what broke between the runs of several commits."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from itertools import pairwise
from typing import NamedTuple

from pytest_mps.manifest import moves
from pytest_mps.manifest.entries import AUTO, Entry, Manifest
from pytest_mps.manifest.matching import file_id
from pytest_mps.model.environment import Environment, nearest
from pytest_mps.model.finding import joined
from pytest_mps.model.records import Record
from pytest_mps.report.results import Results
from pytest_mps.report.wording import what_happened

FIXED, BROKE, NEW, CHANGED = "Fixed", "Broke", "New, and going wrong", "Going wrong in another way"


class Row(NamedTuple):
    """The counts of one commit in one environment."""

    commit: str
    day: str
    environment: str
    totals: Counter[str]
    is_complete: bool


class Step(NamedTuple):
    """The differences between one commit and the next, as lines under headings."""

    before: str
    after: str
    changes: dict[str, list[str]]


class History(NamedTuple):
    """Rows from the oldest commit on, and steps from the newest back."""

    rows: list[Row]
    steps: list[Step]


def by_commit(results: Sequence[Results]) -> list[list[Results]]:
    """Group results by commit, the oldest first. Files that do not say when they were made keep their order."""
    groups = defaultdict(list)
    for result in results:
        if result.commit:
            groups[result.commit].append(result)
    ordered = list(groups.values())
    if all(group[0].started for group in ordered):
        ordered.sort(key=lambda group: group[0].started)
    if all(group[0].commit_time for group in ordered):
        ordered.sort(key=lambda group: group[0].commit_time)
    # A run that was killed as it started names no commit, and must still show as incomplete.
    return [*ordered[:-1], [*(ordered[-1] if ordered else ()), *(result for result in results if not result.commit)]]


class Commit:
    """What the runs of one commit have shown."""

    def __init__(self, results: Sequence[Results], is_complete: bool) -> None:
        self.name = results[0].commit[:12]
        self._seconds = results[0].commit_time or results[0].started
        self.is_complete = is_complete
        self.records: dict[Environment, dict[str, Record]] = defaultdict(dict)
        for record in (record.as_counted for result in results if not result.audit for record in result.records):
            known = self.records[record.environment].get(record.nodeid)
            # Of two runs of a test, one that went wrong counts.
            self.records[record.environment][record.nodeid] = known if known and known.goes_wrong else record
        self.faults = {fault.nodeid: fault for result in results for fault in result.faults}
        reviews = [result.review for result in results if result.review]
        found = (f for f in joined(f for review in reviews for f in review.findings) if f.breaks_library)
        self.findings = {(f.path, f.function, f.kind): f for f in found} if reviews else None

    def rows(self) -> Iterator[Row]:
        day = f"{datetime.fromtimestamp(self._seconds, timezone.utc):%Y-%m-%d}" if 0 < self._seconds < 1e11 else ""
        for environment in sorted(self.records, key=Environment.sort_key):
            totals = Counter(str(record.outcome) for record in self.records[environment].values())
            yield Row(self.name, day, str(environment), totals, self.is_complete)
        if self.findings is not None:
            yield Row(self.name, day, "audit, lines to fix", Counter(fail=len(self.findings)), self.is_complete)


def history_of(commits: Sequence[Commit]) -> History:
    steps = [Step(before.name, after.name, _changes(before, after)) for before, after in pairwise(commits)]
    return History([row for commit in commits for row in commit.rows()], steps[::-1])


def _changes(before: Commit, after: Commit) -> dict[str, list[str]]:
    changes: dict[str, list[str]] = {FIXED: [], BROKE: [], NEW: [], CHANGED: []}
    for heading, line in (
        *_changed_tests(before, after),
        *_changed_faults(before, after),
        *_changed_findings(before, after),
    ):
        changes[heading].append(line)
    return {heading: sorted(lines) for heading, lines in changes.items() if lines}


def _changed_tests(before: Commit, after: Commit) -> Iterator[tuple[str, str]]:
    """Yield each test whose outcome has changed. One that was skipped or is gone has not been fixed."""
    for environment, records in after.records.items():
        # After an upgrade of torch, the older environment is the one to compare with.
        if (earlier := nearest(environment, before.records)) is None:
            continue
        where = f" on {environment}" if len(after.records) > 1 else ""
        olds = _under_new_ids(before.records[earlier], records) if after.is_complete else before.records[earlier]
        for nodeid, record in records.items():
            old = olds.get(nodeid)
            if old and old.goes_wrong and record.outcome == "pass":
                yield FIXED, f"{nodeid}{where}: was {what_happened(old)}"
            elif record.goes_wrong and not (old and old.goes_wrong):
                yield BROKE if old and old.outcome == "pass" else NEW, f"{nodeid}{where}: {what_happened(record)}"
            elif old and record.goes_wrong and record.outcome != old.outcome:
                yield CHANGED, f"{nodeid}{where}: {what_happened(record)}, was {what_happened(old)}"


def _under_new_ids(olds: Mapping[str, Record], news: Collection[str]) -> dict[str, Record]:
    """Return records by the ids that their tests have after any move."""
    listed = Manifest(tuple(Entry(nodeid, ("pass",), note=AUTO) for nodeid in olds))
    moved = moves.find(listed, moves.Collected(os.devnull, news, set(map(file_id, news)), ["."]))
    return {moved.get(nodeid, nodeid): record for nodeid, record in olds.items()}


def _changed_faults(before: Commit, after: Commit) -> Iterator[tuple[str, str]]:
    gone = before.faults.keys() - after.faults.keys() if after.is_complete else set()
    yield from ((FIXED, f"{nodeid}: was {before.faults[nodeid].headline}") for nodeid in gone)
    yield from ((BROKE, f"{nodeid}: {f.headline}") for nodeid, f in after.faults.items() if nodeid not in before.faults)


def _changed_findings(before: Commit, after: Commit) -> Iterator[tuple[str, str]]:
    if before.findings is not None and after.findings is not None:
        gone = before.findings.keys() - after.findings.keys() if after.is_complete else set()
        yield from ((FIXED, f"was {before.findings[key].headline}") for key in gone)
        yield from ((BROKE, after.findings[key].headline) for key in after.findings.keys() - before.findings.keys())
