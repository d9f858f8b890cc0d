"""The report as one page that needs no network. Its template is in `page/`."""

import base64
import hashlib
from importlib import resources
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from pytest_mps.model.plaintext import printable
from pytest_mps.model.records import Record
from pytest_mps.model.review import by_status
from pytest_mps.report.digest import TOTALS, Digest
from pytest_mps.report.wording import EMULATED, UNCHECKED, count, what_happened

_BARS = 12
_OPEN_SITES = 20
_FACETS = ("outcome", "kind", "status", "environment")


class _Row(NamedTuple):
    nodeid: str
    outcome: str
    # What the page's filters choose by.
    facets: dict[str, str]
    details: list[str]


def render(digest: Digest) -> str:
    crashes, operators, failures = digest.crashes(), digest.missing_operators(), digest.other_failures()
    changes = {title: [f"{r.nodeid}  {what_happened(r)}" for r in rs] for title, rs in digest.changes().items()}
    tests, script = list(map(_row, digest.all())), _read("page.js")
    return _template().render(
        digest=digest,
        commits=[commit[:12] for commit in sorted(digest.commits)],
        bars=sorted([*crashes, *operators, *failures], key=lambda group: -group.tests)[:_BARS],
        changes=changes,
        sections={
            "Crashes and timeouts by cause": crashes,
            "Missing operators": operators,
            "Operators that fall back to the CPU": digest.fallbacks(),
            "Other failures by kind": failures,
            UNCHECKED: digest.unchecked(),
        },
        tests=tests,
        choices={facet: sorted({test.facets[facet] for test in tests} - {""}) for facet in _FACETS},
        style=_read("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read(name: str) -> str:
    return (resources.files(__package__) / "page" / name).read_text("utf-8")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    environment.filters.update(thousands="{:,}".format, percent_of=lambda part, whole: f"{100 * part / whole:.1f}")
    constants = {
        "EMULATED": EMULATED,
        "OPEN_SITES": _OPEN_SITES,
        "TOTALS": TOTALS,
        "count": count,
        "by_status": by_status,
    }
    return environment.from_string(_read("page.html"), constants)


def _row(record: Record) -> _Row:
    status = "changed" if record.stale else {"failed": "new", "xfailed": "known"}.get(record.verdict, record.verdict)
    facets = dict(zip(_FACETS, (record.outcome, record.kind, status, str(record.environment)), strict=True))
    details = [facets["environment"], *record.retried, *record.message.splitlines(), *record.stack, *record.diagnosis]
    details += [f"falls back: {op}" for op in record.fallbacks]
    return _Row(record.nodeid, what_happened(record), facets, details)
