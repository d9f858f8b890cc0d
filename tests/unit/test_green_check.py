"""The green check, on journals that are written by hand."""

import pytest

from pytest_mps.guard import green
from pytest_mps.guard.ledger import Ledger
from pytest_mps.model.crash import Crash
from pytest_mps.model.environment import Environment
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record
from pytest_mps.protocol import events as e
from pytest_mps.protocol.status import Stage

ID = "a.py::t"
ABORT = Crash(Outcome.CRASH, "SIGABRT")
FAILED_CALL = e.Failed(ID, "call", "assert 0")


def finished(outcome="pass", verdict="passed", retried=(), **more):
    record = Record(ID, Outcome(outcome), Environment("cpu"), verdict=verdict, retried=retried)
    return e.TestFinished(e.Result(0, None, record, "p-0", **more))


def crashed(stage, in_test=False, listed=(), name=""):
    return e.Crashed(ABORT, stage, name, 0.0, e.Running(0, "p-0", ID, ID, listed) if in_test else None, ID)


IN_CALL = crashed(Stage.CALL, in_test=True)
# A journal after the selection of one test, and what is wrong with it: None for nothing, else the ids of its faults.
JOURNALS = {
    "a pass": ([finished()], None),
    "a known crash": ([IN_CALL, finished("crash", "xfailed", crash=ABORT)], None),
    "a crash that passes on a retry": ([IN_CALL, finished(retried=("crash",))], None),
    "a failure that a plugin retried": ([FAILED_CALL, finished(failures=((ID, "call"),))], None),
    "a listed crash ahead, then a pass": ([crashed(Stage.CALL, True, ("pass", "crash")), finished()], None),
    "pytest.exit after a failure": ([finished("fail", "failed"), e.EndedEarly(on_request=True)], None),
    "a new failure": ([finished("fail", "failed")], []),
    "pytest.exit after a crash": ([IN_CALL, finished("crash", "failed", crash=ABORT), e.EndedEarly(True)], []),
    "no outcome": ([], [ID]),
    "two outcomes": ([finished(), finished()], [ID]),
    "a crash, then a pass that nobody asked for": ([IN_CALL, finished()], [ID]),
    "a failed report under a pass": ([FAILED_CALL, finished()], [ID]),
    "a collection error": ([e.Failed("b.py", "collect", "ImportError"), finished()], ["b.py"]),
    "a crash between tests": ([finished(), crashed(Stage.BETWEEN_TESTS)], [e.BETWEEN_TESTS]),
    "a crash in a scoped fixture": ([finished(), crashed(Stage.TEARDOWN, name="a.py::<f>")], ["a.py::<f>"]),
    "a crash at exit": ([finished(), crashed(Stage.EXIT)], [e.SESSION_END]),
}


@pytest.mark.parametrize("name", JOURNALS)
def test_only_a_journal_that_accounts_for_everything_is_green(name):
    events, wrong = JOURNALS[name]
    ledger = Ledger()
    for event in (e.Selected({0: ID}), *events):
        ledger.add(event)
    faults = green.faults_of(ledger)
    assert [fault.nodeid for fault in faults] == (wrong or [])
    assert green.exit_code(0, ledger, faults) == (wrong is not None)
    assert green.exit_code(2, ledger, faults) == 2
