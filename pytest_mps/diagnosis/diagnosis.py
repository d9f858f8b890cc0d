"""From a crash or failure to its operator and reproducer, for tests and scripts alike."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pytest_mps.diagnosis.calls import OperatorCall
from pytest_mps.diagnosis.reproducers import Reproducers
from pytest_mps.diagnosis.trail import Culprit, Failure, Trail
from pytest_mps.model.crash import Crash
from pytest_mps.protocol.events import SavedDivergence

# Runs the work again under a tracer, given a folder and the operator whose inputs to save. It answers with the
# crash, or the error as "TypeError: message", or None if all went well.
TracedRerun = Callable[[str, str], Crash | str | None]
# What `torch.testing.assert_close` raises in the reproducer of a wrong result.
_NOT_CLOSE = Failure("AssertionError", "", False)


class Diagnosis(NamedTuple):
    """What was found, as lines for people, with the operator and the reproducer's path."""

    lines: list[str]
    op: str = ""
    repro: str = ""


def failure_from(ending: Crash | str) -> Failure:
    return Failure.of_crash(ending) if isinstance(ending, Crash) else Failure.of_error(ending)


def message_of(ending: Crash | str) -> str:
    """Return the text of a crash or error, unshortened."""
    return "\n".join([ending.ending, *ending.native]) if isinstance(ending, Crash) else ending.strip()


def diagnose(original: Crash | str, rerun: TracedRerun, reproducers: Reproducers) -> Diagnosis:
    failure = failure_from(original)
    what = "crash" if failure.crashed else "failure"
    with tempfile.TemporaryDirectory(prefix="pytest-mps-") as scratch:

        def trace(save_inputs_of: str) -> Culprit | str:
            folder = tempfile.mkdtemp(dir=scratch)
            ending = rerun(folder, save_inputs_of)
            if ending is None:
                return f"The {what} goes away under the tracer, so it depends on timing, on chance or on earlier work."
            if failure_from(ending).ending != failure.ending:
                other = message_of(ending).partition("\n")[0][:200]
                return f"Under the tracer it ends in another way ({other}), so no operator is named."
            trail = Trail(Path(folder))
            found = trail.running_at(ending) if isinstance(ending, Crash) else trail.raiser_of(failure_from(ending))
            return found or f"The {what} is outside any operator."

        culprit = trace("")
        if isinstance(culprit, str):
            return Diagnosis([culprit])
        call = culprit.call

        def saved_values() -> Path | None:
            again = trace(call.op)
            same = isinstance(again, Culprit) and again.call.arguments == call.arguments and again.values.exists()
            return again.values if same and isinstance(again, Culprit) else None

        ending = call.error or original
        return _with_reproducer(call, failure_from(ending), message_of(ending), saved_values, reproducers)


def diagnose_divergence(divergence: SavedDivergence, reproducers: Reproducers) -> Diagnosis:
    """Write the reproducer of a wrong result. The file of its inputs is missing if the call ran on another host."""
    call, values, message = OperatorCall.from_json(divergence.call), Path(divergence.values), divergence.message
    found = _with_reproducer(
        call, _NOT_CLOSE, message, lambda: values if values.exists() else None, reproducers, divergence.compare
    )
    return found._replace(lines=[message, *found.lines])


def _with_reproducer(
    call: OperatorCall,
    failure: Failure,
    message: str,
    saved_values: Callable[[], Path | None],
    reproducers: Reproducers,
    compare: tuple[int, float] | None = None,
) -> Diagnosis:
    script, report = reproducers.make(call, failure, message, saved_values, compare)
    repro = os.path.relpath(script) if script else ""
    lines = [
        f"reproducer: {repro or 'none, since the call does not fail alone'}",
        f"bug report: {os.path.relpath(report)}",
    ]
    return Diagnosis([*call.describe(), *lines], call.op, repro)
