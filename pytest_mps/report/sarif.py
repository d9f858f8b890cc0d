"""Findings as SARIF 2.1.0, for GitHub's code scanning and for editors."""

import json
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from pytest_mps.model.finding import Finding, Remedy
from pytest_mps.model.kinds import KINDS
from pytest_mps.model.version import __version__
from pytest_mps.report.digest import Digest
from pytest_mps.report.ranking import Ranked


def render(digest: Digest) -> str:
    findings = [ranked for part in digest.parts for section in part.sites.sections().values() for ranked in section]
    kinds = sorted({_rule_id(ranked.site) for ranked in findings})
    rules = [{"id": kind, "help": _text(KINDS.get(kind, KINDS["other"]).next_step)} for kind in kinds]
    checked = all(
        part.is_complete and not (part.sites.review and part.sites.review.checked_nothing) for part in digest.parts
    )
    run = {
        "tool": {"driver": {"name": "pytest-mps", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": checked}],
        "columnKind": "unicodeCodePoints",
        "results": list(map(_result, findings)),
    }
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=1) + "\n"


def _rule_id(site: Finding) -> str:
    return site.kind or "other"


def _text(text: str) -> dict[str, str]:
    """Return a message. SARIF would read brackets as a link, and braces as a placeholder."""
    return {"text": text.translate(str.maketrans({"[": "\\[", "]": "\\]", "\\": "\\\\", "{": "{{", "}": "}}"}))}


def _result(ranked: Ranked) -> dict[str, Any]:
    site = ranked.site
    extent = {"startColumn": site.column, "endLine": site.end_line, "endColumn": site.end_column}
    location = _location(site.path, site.line, {name: value for name, value in extent.items() if value})
    if site.function:
        location["logicalLocations"] = [{"fullyQualifiedName": site.function}]
    return {
        "ruleId": _rule_id(site),
        "level": "error" if site.is_new else "warning" if site.known else "note",
        "message": _text(f"{ranked.cause}. {ranked.fix}".strip()),
        "locations": [location],
        "relatedLocations": [
            {"id": number, **_location(origin.path, origin.line, {}), "message": _text(f"{origin.what} here.")}
            for number, origin in enumerate(site.origins)
        ],
        **({"fixes": [_fix(site.remedy)]} if site.remedy and site.remedy.edits else {}),
        "baselineState": "unchanged" if site.known else "new",
        "suppressions": [{"kind": "inSource"}] if site.ignored else [],
    }


def _fix(remedy: Remedy) -> dict[str, Any]:
    by_path: dict[str, list[dict[str, Any]]] = {}
    for path, line, column, end_line, end_column, text in remedy.edits:
        region = {"startLine": line, "startColumn": column, "endLine": end_line, "endColumn": end_column}
        by_path.setdefault(path, []).append({"deletedRegion": region, "insertedContent": {"text": text}})
    changes = [{"artifactLocation": _artifact(path), "replacements": edits} for path, edits in by_path.items()]
    return {"description": _text(remedy.summary), "artifactChanges": changes}


def _artifact(path: str) -> dict[str, str]:
    return {"uri": ("file://" if PurePath(path).is_absolute() else "") + quote(path, errors="surrogateescape")}


def _location(path: str, line: int, extent: dict[str, int]) -> dict[str, Any]:
    return {"physicalLocation": {"artifactLocation": _artifact(path), "region": {"startLine": max(line, 1), **extent}}}
