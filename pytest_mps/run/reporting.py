"""The reports that pytest gets for a test, once its verdict is known."""

import time
from collections.abc import Iterable
from typing import Any, Literal

import pytest

from pytest_mps import compat
from pytest_mps.isolation.attempt import Attempt
from pytest_mps.manifest.entries import Entry
from pytest_mps.plaintext import no_commands
from pytest_mps.records import Record
from pytest_mps.run.observation import is_own_failure
from pytest_mps.run.planning import Plan, Route

_PHASES = ("setup", "call", "teardown")


def make_report(
    item: pytest.Item, when: Any, outcome: Literal["passed", "failed", "skipped"], longrepr: Any = None
) -> pytest.TestReport:
    now = time.time()
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(item.nodeid, item.location, keywords, outcome, longrepr, when, start=now, stop=now)


def reports_for(plan: Plan, attempt: Attempt, record: Record) -> list[pytest.TestReport]:
    entry = plan.expectation.entry
    if plan.route is Route.NOT_RUN:
        assert entry is not None
        return _unrun(plan.item, entry)
    reports = _completed(plan, attempt)
    if record.diagnosis and (diagnosed := next(filter(is_own_failure, reports), None)):
        diagnosed.sections = [*diagnosed.sections, ("Diagnosis", no_commands("\n".join(record.diagnosis)))]
    if entry is None or record.verdict in ("passed", "skipped"):
        return reports
    if record.verdict == "xfailed":
        return reports if record.marked_xfail else _as_xfail(reports, _reason(entry))
    main = _main_report(reports)
    if record.verdict == "xpassed":
        main.wasxfail = _reason(entry)
        return reports
    observed = "fail, as its own xfail mark expects" if record.marked_xfail else record.observed
    mismatch = f"manifest expects {record.expected}, observed {observed}; run with --mps-update to record that"
    failure = next(filter(is_own_failure, reports), main)
    failure.longrepr = f"{mismatch}\n\n{failure.longreprtext}".rstrip()
    failure.outcome = "failed"
    vars(failure).pop("wasxfail", None)
    return reports


def _reason(entry: Entry) -> str:
    return f"known {'|'.join(entry.outcomes)}" + (f": {entry.note}" if entry.note else "")


def _unrun(item: pytest.Item, entry: Entry) -> list[pytest.TestReport]:
    reason = (entry.note or "the manifest says skip") if entry.is_instruction else f"[NOTRUN] {_reason(entry)}"
    setup = make_report(item, "setup", "skipped", (str(item.path), (item.location[1] or 0) + 1, f"Skipped: {reason}"))
    if not entry.is_instruction:
        setup.wasxfail = reason
    return [setup, make_report(item, "teardown", "passed")]


def _completed(plan: Plan, attempt: Attempt) -> list[pytest.TestReport]:
    """The child's reports, and those that it did not live to make."""
    item, death = plan.item, attempt.death
    reports = list(attempt.reports)
    if death is not None:
        # A child can die after its last report, in a plugin's wrapper of the protocol.
        # Subtests and pytest-rerunfailures' earlier tries stand.
        reports = [r for r in reports if r.when != attempt.phase or compat.is_subtest(r) or str(r.outcome) == "rerun"]
        on_import = plan.route is Route.IMPORT
        text = death.describe("on import" if on_import else f"in {attempt.phase}")
        report = make_report(item, "setup" if on_import else attempt.phase, "failed", text)
        report.duration = attempt.seconds
        report.start -= attempt.seconds
        report.sections = [*(reports[-1].sections if reports else ())]
        outputs = (("stdout", death.stdout), ("stderr", death.stderr))
        report.sections += [(f"Captured {name} {report.when}", no_commands(text)) for name, text in outputs if text]
        reports.append(report)
    elif not reports:
        reports = [make_report(item, when, "passed") for when in _PHASES]
    if reports[-1].when != "teardown":
        reports.append(make_report(item, "teardown", "passed"))
        reports[-1].sections = list(reports[-2].sections)
    reports[-1].user_properties = reports[-1].user_properties or _last_properties(reports)
    return reports


def _last_properties(reports: Iterable[pytest.TestReport]) -> list[tuple[str, object]]:
    return max((report.user_properties for report in reports), key=len)


def _main_report(reports: list[pytest.TestReport]) -> pytest.TestReport:
    """The one that pytest shows the test's outcome by: its call, or its setup if there was no call."""
    return next((r for r in reversed(reports) if r.when != "teardown" and not compat.is_subtest(r)), reports[-1])


def _as_xfail(reports: list[pytest.TestReport], reason: str) -> list[pytest.TestReport]:
    """Exactly one xfail, whichever phases and subtests went wrong."""
    main = _main_report(reports)
    failures = list(filter(is_own_failure, reports))
    main.longrepr = failures[0].longrepr
    main.outcome, main.wasxfail = "skipped", reason
    for failure in failures:
        if failure is not main and not compat.is_subtest(failure):
            failure.outcome, failure.longrepr = "passed", None
    return [report for report in reports if not (compat.is_subtest(report) and report.failed)]
