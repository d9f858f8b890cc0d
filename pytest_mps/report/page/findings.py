"""A row for each finding: why it breaks, its statement, its origins and its fix."""

from collections.abc import Iterator, Mapping

from pytest_mps.model.finding import Finding
from pytest_mps.model.kinds import KINDS
from pytest_mps.model.plaintext import printable
from pytest_mps.model.records import Record
from pytest_mps.report import statuses
from pytest_mps.report.digest import Digest
from pytest_mps.report.page import blocks
from pytest_mps.report.page.blocks import Block, Row
from pytest_mps.report.ranking import KNOWN_FAILURES, KNOWN_FINDINGS, Ranked


def key_of(site: Finding, digest: Digest) -> str:
    """Return what names a finding in a link. An audit and a run may both have found the same line."""
    return printable(f"{site.place}:{site.kind or 'other'}") + ("" if digest.sites.audit else ":run")


def finding_rows(digest: Digest) -> dict[str, list[Row]]:
    """Return the rows under their headings. Those that fail the run show everything at once."""
    failures = {record.site.identity: record for record in digest.records if record.site and not digest.sites.audit}
    sections = {}
    for heading, findings in digest.sites.sections().items():
        is_new = digest.sites.fails_the_run(heading)
        status = statuses.NEW if is_new else statuses.KNOWN if heading in (KNOWN_FINDINGS, KNOWN_FAILURES) else ""
        sections[heading] = [_row(ranked, key_of(ranked.site, digest), status, failures) for ranked in findings]
    return sections


def _row(ranked: Ranked, key: str, status: str, failures: Mapping[tuple[str, int, str], Record]) -> Row:
    site = ranked.site
    where = f", in {site.function}" if site.function else ""
    tests = [blocks.link(ranked.blocked, at=key)] if ranked.tests else []
    brief = [blocks.text(ranked.cause + where), *([blocks.source(site)] if site.source else [])]
    rest = list(_explanation(ranked, failures.get(site.identity)))
    shown, detail = ([*brief, *rest], []) if status == statuses.NEW else (brief, rest)
    return blocks.row(site.place, *shown, *tests, status=status, detail=detail, link={"finding": key})


def _explanation(ranked: Ranked, failure: Record | None) -> Iterator[Block]:
    site = ranked.site
    if why := " ".join(filter(None, (KINDS.get(site.kind, KINDS["other"]).why, ranked.note))):
        yield blocks.point("Why", why)
    if failure and (error := failure.message.strip().partition("\n")[0] if not failure.ending else failure.ending):
        yield blocks.line(error[:300])
    for origin in site.origins:
        yield blocks.text(f"{origin.what} {origin.path}:{origin.line}")
        yield from [blocks.source(origin)] if origin.source else ()
    if ranked.advice:
        yield blocks.point("Fix", ranked.advice)
    if site.remedy:
        yield blocks.text(site.remedy.summary)
        yield from [blocks.diff(site.remedy.diff.splitlines()[2:])] if site.remedy.diff else ()
