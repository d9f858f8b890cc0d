"""Which of a run's changes may go into the manifest, so that the next run is green and no healthy test is listed."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from pytest_mps.guard import expiry
from pytest_mps.guard.confirming_deaths import Deaths
from pytest_mps.guard.confirming_failures import Failures
from pytest_mps.guard.culprits import Culprits
from pytest_mps.guard.evidence import PARTED, USE_RETRIES, Evidence, isolate_it
from pytest_mps.guard.lab import OutOfTime, dies
from pytest_mps.guard.next_run import NextRun
from pytest_mps.guard.parting import deprived_tests
from pytest_mps.manifest.matching import Expectations
from pytest_mps.manifest.update import PASSES_TO_END
from pytest_mps.model.records import Record
from pytest_mps.report.wording import count

# After these, the GPU or its shader compiler may be broken for every process on the machine.
_DEVICE_KINDS = ("graph-compile", "gpu-fault")
_CANARIES = 30


def first_victim_of_lost_device(run: NextRun) -> int | None:
    """The device counts as lost if tests that passed before its first error now have such errors too."""
    records = run.records
    first = next(
        (t for t, record in records.items() if record.kind in _DEVICE_KINDS and not run.expected(record)), None
    )
    if first is None:
        return None
    passed = [test for test, record in records.items() if test < first and record.outcome == "pass"]
    canaries = sorted({*passed[:: len(passed) // _CANARIES + 1], *passed[-3:]})
    return first if any(record.kind in _DEVICE_KINDS for record in run.lab.run(canaries).values()) else None


def confirm(run: NextRun, say: Callable[[str], None], runs_ahead: bool) -> dict[int, Record]:
    """The records that have changed. Deaths come first, since listing one changes what other tests share."""
    evidence, culprits = Evidence(run), Culprits(run)
    deaths, failures = Deaths(run, evidence, culprits, say, runs_ahead), Failures(run, evidence, culprits, say)
    try:
        while deaths.settle() or failures.settle():
            pass
    except OutOfTime:
        say("The search has used up its time.")
        deaths.give_up()
        for test in evidence.open_tests():
            evidence.leave_unlisted(test, USE_RETRIES if dies(run.records[test]) else isolate_it(run.records[test]))
    _spare_deprived_tests(run, evidence)
    failures.settle_vanished()
    return evidence.records()


def _spare_deprived_tests(run: NextRun, evidence: Evidence) -> None:
    """A failure alone is not the test's own if it only lacks earlier tests, as it will in the next run too."""
    failures = [
        test
        for test, record in evidence.records().items()
        if record.confirmation == "confirmed" and record.as_listed.startswith("fail") and test not in run.apart
    ]
    for test in deprived_tests(run, failures):
        evidence.leave_unlisted(test, PARTED)


def try_old_entries(
    run: NextRun, records: Sequence[Record], expectations: Expectations, say: Callable[[str], None]
) -> dict[int, Record]:
    """The records of tests whose automatic flaky or `isolate` entry can go."""
    flaky, isolated = [], defaultdict(list)
    for test in run.records:
        record = records[test]
        entry = expectations.of(record.nodeid, record.environment, record.dtype).entry
        if entry and entry.automatic and entry.flaky and not record.confirmation:
            flaky.append(test)
        isolation = expectations.automatic_isolation(record.nodeid, record.environment)
        if isolation and not dies(run.records[test]):
            isolated[isolation.note].append(test)
    found = {}
    if flaky:
        say(f"Rerunning {count(len(flaky), 'flaky test')} up to {PASSES_TO_END} times.")
        found = {test: records[test]._replace(passes=PASSES_TO_END) for test in expiry.steady_tests(run, flaky)}
    if isolated:
        everything = [test for group in isolated.values() for test in group]
        say(f"Trying {count(len(everything), 'isolated test')} with the others.")
        if not expiry.can_share(run, everything):
            groups = isolated.values() if len(isolated) > 1 else ()
            everything = [test for group in groups if expiry.can_share(run, group) for test in group]
        found |= {test: found.get(test, records[test])._replace(shares=True) for test in everything}
    return found
