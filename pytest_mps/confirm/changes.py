"""Which of a run's changes may go into the manifest, so that the next run is green and no healthy test is listed."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from pytest_mps.confirm import expiry
from pytest_mps.confirm.bisect import Culprits
from pytest_mps.confirm.crashes import Crashes
from pytest_mps.confirm.dependencies import tests_parted_from_dependencies
from pytest_mps.confirm.failures import Failures
from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import OutOfTime, is_crash
from pytest_mps.confirm.state import PARTED, USE_RETRIES, ConfirmationState, isolate_it
from pytest_mps.manifest.matching import Expectations
from pytest_mps.manifest.update import PASSES_TO_END
from pytest_mps.model.kinds import KINDS
from pytest_mps.model.records import Record
from pytest_mps.report.wording import count

_DEVICE_KINDS = {name for name, kind in KINDS.items() if kind.may_break_device}
_CANARIES = 30


def first_victim_of_lost_device(run: NextRun) -> int | None:
    """Return the first test with a device error, if tests that passed before it now have one too."""
    records = run.records
    first = next(
        (t for t, record in records.items() if record.kind in _DEVICE_KINDS and not run.expected(record)), None
    )
    if first is None:
        return None
    passed = [test for test, record in records.items() if test < first and record.outcome == "pass"]
    canaries = sorted({*passed[:: len(passed) // _CANARIES + 1], *passed[-3:]})
    return first if any(record.kind in _DEVICE_KINDS for record in run.rerunner.run(canaries).values()) else None


def confirm(run: NextRun, say: Callable[[str], None], runs_ahead: bool) -> dict[int, Record]:
    """Confirm each change by reruns, and return the new records.

    Crashes come first, since listing one changes which tests share a process.
    """
    state, culprits = ConfirmationState(run), Culprits(run)
    crashes, failures = Crashes(run, state, culprits, say, runs_ahead), Failures(run, state, culprits, say)
    try:
        while crashes.settle() or failures.settle():
            pass
        crashes.release_bystanders()
    except OutOfTime:
        say("The search has used up its time.")
        crashes.give_up()
        for test in state.open_tests():
            state.leave_unlisted(test, USE_RETRIES if is_crash(run.records[test]) else isolate_it(run.records[test]))
    _spare_parted_tests(run, state)
    failures.settle_vanished()
    return state.records()


def _spare_parted_tests(run: NextRun, state: ConfirmationState) -> None:
    """Leave unlisted the tests that fail only because they lack earlier ones, as they will next time too."""
    failures = [
        test
        for test, record in state.records().items()
        if record.confirmation.status == "confirmed" and record.as_listed.startswith("fail") and test not in run.apart
    ]
    for test in tests_parted_from_dependencies(run, failures):
        state.leave_unlisted(test, PARTED)


def try_old_entries(
    run: NextRun, records: Sequence[Record], expectations: Expectations, say: Callable[[str], None]
) -> dict[int, Record]:
    """Return the records of tests whose automatic flaky or `isolate` entry can go."""
    flaky, isolated = [], defaultdict(list)
    for test in run.records:
        record = records[test]
        entry = expectations.of(record.nodeid, record.environment, record.dtype).entry
        if entry and entry.automatic and entry.flaky and not record.confirmation.status:
            flaky.append(test)
        isolation = expectations.automatic_isolation(record.nodeid, record.environment)
        if isolation and not is_crash(run.records[test]):
            isolated[isolation.note].append(test)
    found = {}
    if flaky:
        say(f"Rerunning {count(len(flaky), 'flaky test')} up to {PASSES_TO_END} times.")
        found = {
            test: records[test].with_confirmation(passes=PASSES_TO_END) for test in expiry.steady_tests(run, flaky)
        }
    if isolated:
        everything = [test for group in isolated.values() for test in group]
        say(f"Trying {count(len(everything), 'isolated test')} with the others.")
        if not expiry.can_share(run, everything):
            groups = isolated.values() if len(isolated) > 1 else ()
            everything = [test for group in groups if expiry.can_share(run, group) for test in group]
        found |= {test: found.get(test, records[test]).with_confirmation(shares=True) for test in everything}
    return found
