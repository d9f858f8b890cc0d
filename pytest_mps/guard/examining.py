"""What reruns add to a run's results: confirmation and diagnosis."""

import time
from collections.abc import Callable, Mapping

from pytest_mps.confirm import changes as confirmation
from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import Rerunner, same
from pytest_mps.confirm.state import confirmed, flaky, isolate_it, list_it
from pytest_mps.diagnosis.reproducers import Reproducers
from pytest_mps.guard.diagnosing import with_diagnosis, with_divergence
from pytest_mps.guard.reruns import Reruns, RunStopped
from pytest_mps.manifest import moves, text
from pytest_mps.manifest.matching import Expectations
from pytest_mps.manifest.verdict import explains
from pytest_mps.model.records import Record
from pytest_mps.protocol.events import Result, RunFinished, RunStarted, Unusable
from pytest_mps.protocol.stops import device_lost
from pytest_mps.report.wording import count

# For searches, and again for trying old entries: this many seconds, or this many times the run if that is more.
_BUDGET_SECONDS, _BUDGET_RUNS = 300, 3
_RANDOM_ID = "Its id differs from run to run. Give it a fixed id, or"


def examine(
    results: list[Result],
    run_started: RunStarted,
    run_finished: RunFinished,
    reruns: Reruns,
    say: Callable[[str], None],
) -> None:
    """Confirm and diagnose as the settings ask, and replace the results that this adds to."""
    settings = run_started.settings
    if settings.confirm and not run_finished.setup_only:
        _confirm_changes(results, run_started, run_finished, reruns, say)
    reproducers = Reproducers(settings.repro_dir, settings.emulate, run_started.began)
    for position, result in enumerate(results):
        if result.divergence:
            result = result._replace(record=with_divergence(result.record, result.divergence, reproducers))
        if settings.diagnose:
            result = result._replace(record=with_diagnosis(result, reruns, reproducers))
        results[position] = result


def _confirm_changes(
    results: list[Result],
    run_started: RunStarted,
    run_finished: RunFinished,
    reruns: Reruns,
    say: Callable[[str], None],
) -> None:
    devices = [device.type for device in run_started.devices]
    manifest, records = text.parse(run_started.manifest_text, merging=True), (result.record for result in results)
    manifest = moves.settled(manifest, run_finished.info.moves, records, devices)
    expectations = Expectations(manifest, devices, run_started.settings.exact)

    def expected(record: Record) -> bool:
        return explains(expectations.of(record.nodeid, record.environment, record.dtype), record)

    def keep(records: dict[int, Record]) -> None:
        for test, record in records.items():
            results[test] = results[test]._replace(record=record)

    changed = {test: result for test, result in enumerate(results) if not expected(result.record)}
    if changed:
        say(f"Confirming {count(len(changed), 'change')} in new processes.")
    budget = max(_BUDGET_SECONDS, _BUDGET_RUNS * (time.time() - run_started.began))
    run = NextRun(results, Rerunner(results, reruns.run, budget), expected)
    if (victim := confirmation.first_victim_of_lost_device(run)) is not None:
        record = results[victim].record
        problem = Unusable(record.environment.device, f"tests that passed earlier now end in {record.kind}")
        earlier = run.before(victim) or [test for test in run.records if test < victim]
        raise RunStopped(device_lost(problem, [results[t].nodeid for t in earlier if run.records[t].outcome != "skip"]))
    keep({test: _import_again(result, reruns) for test, result in changed.items() if not result.process})
    keep(confirmation.confirm(run, say, run_finished.info.runs_ahead))
    if run_finished.whole and run_started.settings.isolate == "shared":
        run.rerunner.seconds_left = budget
        keep(confirmation.try_old_entries(run, [result.record for result in results], expectations, say))
    keep({test: _with_lasting_ids(result.record, reruns.unstable_ids) for test, result in enumerate(results)})


def _with_lasting_ids(record: Record, unstable: Mapping[str, str | None]) -> Record:
    """Give a test and its culprits the ids to list them under, where two collections have disagreed on theirs."""
    if record.confirmation.status in ("confirmed", "flaky") and record.nodeid in unstable:
        if stable := unstable[record.nodeid]:
            record = record._replace(nodeid=stable)
        else:
            advice = list_it(record, _RANDOM_ID, (record.as_listed, *record.confirmation.alone))
            record = record.with_confirmation(status="", advice=advice)
    culprits = [unstable.get(nodeid, nodeid) for nodeid in record.confirmation.culprits]
    if None in culprits:
        return record.with_confirmation(cured=False, advice=isolate_it(record))
    return record.with_confirmation(culprits=tuple(filter(None, culprits)))


def _import_again(result: Result, reruns: Reruns) -> Record:
    again = reruns.import_again(result)
    return confirmed(result.record, again) if same(again, result.record) else flaky(result.record, [again])
