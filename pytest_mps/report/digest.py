"""What the Markdown and HTML reports say, apart from how they say it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_mps.manifest.entries import CRASH_OUTCOMES
from pytest_mps.model.advice import next_step
from pytest_mps.model.causes import classify, telling_line
from pytest_mps.model.environment import Environment
from pytest_mps.model.kinds import KINDS
from pytest_mps.model.records import NOT_RUN, Record
from pytest_mps.model.run_info import Fault
from pytest_mps.report.history import History
from pytest_mps.report.lifted_skips import LiftedSkips
from pytest_mps.report.ranking import Ranking

TOTALS = ("pass", "fail", "crash", "timeout", "skip")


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
    # Every record but the plain passes and skips, which are only counted.
    records: list[Record] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    commits: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    skips: LiftedSkips = field(default_factory=LiftedSkips)
    # If the results are of several commits. All else is then about the last.
    history: History | None = None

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
        if self.is_complete:
            return "Nothing: every outcome is as the manifest expects."
        return "No test that has an outcome differs from the manifest, but see the problems above."

    def add(self, record: Record) -> None:
        record = record.as_counted
        self.totals[record.environment][record.outcome] += 1
        self.sites.add(record)
        self.skips.add(record)
        if record.verdict not in ("passed", "skipped") or record.retried or record.fallbacks or record.unchecked:
            self.records.append(record)

    def environments(self) -> list[tuple[Environment, Counter[str]]]:
        return sorted(self.totals.items(), key=lambda pair: pair[0].sort_key())

    def _where(self, wanted: Callable[[Record], object]) -> list[Record]:
        return sorted(filter(wanted, self.records), key=lambda record: (record.nodeid, record.environment))

    def all(self) -> list[Record]:
        return self._where(bool)

    def changes(self) -> dict[str, list[Record]]:
        """Return where the run differs from the manifest that it started with."""
        found = {
            "New crashes and failures": self._where(lambda r: r.verdict == "failed" and not r.stale),
            "Fixed": self._where(lambda r: r.stale and r.outcome == "pass"),
            "Going wrong in another way": self._where(lambda r: r.stale and r.outcome != "pass"),
            "Passed only on a retry": self._where(lambda r: r.retried and r.outcome == "pass"),
        }
        return {title: records for title, records in found.items() if records}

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
        words.append(telling_line(record.message))
    return " ".join(filter(None, words))


def _ranked(records: Iterable[Record], title: Callable[[Record], str]) -> list[Group]:
    groups: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        groups[title(record)].append(record)
    return sorted((Group(*pair) for pair in groups.items()), key=lambda group: (-group.tests, group.title))
