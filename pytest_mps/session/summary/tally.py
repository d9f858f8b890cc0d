"""What the records of a run add up to. It keeps only those worth a second look."""

from collections import Counter
from collections.abc import Sequence

from pytest_mps.manifest.entries import Entry
from pytest_mps.manifest.matching import Expectations, file_id, lies_under
from pytest_mps.model.environment import Environment
from pytest_mps.model.records import Record
from pytest_mps.report.lifted_skips import LiftedSkips
from pytest_mps.report.ranking import Ranking


class Tally:
    """Counts the records of a run for its summary."""

    def __init__(self, expectations: Expectations, audit: bool) -> None:
        self.sites = Ranking(audit)
        self.skips = LiftedSkips()
        self._expectations = expectations
        self.tests = 0
        self.files: dict[str, None] = {}
        self.skipped_files: dict[str, str] = {}
        self.environments: dict[Environment, None] = {}
        self.unexpected: list[Record] = []
        self.stale: list[Record] = []
        self.retried: list[Record] = []
        self.known: Counter[str] = Counter()
        self.flaky_entries = 0
        self.fallbacks: Counter[str] = Counter()
        self.uncompared: Counter[str] = Counter()
        self.unchecked: Counter[str] = Counter()
        # Entries are looked up at the end: xdist's controller learns only then which have moved.
        self._nodeids: list[str] = []
        self._listed: list[Record] = []

    def add(self, record: Record) -> None:
        self.tests += 1
        self.sites.add(record)
        self.skips.add(record)
        self.files[file_id(record.nodeid)] = None
        self.environments[record.environment] = None
        self._nodeids.append(record.nodeid)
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
        if record.verdict != "skipped":
            self._listed.append(record)

    def passing_entries(self, roots: Sequence[str]) -> list[Entry]:
        """Return the entries that cover several tests, all of which have passed."""
        all_passed: dict[Entry, bool] = {}
        for record in self._listed:
            entry, covers_several, *_ = self._expectations.of(record.nodeid, record.environment, record.dtype)
            if entry and covers_several and not entry.allows("pass"):
                all_passed[entry] = all_passed.get(entry, True) and record.outcome == "pass"
        return [entry for entry, passed in all_passed.items() if passed and lies_under(entry, roots)]

    def unmatched_entries(self, roots: Sequence[str], unread: Sequence[str]) -> list[Entry]:
        views = [self._expectations.view(environment) for environment in self.environments]
        index = self._expectations.index
        matched = {id(entry) for nodeid in self._nodeids for entry in (*index.exact(nodeid), *index.covering(nodeid))}
        return [
            entry
            for entry in self._expectations.manifest.entries
            if id(entry) not in matched
            and any(view.applies(entry, None) for view in views)
            and lies_under(entry, roots)
            and not lies_under(entry, unread)
        ]
