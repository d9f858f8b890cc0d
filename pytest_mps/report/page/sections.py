"""The lists of the page, in their order: what fails the run, what is known, and then everything."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pytest_mps.model.finding import BASELINE_NAME
from pytest_mps.model.plaintext import readable
from pytest_mps.model.review import by_status
from pytest_mps.model.run_info import Command, Fault
from pytest_mps.report import history, statuses
from pytest_mps.report.digest import CHANGES, Digest, Group
from pytest_mps.report.page import blocks
from pytest_mps.report.page.blocks import Row
from pytest_mps.report.page.findings import finding_rows
from pytest_mps.report.rerun import rerun_of_fault
from pytest_mps.report.wording import MOVED, PASSING, UNCHECKED, UNMATCHED, count

Section = dict[str, Any]

_NOTES = {
    statuses.NEW: "Fix them, or list them with --mps-update.",
    statuses.CHANGED: "The manifest expects something else of these. --mps-update records what they do now.",
    statuses.FIXED: "The manifest lists these, and they pass. Run --mps-update, or apply the job's manifest.patch.",
    statuses.FAILED: "In an audit a test has the outcome that it has on the CPU, so these are not about a Mac.",
}
_ENTRIES = {
    PASSING: ("Fixed classes, functions and files", "Every test under these entries passes. Delete them."),
    UNMATCHED: ("Entries that matched no test", "'pytest-mps prune' drops those of deleted tests."),
    MOVED: (MOVED, "--mps-update rewrites them."),
}
_SUPPORT_COLUMNS = ("On a Mac", "Function or class", "Why")
_STEPS = {history.FIXED: statuses.FIXED, history.BROKE: statuses.NEW, history.NEW: statuses.NEW}


def causes_of(digest: Digest) -> list[Group]:
    """Return the causes of a run's failures and crashes, and what its fixed tests were, the commonest first."""
    groups = [*digest.crashes(), *digest.missing_operators(), *digest.other_failures(), *digest.fixed()]
    return [] if digest.sites.audit else sorted(groups, key=lambda group: -group.tests)


def sections_of(digest: Digest, causes: Sequence[Group]) -> list[Section]:
    """Return the sections. One has its `rows`, or else shows the `tests` that match a filter."""
    sections, later = list[Section](), list[Section]()
    for part in digest.parts:
        size = 10 if part.sites.audit else 5
        prefix = "Audit: " if part is digest.audit else ""
        urgent, rest = list(_changes(part)), list[Section]()
        for heading, rows in finding_rows(part).items():
            (urgent if part.sites.fails_the_run(heading) else rest).append(_section(heading, rows, size=size))
        rest = [*_charts(part, causes if part is digest else ()), *rest, *_records(part)]
        for found, ordered in ((urgent, sections), (rest, later)):
            ordered += [{**section, "heading": prefix + section["heading"]} for section in found]
    sections += [*later, *_steps(digest), _section("Tests", [], size=25, tests={})]
    return [{"key": "-".join(re.findall(r"\w+", section["heading"].lower())), **section} for section in sections]


def _section(heading: str, rows: Iterable[Row], note: str = "", size: int = 5, **more: Any) -> Section:
    """Return a section, of which the overview shows `size` rows."""
    return {"heading": readable(heading), "rows": list(rows), "note": note, "size": size, **more}


def _changes(digest: Digest) -> Iterator[Section]:
    faults = (_fault(fault, digest.fault_commands.get(fault)) for fault in digest.faults)
    yield _section("Faults outside tests", faults, "These fail the run, and --mps-update does not list them.")
    headings = {statuses.FAILED: "Tests that fail on the CPU too"} if digest.sites.audit else CHANGES
    for status, heading in headings.items():
        note = "" if digest.has_update and not digest.has_failures else _NOTES.get(status, "")
        yield _section(heading, [], note, tests={"status": status})
    for title, lines in digest.entry_lists().items():
        status = statuses.FIXED if title == PASSING else ""
        yield _section(_ENTRIES[title][0], (blocks.row(line, status=status) for line in lines), _ENTRIES[title][1])
    if review := digest.sites.review:
        fixed = (blocks.row(line, status=statuses.FIXED) for line in review.fixed)
        yield _section("Fixed findings", fixed, f"{BASELINE_NAME} listed these. An update drops them.")


def _fault(fault: Fault, command: Command | None) -> Row:
    text = fault.text.replace(f'File "{command.rootdir}/', 'File "') if command else fault.text
    again = [blocks.command(typed)] if (typed := rerun_of_fault(fault, command)) else []
    return blocks.row(fault.nodeid, blocks.output([text]), *again, status=statuses.NEW)


def _charts(digest: Digest, causes: Sequence[Group]) -> Iterator[Section]:
    yield _section("Causes", (_bar(group, digest, causes[0].tests) for group in causes), size=12)
    for heading, groups in (
        ("Operators that fall back to the CPU", digest.fallbacks()),
        (UNCHECKED, digest.unchecked()),
    ):
        rows = (blocks.row(g.title, blocks.link(count(g.tests, "test"), q=readable(g.title))) for g in groups)
        yield _section(heading, rows, groups[0].next_step if groups else "")


def _bar(group: Group, digest: Digest, most: int) -> Row:
    """Return a cause's bar. A test that has it in several environments counts once, with its worst status."""
    worst_last = sorted(((digest.status(r), r.nodeid) for r in group.records), key=lambda p: -statuses.rank_of(p[0]))
    totals = Counter({nodeid: status for status, nodeid in worst_last}.values())
    parts = [(status, totals[status]) for status in statuses.STATUSES if totals[status]]
    return blocks.row(
        group.title,
        ("bar", "", [(status, tests / most) for status, tests in parts]),
        link={"cause": readable(group.title)},
        badges=[(status, f"{tests:,} {status}") for status, tests in parts],
    )


def _records(digest: Digest) -> Iterator[Section]:
    files = (blocks.row(line, status=statuses.SKIPPED) for line in digest.notes.skipped_files)
    yield _section("Files skipped as a whole", files, "pytest counts each as one skipped test.")
    for heading, skips in digest.skips.sections().items():
        yield _section(heading, (blocks.row(skip, *map(blocks.line, causes)) for skip, *causes in skips))
    support = by_status(digest.sites.review.support) if digest.sites.review else []
    rows = (blocks.row(f"{one.path}::{one.name}", blocks.text(one.why), status=one.status) for one in support)
    yield _section("Functions and classes", rows, digest.sites.support_totals(), size=10, columns=_SUPPORT_COLUMNS)


def _steps(digest: Digest) -> Iterator[Section]:
    for step in digest.history.steps if digest.history else ():
        rows = [
            blocks.row(line, badges=[(_STEPS.get(heading, statuses.CHANGED), heading.lower())])
            for heading, lines in step.changes.items()
            for line in lines
        ]
        yield _section(f"From {step.before} to {step.after}", rows or [blocks.row("Nothing was fixed or broke.")])
