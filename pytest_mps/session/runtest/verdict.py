"""One outcome for a test, over all of its phases and subtests, and the manifest's verdict on it."""

import pytest

from pytest_mps.compat.pytest import has_mark_in_effect, is_subtest
from pytest_mps.manifest.syntax import format_entry
from pytest_mps.manifest.verdict import judge
from pytest_mps.model.outcomes import Outcome, Phase
from pytest_mps.model.records import Record
from pytest_mps.protocol.events import Error, ReportData
from pytest_mps.session.runtest.attempt import Attempt, Step, final_steps
from pytest_mps.session.runtest.planning import Plan, Route
from pytest_mps.session.runtest.report_data import NO_DATA, project_of

_PHASES = {phase.value: phase for phase in Phase}
_REASON_CHARS = 300
_MOST_ERRORS = 10


def judged(plan: Plan, attempt: Attempt, strict: bool) -> Record:
    """Return the record of an attempt, with the manifest's verdict on it."""
    record = _observed(plan, attempt)
    verdict = judge(record, plan.expectation, strict)
    if plan.route is Route.NOT_RUN and not (plan.expectation.entry and plan.expectation.entry.is_instruction):
        verdict = "xfailed"
    return record._replace(verdict=verdict)


def has_outcome(plan: Plan, attempt: Attempt) -> bool:
    """Return whether the reports say how the test ended. A plugin may drop a test, or never make its retry."""
    reports = [step.report for step in final_steps(attempt.steps)]
    if attempt.crash or plan.route is Route.IMPORT or (reports and plan.item.config.getoption("setuponly", False)):
        return True
    return any(
        not is_subtest(report) and (not report.passed or report.when not in ("setup", "teardown")) for report in reports
    )


def _observed(plan: Plan, attempt: Attempt) -> Record:
    steps = final_steps(attempt.steps)
    duration = attempt.seconds + sum(s.report.duration for s in attempt.steps if not is_subtest(s.report))
    all_data = [step.data for step in attempt.steps if step.data != NO_DATA]
    record = Record(
        plan.nodeid,
        Outcome.PASS,
        plan.environment,
        plan.dtype,
        plan.expectation.text,
        duration=round(duration, 6),
        entry=format_entry(plan.expectation.entry) if plan.expectation.entry else "",
        has_xfail_mark=plan.expectation.entry is not None and has_mark_in_effect(plan.item, "xfail"),
    )
    if all_data:
        record = _with_report_data(record, all_data)
    if attempt.crash is not None:
        site = project_of(plan.item.config).site_in(attempt.crash.frames)
        return record.with_crash(attempt.crash, attempt.phase).at(site)
    if failures := [step for step in steps if step.is_own_failure]:
        failed = _failed(record, failures[0])
        # pytest fails a test whose subtests have failed once more, with no error.
        others = [step for step in failures if (step is not failures[0] or is_subtest(step.report)) and step.data.error]
        failed = failed._replace(other_errors=(*failed.other_errors, *map(_placed_error, others[:_MOST_ERRORS])))
        return failed._replace(phase=Phase.IMPORT) if plan.route is Route.IMPORT else failed
    if xfail := next((step.report for step in steps if _is_xfail(step.report)), None):
        record = record._replace(under_xfail=True, reason=str(xfail.wasxfail)[:_REASON_CHARS])
    if skip := next((step for step in steps if step.report.skipped and not is_subtest(step.report)), None):
        error = skip.data.error
        if hasattr(skip.report, "wasxfail") and not (error and error.exception == "XFailed"):
            return _failed(record, skip)._replace(marked_xfail=True, under_xfail=False)
        return record._replace(
            outcome=Outcome.SKIP, phase=_phase(skip), reason=record.reason or skip_reason(skip.report)
        )
    if plan.item.config.getoption("setuponly", False):  # The test was not called, so it has not passed.
        return record._replace(outcome=Outcome.SKIP, phase=Phase.SETUP)
    return record


def _is_xfail(report: pytest.TestReport) -> bool:
    return hasattr(report, "wasxfail") and not is_subtest(report)


def skip_reason(skip: pytest.TestReport | pytest.CollectReport) -> str:
    """Return the reason of a skip, which pytest gives as the last of a path, a line and a text."""
    text = skip.longrepr[-1] if isinstance(skip.longrepr, tuple | list) and skip.longrepr else ""
    return str(text).removeprefix("Skipped").removeprefix(": ")[:_REASON_CHARS]


def _with_report_data(record: Record, all_data: list[ReportData]) -> Record:
    sites = tuple(dict.fromkeys(site for data in all_data for site in data.sites))
    return record._replace(
        fallbacks=tuple(dict.fromkeys(op for data in all_data for op in data.fallbacks)),
        uncompared=tuple(dict.fromkeys(op for data in all_data for op in data.uncompared)),
        site=sites[0] if sites else None,
        sites=sites,
        on_device=any(data.on_device for data in all_data),
        unchecked=next(filter(None, (data.unchecked for data in all_data)), ""),
    )


def _failed(record: Record, step: Step) -> Record:
    error = step.data.error or Error("", str(step.report.longrepr)[:4000])
    failed = record._replace(outcome=Outcome.FAIL, phase=_phase(step), exception=error.exception, stack=error.stack)
    return failed._replace(other_errors=error.causes).with_message(error.message).at(error.site)


def _placed_error(step: Step) -> str:
    error = step.data.error or Error("", "")
    part = step.report.head_line if is_subtest(step.report) else step.report.when
    return f"In {part}{f', at {error.site.place}' if error.site else ''}:\n{error.message}"


def _phase(step: Step) -> Phase:
    """Return a report's phase. A plugin that makes its own reports may give them any `when`."""
    return _PHASES.get(step.report.when, Phase.CALL)
