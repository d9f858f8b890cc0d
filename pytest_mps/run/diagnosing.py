"""The supervisor's side of `--mps-diagnose` and `--mps-compare`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_mps.diagnose.calls import Call
from pytest_mps.diagnose.diagnosis import Diagnosis, diagnose, with_reproducer
from pytest_mps.diagnose.reproducers import Reproducers
from pytest_mps.diagnose.trail import Failure
from pytest_mps.isolation.attempt import Attempt
from pytest_mps.isolation.death import Death
from pytest_mps.records import Record
from pytest_mps.run.observation import observe
from pytest_mps.run.planning import Plan, Route

# What `torch.testing.assert_close` raises in the reproducer of a wrong result.
_NOT_CLOSE = Failure("AssertionError", "", False)


def divergence_in(attempt: Attempt) -> dict[str, Any] | None:
    found = [vars(report).pop("mps_divergence", None) for report in attempt.reports]
    return next(filter(None, found), None)


def discard_divergence(attempt: Attempt | None) -> None:
    if attempt and (found := divergence_in(attempt)):
        Path(found["values"]).unlink(missing_ok=True)


def with_divergence(record: Record, attempt: Attempt, reproducers: Reproducers) -> Record:
    if (found := divergence_in(attempt)) is None:
        return record
    values = Path(found["values"])
    try:
        diagnosis = with_reproducer(
            Call.from_json(found["call"]), _NOT_CLOSE, lambda: values, reproducers, found["compare"]
        )
    finally:
        values.unlink(missing_ok=True)
    diagnosis = diagnosis._replace(lines=[found["message"], *diagnosis.lines])
    return replace(_told(record, diagnosis), kind="wrong-result")


def with_diagnosis(
    plan: Plan,
    record: Record,
    attempt: Attempt,
    rerun_traced: Callable[[str, str], Attempt | None],
    reproducers: Reproducers,
) -> Record:
    wanted = record.outcome in ("fail", "crash") and not record.marked_xfail and not record.diagnosis
    if not wanted or plan.route is Route.IMPORT or record.kind == "cpu-fallback":
        return record

    def rerun(folder: str, save_inputs_of: str) -> Death | str | None:
        again = rerun_traced(folder, save_inputs_of)
        discard_divergence(again)
        return _ending(again, observe(plan, again)) if again else None

    return _told(record, diagnose(_ending(attempt, record) or "", rerun, reproducers))


def _ending(attempt: Attempt, record: Record) -> Death | str | None:
    if record.outcome != "fail":
        return attempt.death
    # pytest leaves the type out of a failed assert's message.
    named = record.message.partition(":")[0].endswith(record.exception)
    return record.message if named else f"{record.exception}: {record.message}"


def _told(record: Record, diagnosis: Diagnosis) -> Record:
    # A missing operator's own message names the overload that lacks the kernel, which is the one to ask for.
    op = record.op if record.kind == "missing-op" and record.op else diagnosis.op or record.op
    return replace(record, op=op, repro=diagnosis.repro, diagnosis=tuple(diagnosis.lines))
