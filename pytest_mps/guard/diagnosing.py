"""The guard's side of `--mps-diagnose` and `--mps-compare`."""

from pytest_mps.diagnosis.diagnosis import Diagnosis, diagnose, diagnose_divergence
from pytest_mps.diagnosis.reproducers import Reproducers
from pytest_mps.guard.reruns import Reruns
from pytest_mps.model.crash import Crash
from pytest_mps.model.outcomes import Outcome, Phase
from pytest_mps.model.records import Record
from pytest_mps.protocol.events import Result, SavedDivergence


def with_divergence(record: Record, found: SavedDivergence, reproducers: Reproducers) -> Record:
    return _told(record, diagnose_divergence(found, reproducers))._replace(kind="wrong-result")


def with_diagnosis(result: Result, reruns: Reruns, reproducers: Reproducers) -> Record:
    record = result.record
    wanted = record.outcome in (Outcome.FAIL, Outcome.CRASH) and not record.marked_xfail and not record.diagnosis
    if not wanted or record.phase is Phase.IMPORT or record.kind == "cpu-fallback":
        return record

    def rerun(folder: str, save_inputs_of: str) -> Crash | str | None:
        again = reruns.run([result], trace=(folder, save_inputs_of))
        return _ending(again[0]) if again else None

    return _told(record, diagnose(_ending(result) or "", rerun, reproducers))


def _ending(result: Result) -> Crash | str | None:
    record = result.record
    if record.outcome is not Outcome.FAIL:
        return result.crash
    # pytest leaves the type out of a failed assert's message.
    named = record.message.partition(":")[0].endswith(record.exception)
    return record.message if named else f"{record.exception}: {record.message}"


def _told(record: Record, diagnosis: Diagnosis) -> Record:
    # A missing operator's own message names the overload that lacks the kernel, which is the one to ask for.
    op = record.op if record.kind == "missing-op" and record.op else diagnosis.op or record.op
    return record._replace(op=op, repro=diagnosis.repro, diagnosis=tuple(diagnosis.lines))
