"""One outcome for a test, over all of its phases and subtests."""

from typing import Any

import pytest

from pytest_mps import compat
from pytest_mps.diagnose.causes import classify
from pytest_mps.isolation.attempt import Attempt
from pytest_mps.isolation.observer import Error, error_of
from pytest_mps.records import Record
from pytest_mps.run.planning import Plan

_NO_ERROR = Error("", "", False)


def is_own_failure(report: pytest.TestReport) -> bool:
    """pytest reports a wide fixture's teardown error under whichever test came last. It is not that test's."""
    return report.failed and not (error_of(report) or _NO_ERROR).of_wide_fixture


def observe(plan: Plan, attempt: Attempt) -> Record:
    reports, death = attempt.reports, attempt.death
    duration = sum(report.duration for report in reports if not compat.is_subtest(report))
    facts: dict[str, Any] = {"outcome": "pass"}
    if death is not None:
        message = "\n".join(death.native)
        facts = {
            "outcome": death.outcome,
            "phase": attempt.phase,
            "signal": death.signal,
            "ending": death.ending,
        }
        facts |= {"stack": death.frames, **_cause(message)}
        duration += attempt.seconds
    elif failure := next(filter(is_own_failure, reports), None):
        facts = _failure(failure)
    elif skip := next((r for r in reports if r.skipped and not compat.is_subtest(r)), None):
        facts = {"outcome": "skip", "phase": skip.when}
        error = error_of(skip)
        if hasattr(skip, "wasxfail") and not (error and error.exception == "XFailed"):
            facts = {**_failure(skip), "marked_xfail": True}
    return Record(
        nodeid=plan.nodeid,
        environment=plan.environment,
        dtype=plan.dtype,
        expected=plan.expectation.text,
        fallbacks=tuple(dict.fromkeys(op for report in reports for op in getattr(report, "mps_fallbacks", ()))),
        duration=round(duration, 6),
        **facts,
    )


def _failure(report: pytest.TestReport) -> dict[str, Any]:
    error = error_of(report) or _NO_ERROR._replace(message=str(report.longrepr)[:4000])
    return {"outcome": "fail", "phase": report.when, "exception": error.exception, **_cause(error.message)}


def _cause(message: str) -> dict[str, str]:
    cause = classify(message)
    return {"message": message, "kind": cause.kind, "op": cause.op or ""}
