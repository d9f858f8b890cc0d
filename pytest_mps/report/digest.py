"""What the Markdown and HTML reports say, apart from how they say it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pytest_mps.manifest.entries import CRASH_OUTCOMES
from pytest_mps.model.advice import next_step
from pytest_mps.model.causes import classify, common_line
from pytest_mps.model.environment import Environment
from pytest_mps.model.kinds import KINDS
from pytest_mps.model.records import NOT_RUN, Record
from pytest_mps.model.run_info import Command, Fault, Notes
from pytest_mps.report import statuses
from pytest_mps.report.history import History
from pytest_mps.report.lifted_skips import LiftedSkips
from pytest_mps.report.ranking import Ranking
from pytest_mps.report.wording import MOVED, PASSING, UNMATCHED

TOTALS = ("pass", "fail", "crash", "timeout", "skip")
CHANGES = {
    statuses.NEW: "New crashes and failures",
    statuses.CHANGED: "Going wrong in another way",
    statuses.FIXED: "Fixed",
    statuses.FLAKY: "Passed only on a retry",
}


class Group(NamedTuple):
    """The tests that share a cause."""

    # Text from a test's output, to be shown as text.
    title: str
    records: list[Record]

    @property
    def tests(self) -> int:
        """One test may have gone wrong in several environments."""
        return len({record.nodeid for record in self.records})

    @property
    def next_step(self) -> str:
        if self.title == self.records[0].unchecked:
            return "These tests show nothing about a Mac."
        first = self.records[0]
        if first.ending == NOT_RUN:
            return "The manifest lists these. To see whether they still crash, run without --mps-known=skip."
        advice = {next_step(message) for message in {record.message for record in self.records}}
        if len(advice) == 1 and classify(first.message).kind == first.kind and first.signal != "SIGKILL":
            return advice.pop()
        return KINDS.get("out-of-memory" if first.may_lack_memory else first.kind, KINDS["other"]).next_step


@dataclass
class Digest:
    """The totals, sites and notable tests of one or more runs."""

    sites: Ranking = field(default_factory=Ranking)
    totals: dict[Environment, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    records: list[Record] = field(default_factory=list)
    # By a record's environment and id.
    commands: dict[tuple[Environment, str], Command] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    fault_commands: dict[Fault, Command] = field(default_factory=dict)
    commits: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    skips: LiftedSkips = field(default_factory=LiftedSkips)
    # If the results are of several commits. All else is then about the last.
    history: History | None = None
    notes: Notes = field(default_factory=Notes)
    moves: dict[str, str] = field(default_factory=dict)
    exit_codes: set[int] = field(default_factory=set)
    # Whether a run has updated the manifest, and whether tests fail a run that has not.
    has_update: bool = False
    has_failures: bool = False
    # The audits, if there are runs too. The two are never added up.
    audit: "Digest | None" = None

    @property
    def parts(self) -> list["Digest"]:
        return [self, self.audit] if self.audit else [self]

    @cached_property
    def _passing_entries(self) -> frozenset[str]:
        return frozenset(self.notes.passing)

    def status(self, record: Record) -> str:
        return statuses.status_of(record, self.sites.audit, self._passing_entries)

    @cached_property
    def by_status(self) -> dict[str, list[Record]]:
        """The records under each status, once all have been added."""
        found: dict[str, list[Record]] = {status: [] for status in statuses.STATUSES}
        for record in self._where(bool):
            found[self.status(record)].append(record)
        return found

    def tests_with(self, status: str) -> int:
        """Return the number of tests with a status. One that has it in several environments counts once."""
        return len({record.nodeid for record in self.by_status[status]})

    def status_totals(self, environment: Environment) -> dict[str, int]:
        return {s: sum(r.environment == environment for r in records) for s, records in self.by_status.items()}

    @property
    def emulated(self) -> bool:
        return any(environment.emulated for environment in self.totals)

    @property
    def title(self) -> str:
        if self.sites.review and not self.totals:
            return "MPS lint"
        return ("MPS audit" if self.sites.audit else "MPS test report") + (" (emulated)" if self.emulated else "")

    @property
    def is_complete(self) -> bool:
        return not (self.faults or self.warnings)

    @property
    def changes_heading(self) -> str:
        return "The last commit against its manifest" if self.history else "What changed"

    @property
    def no_changes(self) -> str:
        """What to say if no test differs from the manifest."""
        if self.is_complete and self.records and not (self.notes.unmatched or self.notes.borrowed):
            return "Nothing: every outcome is as the manifest expects."
        return "No test that has an outcome differs from the manifest, but see the rest of this report."

    def add(self, record: Record, command: Command | None = None) -> None:
        record = record.as_counted
        self.totals[record.environment][record.outcome] += 1
        self.sites.add(record)
        self.skips.add(record)
        self.records.append(record)
        if command:
            self.commands[record.environment, record.nodeid] = command

    def environments(self) -> list[tuple[Environment, Counter[str]]]:
        return sorted(self.totals.items(), key=lambda pair: pair[0].sort_key())

    def _where(self, wanted: Callable[[Record], object]) -> list[Record]:
        return sorted(filter(wanted, self.records), key=lambda record: (record.nodeid, record.environment))

    def changes(self) -> dict[str, list[Record]]:
        """Return where the run differs from the manifest that it started with."""
        return {heading: self.by_status[status] for status, heading in CHANGES.items() if self.by_status[status]}

    def entry_lists(self) -> dict[str, Sequence[str]]:
        """Return the manifest's lines that need a look, under their headings."""
        moves = [f"{old} -> {new}" for old, new in self.moves.items()]
        lists = {PASSING: self.notes.passing, UNMATCHED: self.notes.unmatched, MOVED: moves}
        return {heading: lines for heading, lines in lists.items() if lines}

    def crashes(self) -> list[Group]:
        return _ranked(self._where(lambda r: r.outcome in CRASH_OUTCOMES), _crash_cause)

    def missing_operators(self) -> list[Group]:
        return _ranked(self._where(_lacks_operator), lambda record: record.op)

    def fallbacks(self) -> list[Group]:
        each = [
            r._replace(kind="cpu-fallback", op=op) for r in self._where(lambda r: r.fallbacks) for op in r.fallbacks
        ]
        return _ranked(each, lambda record: record.op)

    def unchecked(self) -> list[Group]:
        return _ranked(self._where(lambda r: r.unchecked), lambda record: record.unchecked)

    def fixed(self) -> list[Group]:
        return _ranked(self.by_status[statuses.FIXED], lambda record: f"was {record.expected}")

    def other_failures(self) -> list[Group]:
        failures = self._where(lambda r: r.outcome == "fail" and not r.marked_xfail and not _lacks_operator(r))
        return _ranked(failures, lambda record: record.kind or "other")


def _lacks_operator(record: Record) -> bool:
    return record.kind == "missing-op" and bool(record.op)


def _crash_cause(record: Record) -> str:
    """Return a title for a crash's group: its signal, and Metal's last line without paths and sizes."""
    if record.outcome == "timeout":
        return "timeout"
    words = [record.ending or record.signal or "crash", "" if record.kind == "other" else record.kind]
    if record.op:
        words.append(f"in {record.op}")
    elif record.kind not in ("", "other"):
        words.append(common_line(record.message))
    return " ".join(filter(None, words))


def _ranked(records: Iterable[Record], title: Callable[[Record], str]) -> list[Group]:
    groups: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        groups[title(record)].append(record)
    return sorted((Group(*pair) for pair in groups.items()), key=lambda group: (-group.tests, group.title))
