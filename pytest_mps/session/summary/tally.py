"""What the records of a run add up to. It keeps only those worth a second look."""

from collections import Counter
from collections.abc import Sequence

from pytest_mps.manifest.entries import Entry
from pytest_mps.manifest.matching import Expectations, file_id, lies_under
from pytest_mps.model.environment import Environment
from pytest_mps.model.records import Record
from pytest_mps.report.ranking import Ranking


class Tally:
    """Counts the records of a run for its summary."""

    def __init__(self, expectations: Expectations, audit: bool) -> None:
        self.sites = Ranking(audit)
        self._expectations = expectations
        self.tests = 0
        self.files: dict[str, None] = {}
        self.environments: dict[Environment, None] = {}
        self.unexpected: list[Record] = []
        self.stale: list[Record] = []
        self.retried: list[Record] = []
        self.known: Counter[str] = Counter()
        self.flaky_entries = 0
        self.fallbacks: Counter[str] = Counter()
        self.uncompared: Counter[str] = Counter()
        self.unchecked: Counter[str] = Counter()
        self._matched: set[int] = set()
        # For each entry that covers several tests, whether every test under it has passed.
        self._all_passed: dict[Entry, bool] = {}

    def add(self, record: Record) -> None:
        self.tests += 1
        self.sites.add(record)
        self.files[file_id(record.nodeid)] = None
        self.environments[record.environment] = None
        index = self._expectations.index
        self._matched.update(map(id, (*index.exact(record.nodeid), *index.covering(record.nodeid))))
        if record.fallbacks or record.uncompared:
            self.fallbacks.update(record.fallbacks)
            self.uncompared.update(record.uncompared)
        if record.unchecked:
            self.unchecked[record.unchecked] += 1
        if record.stale:
            self.stale.append(record)
        elif record.verdict == "failed":
            self.unexpected.append(record)
        if record.retried and record.verdict != "failed":
            self.retried.append(record)
        if record.expected == "pass":
            return
        self.flaky_entries += "|" in record.expected
        if record.verdict == "xfailed" and not record.marked_xfail:
            self.known[f"{record.as_counted.outcome}{' (not run)' if record.outcome == 'skip' else ''}"] += 1
        entry, covers_several, *_ = self._expectations.of(record.nodeid, record.environment, record.dtype)
        if entry and covers_several and not entry.allows("pass") and record.verdict != "skipped":
            self._all_passed[entry] = self._all_passed.get(entry, True) and record.outcome == "pass"

    def stale_group_entries(self, roots: Sequence[str]) -> list[Entry]:
        return [entry for entry, passed in self._all_passed.items() if passed and lies_under(entry, roots)]

    def unmatched_entries(self, roots: Sequence[str], unread: Sequence[str]) -> list[Entry]:
        views = [self._expectations.view(environment) for environment in self.environments]
        return [
            entry
            for entry in self._expectations.manifest.entries
            if id(entry) not in self._matched
            and any(view.applies(entry, None) for view in views)
            and lies_under(entry, roots)
            and not lies_under(entry, unread)
        ]
