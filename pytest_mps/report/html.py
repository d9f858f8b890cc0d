"""The report as one page that needs no network. Its parts are in `page/`."""

import base64
import hashlib
import json
from importlib import resources

import jinja2
from markupsafe import Markup

from pytest_mps.model.plaintext import printable
from pytest_mps.report import page
from pytest_mps.report.digest import TOTALS, Digest
from pytest_mps.report.page.columns import columns_of
from pytest_mps.report.page.sections import causes_of, sections_of
from pytest_mps.report.page.tests import rows_of_tests
from pytest_mps.report.statuses import STATUSES
from pytest_mps.report.verdict import verdict_of
from pytest_mps.report.wording import EMULATED, count

# The page reads its tests in parts of this many, and answers the user between them.
_PART = 2000


def render(digest: Digest) -> str:
    columns, causes, script = columns_of(digest), causes_of(digest), _read("page.js")
    tests = rows_of_tests(columns, causes)
    about = {
        "sections": sections_of(digest, causes),
        "columns": [{"label": printable(label), "name": printable(str(where))} for _, where, label in columns],
        "statuses": STATUSES,
        # Otherwise a test's id says where it ran, as with --device=cpu,mps.
        "sharesTests": any(len({result["column"] for result in test["results"]}) > 1 for test in tests),
    }
    return _template().render(
        digest=digest,
        verdicts=[(part, verdict_of(part)) for part in digest.parts],
        commits=sorted({commit[:12] for part in digest.parts for commit in part.commits}),
        columns=[(column, column.digest.status_totals(column.environment)) for column in columns],
        about=_as_data(about),
        tests=[_as_data(tests[start : start + _PART]) for start in range(0, len(tests), _PART)],
        style=Markup(_read("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _as_data(value: object) -> Markup:
    """Return JSON for a script element, which nothing in it can end."""
    return Markup(json.dumps(value, separators=(",", ":")).replace("<", "\\u003c"))


def _read(name: str) -> str:
    return (resources.files(page) / name).read_text("utf-8")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    environment.filters["thousands"] = "{:,}".format
    constants = {"EMULATED": EMULATED, "STATUSES": STATUSES, "TOTALS": TOTALS, "count": count}
    return environment.from_string(_read("page.html"), constants)
