"""The one check that decides whether a run may exit 0. It reads only the ledger, and knows no plugin."""

from collections import Counter
from collections.abc import Iterator

import pytest

from pytest_mps.guard.ledger import Ledger
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record
from pytest_mps.model.run_info import Fault
from pytest_mps.protocol.events import Failed, RunFinished

_NO_OUTCOME = "This test was selected, but nothing reported its outcome. A plugin or hook may have dropped it."


def faults_of(ledger: Ledger, stopped: bool = False) -> list[Fault]:
    """Return all that went wrong and that is not a test's outcome. `stopped` excuses the tests that did not run."""
    missing = () if stopped or ledger.ended_early else _tests_without_one_outcome(ledger)
    return [*ledger.faults.values(), *_unexplained_crashes(ledger), *_unexplained_reports(ledger), *missing]


def is_green(ledger: Ledger, faults: list[Fault]) -> bool:
    """Return whether pytest's exit code 0 may stand."""
    wrong = [result.record.outcome for result in ledger.results if result.record.verdict == "failed"]
    wrong_outcomes = {*wrong, *(fault.outcome for fault in faults)}
    if ledger.ended_on_request:
        # pytest.exit chooses the code for the failures that pytest has seen, but it would not have survived a crash.
        wrong_outcomes.discard(Outcome.FAIL)
    return not wrong_outcomes and not (ledger.review and ledger.review.fails)


def exit_code(code: int, ledger: Ledger, faults: list[Fault]) -> int:
    return code or (0 if is_green(ledger, faults) else pytest.ExitCode.TESTS_FAILED.value)


def exit_code_after_update(code: int, finished: RunFinished, faults: list[Fault], unexplained: list[Record]) -> int:
    """Return the exit code of a run that has updated the manifest, which excuses the outcomes that it now lists."""
    # Anything else that failed the run, such as a fixture or a coverage threshold, still does.
    if unexplained or faults or finished.cut_short or finished.others_failed:
        return pytest.ExitCode.TESTS_FAILED.value
    return 0 if finished.reports_failed else code


def _tests_without_one_outcome(ledger: Ledger) -> Iterator[Fault]:
    outcomes = Counter(result.test for result in ledger.results)
    for test, wanted in ledger.wanted.items():
        if outcomes[test] != wanted:
            text = _NO_OUTCOME if outcomes[test] < wanted else f"This test got {outcomes[test]} outcomes."
            yield Fault(ledger.nodeids[test], Outcome.FAIL.value, text)


def _unexplained_crashes(ledger: Ledger) -> Iterator[Fault]:
    """Yield each crash or timeout of a test that is not its outcome, not listed, and was not retried."""
    explained = {result.test for result in ledger.results if result.crash or result.record.retried}
    for crashed in ledger.crashes:
        if (
            (running := crashed.during)
            and running.test not in explained
            and crashed.crash.outcome not in running.listed
        ):
            where = "in a run of this test that did not give its outcome"
            yield Fault(running.nodeid, crashed.crash.outcome.value, crashed.crash.describe(where))


def _unexplained_reports(ledger: Ledger) -> Iterator[Fault]:
    """Yield each failed report that no verdict or retry accounts for, such as a collection error."""
    explained = {failure for result in ledger.results for failure in result.failures}
    of_faults = {fault.nodeid for fault in ledger.faults.values()}
    for report in ledger.failed_reports:
        if (report.nodeid, report.when) not in explained and report.nodeid not in of_faults:
            yield Fault(report.nodeid, Outcome.FAIL.value, report.text)


def unreported(ledger: Ledger, faults: list[Fault]) -> list[Fault]:
    """Return the faults that pytest has not shown, in the terminal or in JUnit XML."""
    shown = {(report.nodeid, report.text) for report in ledger.failed_reports}
    return [fault for fault in faults if (fault.nodeid, Failed.shorten(fault.text)) not in shown]
