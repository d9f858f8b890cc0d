"""Findings as `path:line:col: rule message`, which editors and CI systems read."""

from collections.abc import Iterator

from pytest_mps.model.plaintext import inert
from pytest_mps.report.digest import Digest
from pytest_mps.report.ranking import FALLBACKS, KNOWN_FAILURES, KNOWN_FINDINGS, SUSPICIONS, TO_FIX, UNUSED, Ranking

_SUFFIXES = {
    TO_FIX: "",
    KNOWN_FINDINGS: " (known)",
    KNOWN_FAILURES: " (known)",
    FALLBACKS: "",
    SUSPICIONS: " (suspicion)",
    UNUSED: "",
}


def lines(ranking: Ranking, with_known: bool = True) -> Iterator[str]:
    for heading, findings in ranking.sections().items():
        if heading in _SUFFIXES and (with_known or heading != KNOWN_FINDINGS):
            for ranked in sorted(findings, key=lambda ranked: ranked.site):
                site = ranked.site
                message = (
                    f"{site.op}: {ranked.fix}"
                    if site.op and (site.kind == "missing-op" or not site.note)
                    else ranked.fix
                )
                yield f"{site.place}:{site.column or 1}: {site.kind} {message}{_SUFFIXES[heading]}"


def render(digest: Digest) -> str:
    text = [f"# {digest.title}"]
    for part in digest.parts:
        problems = [*part.warnings, *(f"{fault.nodeid} {fault.headline}" for fault in part.faults)]
        text += [*(f"# Incomplete: {problem}" for problem in problems), *lines(part.sites)]
    return "".join(f"{inert(line)}\n" for line in text)
