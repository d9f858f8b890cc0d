"""The report as the body of a GitHub issue."""

import re
from collections.abc import Iterator, Sequence

from pytest_mps.model.finding import Remedy
from pytest_mps.model.plaintext import inert
from pytest_mps.model.records import Record
from pytest_mps.model.review import by_status
from pytest_mps.report.digest import TOTALS, Digest, Group
from pytest_mps.report.history import Row
from pytest_mps.report.statuses import FIXED, KNOWN, NEW
from pytest_mps.report.verdict import verdict_of
from pytest_mps.report.wording import EMULATED, UNCHECKED, count, what_changed

# GitHub takes 65,536 characters in an issue or pull request, and 1 MiB in a step summary.
MAX_BYTES = 60_000
_CODE_CHARS = 300


def code(text: str) -> str:
    """Return `text` as a code span, in which GitHub reads no HTML, Markdown, mention or issue number."""
    text = inert(text if len(text) <= _CODE_CHARS else text[:_CODE_CHARS] + "…")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or text != text.strip() or not text else f"`{text}`"


def render(digest: Digest) -> str:
    """Return the report as Markdown, with every list shortened alike until it fits."""
    rows = 500
    while len((text := _text(digest, rows)).encode()) > MAX_BYTES and rows:
        rows //= 2
    return text


def _text(digest: Digest, rows: int) -> str:
    return "\n".join("".join(f"{line}\n" for line in _Page(part, rows).lines()) for part in digest.parts)


