"""A row for each test, with its result in each environment."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_mps.findings.project import FRAME
from pytest_mps.model.advice import next_step
from pytest_mps.model.causes import telling_line
from pytest_mps.model.paths import shown_path
from pytest_mps.model.plaintext import printable, readable
from pytest_mps.model.records import NOT_RUN, Record
from pytest_mps.report import statuses
from pytest_mps.report.digest import Digest, Group
from pytest_mps.report.page import blocks
from pytest_mps.report.page.blocks import Block, Row
from pytest_mps.report.page.columns import Column
from pytest_mps.report.page.findings import key_of
from pytest_mps.report.rerun import rerun_commands
from pytest_mps.report.wording import what_changed

_LINE_CHARS = 200


def rows_of_tests(columns: Sequence[Column], causes: Sequence[Group]) -> list[Row]:
    """Return the rows, those that need attention first."""
    cause_of = {(r.environment, r.nodeid, r.verdict): readable(group.title) for group in causes for r in group.records}
    results = defaultdict(list)
    for number, (digest, environment, _) in enumerate(columns):
        for record in (record for record in digest.records if record.environment == environment):
            cause = "" if digest.sites.audit else cause_of.get((environment, record.nodeid, record.verdict), "")
            results[record.nodeid].append({"column": number, **_result(record, digest, cause)})
    ranks = {nodeid: min(statuses.rank_of(one["status"]) for one in found) for nodeid, found in results.items()}
    return [{"id": printable(nodeid), "results": results[nodeid]} for nodeid in sorted(results, key=ranks.__getitem__)]


def _result(record: Record, digest: Digest, cause: str) -> dict[str, Any]:
    sites = [key_of(site, digest) for site in digest.sites.sites_of(record)]
    if_any = {"cause": cause, "at": sites, "shown": list(_summary(record)), "detail": list(_detail(record, digest))}
    always = {"status": digest.status(record), "seconds": round(record.duration, 3) if 0 < record.duration < 1e9 else 0}
    return always | {name: value for name, value in if_any.items() if value}


def _summary(record: Record) -> Iterator[Block]:
    """Yield what a list shows under the id."""
    if record.goes_wrong:
        where = f" at {record.site.place}" if record.site else ""
        yield blocks.text(what_changed(record, where))
        if message := readable(record.message).strip():
            last_words = telling_line(message) if record.ending else message.partition("\n")[0]
            yield blocks.line(last_words[:_LINE_CHARS] + "…" * (len(last_words) > _LINE_CHARS))
    elif record.expected != "pass":
        yield blocks.text(f"{record.outcome}, listed as {record.expected}")
    if record.reason or record.unchecked:
        yield blocks.text(f"Not checked: it needs {record.unchecked}" if record.unchecked else record.reason)
    if record.retried:
        yield blocks.text(f"Earlier: {'; '.join(record.retried)}")
    if record.fallbacks:
        yield blocks.text(f"Falls back to the CPU: {', '.join(record.fallbacks)}")
    elif record.sites:
        yield blocks.text(f"In the audit it meets {', '.join(site.place for site in record.sites)}")


def _detail(record: Record, digest: Digest) -> Iterator[Block]:
    """Yield what a test's own view shows besides."""
    command = digest.commands.get((record.environment, record.nodeid))
    if record.goes_wrong:
        yield from _cause(record)
    yield from (blocks.text(words) for words in (record.confirmation.advice, _culprits(record)) if words)
    for site in digest.sites.sites_of(record):
        yield blocks.link(f"More on {site.place}", finding=key_of(site, digest))
    if record.goes_wrong or record.expected != "pass" or record.sites or record.retried:
        for caption, typed in rerun_commands(record, command, digest.sites.audit).items():
            yield from (blocks.heading(caption), blocks.command(typed))
    stack = [_frame(frame, command.rootdir if command else "") for frame in record.stack]
    outputs = {"Diagnosis": record.diagnosis, "Stack, innermost first": stack, "In the manifest": [record.entry]}
    for heading, lines in outputs.items():
        yield from (blocks.heading(heading), blocks.output(lines)) if any(lines) else ()


def _cause(record: Record) -> Iterator[Block]:
    if record.site and record.site.source:
        yield blocks.source(record.site)
    if record.message.strip():
        yield from (blocks.heading("Last output" if record.ending else "Error"), blocks.output([record.message]))
    yield from (blocks.output([error]) for error in record.other_errors)
    if record.kind not in ("", "other") and record.ending != NOT_RUN:
        yield blocks.point("Next", next_step(record.message, record.kind))


def _frame(frame: str, rootdir: str) -> str:
    """Return a frame as `path:line in function`, without the folders of the machine that ran it."""
    if not (match := FRAME.match(frame)):
        return frame
    _, is_installed, in_package = match[1].rpartition("/site-packages/")
    path = in_package if is_installed or not rootdir else shown_path(match[1], rootdir)
    return f"{path}:{match[2]} in {match[3]}"


def _culprits(record: Record) -> str:
    culprits = record.confirmation.culprits
    return f"It passes alone, and goes wrong after {' and '.join(culprits)}." if culprits else ""
