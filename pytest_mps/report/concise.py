"""Findings as `path:line:col: rule message`, which editors and CI systems read."""

from collections.abc import Iterator

from pytest_mps.model.plaintext import inert
from pytest_mps.report.digest import Digest
from pytest_mps.report.ranking import KNOWN, SUSPICIONS, TO_FIX, UNUSED, Ranking

_SUFFIXES = {TO_FIX: "", KNOWN: " (known)", SUSPICIONS: " (suspicion)", UNUSED: ""}


def lines(ranking: Ranking, with_known: bool = True) -> Iterator[str]:
    for heading, findings in ranking.sections().items():
        if heading in _SUFFIXES and (with_known or heading != KNOWN):
            for ranked in sorted(findings, key=lambda ranked: ranked.site):
                site = ranked.site
                message = (
                    f"{site.op}: {ranked.fix}"
                    if site.op and (site.kind == "missing-op" or not site.note)
                    else ranked.fix
                )
                yield f"{site.place}:{site.column or 1}: {site.kind} {message}{_SUFFIXES[heading]}"


def render(digest: Digest) -> str:
    problems = [*digest.warnings, *(f"{fault.nodeid} {fault.headline}" for fault in digest.faults)]
    head = [f"# {digest.title}", *(f"# Incomplete: {problem}" for problem in problems)]
    return "".join(f"{inert(line)}\n" for line in (*head, *lines(digest.sites)))