class _Page:
    def __init__(self, digest: Digest, rows: int) -> None:
        self._digest = digest
        self._rows = rows
        self._shortened = False

    def lines(self) -> Iterator[str]:
        digest = self._digest
        verdict = verdict_of(digest)
        yield from (f"# {digest.title}", "", f"**{verdict.word}. {verdict.text}**")
        if digest.emulated:
            yield from ("", EMULATED)
        if digest.commits:
            yield from ("", f"Commit {', '.join(code(commit[:12]) for commit in sorted(digest.commits)[:5])}.")
        if digest.warnings:
            yield from ("", "**Incomplete:**", "", *self._list([code(text) for text in digest.warnings]))
        yield from (line for note in digest.notes.borrowed[: self._rows] for line in ("", code(note)))
        yield from self._faults()
        yield from self._totals()
        yield from self._history()
        yield from self._sites()
        yield from self._review()
        if not digest.sites.audit:
            yield from self._changes()
        for heading, skips in digest.skips.sections().items():
            yield from ("", f"## {heading} ({len(skips):,})", "")
            yield from self._list(["\n  - ".join(map(code, lines)) for lines in skips])
        yield from self._groups("Crashes and timeouts by cause", digest.crashes())
        if operators := digest.missing_operators():
            rows = [f"[ ] {code(group.title)} blocks {count(group.tests, 'test')}" for group in operators]
            yield from ("", "## Missing operators", "", *self._list(rows, "operators"))
        if fallbacks := digest.fallbacks():
            rows = [f"[ ] {code(group.title)} in {count(group.tests, 'test')}" for group in fallbacks]
            yield from ("", "## Operators that fall back to the CPU", "", *self._list(rows, "operators"))
        yield from self._groups("Other failures by kind", digest.other_failures())
        yield from self._groups(UNCHECKED, digest.unchecked())
        if self._shortened:
            yield from ("", "Lists were shortened to fit GitHub's size limit. The HTML report has everything.")

    def _totals(self) -> Iterator[str]:
        if not self._digest.totals and self._digest.sites.review:
            return
        statuses = () if self._digest.sites.audit else (NEW, KNOWN, FIXED)
        columns = (*TOTALS, *statuses)
        yield from ("", f"| Environment | {' | '.join(columns)} |", "|---|" + "---:|" * len(columns))
        environments = self._digest.environments()
        for environment, totals in environments[: self._rows]:
            name = code(str(environment)).replace("|", "\\|")
            numbers = {outcome: totals[outcome] for outcome in TOTALS} | self._digest.status_totals(environment)
            yield f"| {name} | {' | '.join(f'{numbers[column]:,}' for column in columns)} |"
        yield from self._left_out(len(environments), "environments")

    def _history(self) -> Iterator[str]:
        if (history := self._digest.history) is None:
            return
        yield from ("", "## Over time", "", f"| Commit | Day | Environment | {' | '.join(TOTALS)} |")
        yield "|---|---|---|" + "---:|" * len(TOTALS)
        yield from (_history_row(row) for row in history.rows[::-1][: self._rows][::-1])
        yield from self._left_out(len(history.rows), "older rows")
        for step in history.steps[: self._rows]:
            yield from ("", f"### From {code(step.before)} to {code(step.after)}")
            for heading, lines in step.changes.items():
                yield from ("", f"**{heading} ({len(lines):,})**", "", *self._list(list(map(code, lines))))
            if not step.changes:
                yield from ("", "Nothing was fixed, and nothing broke.")

    def _sites(self) -> Iterator[str]:
        for heading, sites in self._digest.sites.sections().items():
            rows = [
                f"{code(ranked.site.place)}: {code(ranked.cause)}, {ranked.blocked}"
                + "".join(f"\n  - {code(text)}" for text in (ranked.site.source, ranked.fix) if text)
                + (_remedy(ranked.site.remedy) if ranked.site.remedy else "")
                for ranked in sites
            ]
            yield from ("", f"## {heading} ({len(sites):,})", "", *self._list(rows))

    def _review(self) -> Iterator[str]:
        if (review := self._digest.sites.review) is None:
            return
        if review.fixed:
            yield from ("", f"## Fixed ({len(review.fixed):,})", "", *self._list(list(map(code, review.fixed))))
        if review.support:
            yield from ("", "## What works on a Mac", "", self._digest.sites.support_totals(), "")
            yield from ("| Function or class | File | On a Mac | Why |", "|---|---|---|---|")
            for row in by_status(review.support)[: self._rows]:
                cells = (code(row.name), code(row.path), row.status, row.why and code(row.why))
                yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
            yield from self._left_out(len(review.support), "functions and classes")

    def _changes(self) -> Iterator[str]:
        yield from ("", f"## {self._digest.changes_heading}")
        changes = self._digest.changes()
        for title, records in changes.items():
            rows = [f"{self._test(record)}: {code(what_changed(record))}" for record in records[: self._rows]]
            yield from ("", f"### {title} ({len(records):,})", "", *self._list(rows, total=len(records)))
        if not changes:
            yield from ("", self._digest.no_changes)
        for title, lines in self._digest.entry_lists().items():
            yield from ("", f"### {title} ({len(lines):,})", "", *self._list(list(map(code, lines))))

    def _faults(self) -> Iterator[str]:
        if faults := [f"{code(fault.nodeid)}: {code(fault.headline)}" for fault in self._digest.faults]:
            yield from ("", f"## Faults outside tests ({len(faults):,})", "", *self._list(faults))

    def _groups(self, heading: str, groups: Sequence[Group]) -> Iterator[str]:
        if groups:
            yield from ("", f"## {heading}")
        for group in groups[: self._rows]:
            rows = [self._test(record) for record in group.records[: self._rows]]
            yield from ("", f"### {code(group.title)}: {count(group.tests, 'test')}", "", group.next_step, "")
            yield from self._list(rows, total=len(group.records))
        yield from self._left_out(len(groups), "causes")

    def _test(self, record: Record) -> str:
        where = f" on {code(str(record.environment))}" if len(self._digest.totals) > 1 else ""
        return code(record.nodeid) + where + (f", reproduced by {code(record.repro)}" if record.repro else "")

    def _list(self, rows: Sequence[str], noun: str = "lines", total: int | None = None) -> Iterator[str]:
        yield from (f"- {row}" for row in rows[: self._rows])
        yield from self._left_out(len(rows), noun) if total is None else self._left_out(total, "tests")

    def _left_out(self, total: int, noun: str) -> Iterator[str]:
        if total > self._rows:
            self._shortened = True
            yield from ("", f"Left out: {total - self._rows:,} more {noun}.")


def _remedy(remedy: Remedy) -> str:
    """Return a fix as more lines of a finding's item. No line of its diff can end the block."""
    lines = [inert(line[:_CODE_CHARS]) for line in remedy.diff.splitlines()[2:]]
    fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", remedy.diff)))
    block = "".join(f"\n    {line}" for line in (f"{fence}diff", *lines, fence)) if lines else ""
    return f"\n  - {code(remedy.summary)}{block}"


def _history_row(row: Row) -> str:
    commit = code(row.commit) + ("" if row.is_complete else " (incomplete)")
    cells = (commit, row.day, code(row.environment), *(f"{row.totals[outcome]:,}" for outcome in TOTALS))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
