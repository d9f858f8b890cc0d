"""The reports that pytest gets for a test that was held back, crashed or did not run, once its verdict is known."""

import time
from typing import Any, Literal

import pytest

from pytest_mps.compat.pytest import is_subtest
from pytest_mps.manifest.entries import Entry
from pytest_mps.manifest.verdict import objection
from pytest_mps.model.crash import Crash
from pytest_mps.model.plaintext import no_commands
from pytest_mps.model.records import Record
from pytest_mps.protocol.events import ReportData
from pytest_mps.session.collection import ImportItem
from pytest_mps.session.runtest.attempt import Attempt, Step, final_steps
from pytest_mps.session.runtest.planning import Plan, Route
from pytest_mps.session.runtest.report_data import error_of, skip_as_unchecked


def make_report(
    item: pytest.Item, when: Any, outcome: Literal["passed", "failed", "skipped"], longrepr: Any = None
) -> pytest.TestReport:
    now = time.time()
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(item.nodeid, item.location, keywords, outcome, longrepr, when, start=now, stop=now)


def import_steps(item: ImportItem) -> list[Step]:
    """Return the report of an import that raised, if it did."""
    if item.error is None:
        return []
    report = make_report(item, "setup", "failed", item.error_text)
    if what := item.config.hook.pytest_mps_import_skip_reason(error=item.error):
        skip_as_unchecked(report, item, what)
        return [Step(report, ReportData(unchecked=what))]
    return [Step(report, ReportData(error_of(item.error, item.config)))]


def steps_for(plan: Plan, attempt: Attempt, record: Record) -> list[Step]:
    """Return a test's reports: with one added for a crash, and with outcomes changed as its entry says."""
    entry = plan.expectation.entry
    if plan.route is Route.NOT_RUN:
        assert entry is not None
        return _unrun(plan.item, entry)
    steps = _completed(plan, attempt)
    if entry is None or record.verdict in ("passed", "skipped"):
        return steps
    if record.verdict == "xfailed":
        return steps if record.marked_xfail else _as_xfail(steps, _reason(entry))
    main = _main_report(steps)
    if record.verdict == "xpassed":
        main.wasxfail = _reason(entry)
        return steps
    observed = "fail, as its own xfail mark expects" if record.marked_xfail else record.observed
    detail = objection(record, plan.expectation) or f"observed {observed}"
    mismatch = f"manifest expects {record.expected}, {detail}; run with --mps-update to record that"
    failure = next((step.report for step in steps if step.is_own_failure), main)
    failure.longrepr = f"{mismatch}\n\n{failure.longreprtext}".rstrip()
    failure.outcome = "failed"
    vars(failure).pop("wasxfail", None)
    return steps


def _reason(entry: Entry) -> str:
    return f"known {'|'.join(entry.outcomes)}" + (f": {entry.note}" if entry.note else "")


def _unrun(item: pytest.Item, entry: Entry) -> list[Step]:
    reason = (entry.note or "the manifest says skip") if entry.is_instruction else f"[NOTRUN] {_reason(entry)}"
    setup = make_report(item, "setup", "skipped", (str(item.path), (item.location[1] or 0) + 1, f"Skipped: {reason}"))
    if not entry.is_instruction:
        setup.wasxfail = reason
    return [Step(setup), Step(make_report(item, "teardown", "passed"))]


def _completed(plan: Plan, attempt: Attempt) -> list[Step]:
    """Return the test's reports, and those that it did not live to make."""
    retried = len(attempt.steps) - len(final_steps(attempt.steps))
    steps = [step for number, step in enumerate(attempt.steps) if number >= retried or not step.report.failed]
    if attempt.crash is not None:
        # A process can crash after a phase's report, as its fixtures are released. Subtests and earlier tries stand.
        steps = [step for step in steps if step.report.when != attempt.phase or _stands(step)]
        steps.append(Step(_crash_report(plan, attempt, attempt.crash, steps[-1].report.sections if steps else [])))
    elif not steps:
        steps = [Step(make_report(plan.item, when, "passed")) for when in ("setup", "call", "teardown")]
    if steps[-1].report.when != "teardown":
        steps.append(Step(make_report(plan.item, "teardown", "passed")))
        steps[-1].report.sections = list(steps[-2].report.sections)
    last = steps[-1].report
    last.user_properties = last.user_properties or max((step.report.user_properties for step in steps), key=len)
    return steps


def _stands(step: Step) -> bool:
    return step.logged or step.announces_retry or is_subtest(step.report)


def _crash_report(plan: Plan, attempt: Attempt, crash: Crash, sections: list[tuple[str, str]]) -> pytest.TestReport:
    on_import = plan.route is Route.IMPORT
    text = crash.describe("on import" if on_import else f"in {attempt.phase}")
    report = make_report(plan.item, "setup" if on_import else attempt.phase.value, "failed", text)
    report.duration = attempt.seconds
    report.start -= attempt.seconds
    outputs = (("stdout", crash.stdout), ("stderr", crash.stderr), ("log", crash.log))
    captured = [(f"Captured {name} {report.when}", no_commands(text)) for name, text in outputs if text]
    report.sections = [*sections, *captured]
    return report


def _main_report(steps: list[Step]) -> pytest.TestReport:
    """Return the report that pytest shows the test's outcome by: its call, or its setup if there was no call."""
    reports = [step.report for step in steps]
    return next((r for r in reversed(reports) if r.when != "teardown" and not is_subtest(r)), reports[-1])


def _as_xfail(steps: list[Step], reason: str) -> list[Step]:
    """Turn a test's reports into exactly one xfail, whichever phases and subtests failed."""
    main = _main_report(steps)
    failures = [step.report for step in steps if step.is_own_failure]
    main.longrepr = failures[0].longrepr
    main.outcome, main.wasxfail = "skipped", reason
    for failure in failures:
        if failure is not main and not is_subtest(failure):
            failure.outcome, failure.longrepr = "passed", None
    return [step for step in steps if not (is_subtest(step.report) and step.report.failed)]
