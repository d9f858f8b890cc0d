"""One outcome for a test, over all of its phases and subtests, and the manifest's verdict on it."""

from pytest_mps import compat
from pytest_mps.manifest.verdict import judge
from pytest_mps.model.outcomes import Outcome, Phase
from pytest_mps.model.records import Record
from pytest_mps.session.attachment import NOTHING_ATTACHED, project_of
from pytest_mps.session.attempt import Attempt, Step, final_steps
from pytest_mps.session.events import Attachment, Error
from pytest_mps.session.planning import Plan, Route

_PHASES = {phase.value: phase for phase in Phase}


def judged(plan: Plan, attempt: Attempt, strict: bool) -> Record:
    record = _observed(plan, attempt)
    verdict = judge(record, plan.expectation, strict)
    if plan.route is Route.NOT_RUN and not (plan.expectation.entry and plan.expectation.entry.is_instruction):
        verdict = "xfailed"
    return record if verdict == record.verdict else record._replace(verdict=verdict)


def has_outcome(plan: Plan, attempt: Attempt) -> bool:
    """Return whether the reports say how the test ended. A plugin may drop a test, or never make its retry."""
    reports = [step.report for step in final_steps(attempt.steps)]
    if attempt.death or plan.route is Route.IMPORT or (reports and plan.item.config.getoption("setuponly", False)):
        return True
    return any(
        not compat.is_subtest(report) and (not report.passed or report.when not in ("setup", "teardown"))
        for report in reports
    )


def _observed(plan: Plan, attempt: Attempt) -> Record:
    steps = final_steps(attempt.steps)
    duration = attempt.seconds + sum(s.report.duration for s in attempt.steps if not compat.is_subtest(s.report))
    attachments = [step.attachment for step in attempt.steps if step.attachment != NOTHING_ATTACHED]
    record = Record(
        plan.nodeid,
        Outcome.PASS,
        plan.environment,
        plan.dtype,
        plan.expectation.text,
        duration=round(duration, 6),
        has_xfail_mark=plan.expectation.entry is not None and compat.has_mark_in_effect(plan.item, "xfail"),
    )
    if attachments:
        record = _with_attachments(record, attachments)
    if attempt.death is not None:
        site = project_of(plan.item.config).site_of_crash(attempt.death.frames)
        return record.with_death(attempt.death, attempt.phase).at(site)
    if failure := next((step for step in steps if step.is_own_failure), None):
        failed = _failed(record, failure)
        return failed._replace(phase=Phase.IMPORT) if plan.route is Route.IMPORT else failed
    if skip := next((step for step in steps if step.report.skipped and not compat.is_subtest(step.report)), None):
        error = skip.attachment.error
        if hasattr(skip.report, "wasxfail") and not (error and error.exception == "XFailed"):
            return _failed(record, skip)._replace(marked_xfail=True)
        return record._replace(outcome=Outcome.SKIP, phase=_phase(skip))
    return record


def _with_attachments(record: Record, attachments: list[Attachment]) -> Record:
    sites = tuple(dict.fromkeys(site for attachment in attachments for site in attachment.sites))
    return record._replace(
        fallbacks=tuple(dict.fromkeys(op for attachment in attachments for op in attachment.fallbacks)),
        uncompared=tuple(dict.fromkeys(op for attachment in attachments for op in attachment.uncompared)),
        site=sites[0] if sites else None,
        sites=sites,
        on_device=any(attachment.on_device for attachment in attachments),
        unchecked=next(filter(None, (attachment.unchecked for attachment in attachments)), ""),
    )


def _failed(record: Record, step: Step) -> Record:
    error = step.attachment.error or Error("", str(step.report.longrepr)[:4000])
    failed = record._replace(outcome=Outcome.FAIL, phase=_phase(step), exception=error.exception)
    return failed.with_message(error.message).at(error.site)


def _phase(step: Step) -> Phase:
    """A plugin that makes its own reports may give them any `when`."""
    return _PHASES.get(step.report.when, Phase.CALL)
