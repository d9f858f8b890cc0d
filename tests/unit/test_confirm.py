"""Confirmation, on the convergence campaign's suites. Their tests are played in memory, so that many can be tried."""

import itertools
import random

import pytest
from convergence import OUTCOMES, draw_suite

from pytest_mps.confirm.changes import confirm
from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import Rerunner
from pytest_mps.model.environment import Environment
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record
from pytest_mps.protocol.events import Result


class Machine:
    """Plays the steps of `tests/support/plugins/ailments.py`. Each call of `run_once` stands for a new process."""

    def __init__(self, steps_of, seed):
        self.steps_of, self.rng, self.numbers = steps_of, random.Random(seed), itertools.count()

    def run_once(self, tests, until_leak=False, own_file=False):
        process, state, results = f"queue-{next(self.numbers)}", [], []
        for test in tests:
            outcome, _, exception = self.play(self.steps_of[test.nodeid], state).partition(":")
            record = test.record.rerun(Outcome(outcome))._replace(exception=exception)
            results.append(Result(test.test, None, record, process))
            if outcome == "crash":
                break
        return results

    def play(self, steps, state):
        if state.count("wear") >= 3 and ("late" in state or self.rng.random() < 0.5):
            return "crash"
        state += ["late"] * (state.count("wear") >= 3)
        for step in steps:
            word, _, name = step.partition(" ")
            if word in ("needs", "skips_without") and f"build {name}" not in state:
                return "fail:Failed" if word == "needs" else "skip"
            if word.endswith("_after") and f"leak {name}" in state:
                return "crash" if word == "crashes_after" else "fail:AssertionError"
            if word in OUTCOMES:
                return OUTCOMES[word]
            state.append(step)
        return "pass"


def confirmed(files, seed=0):
    """Run and confirm a suite. Return each test's steps, the outcomes to list, the tests to isolate, and the advice."""
    steps_of = {
        f"test_{file}.py::test_{function}[{case}]": steps
        for file, functions in enumerate(files)
        for function, cases in enumerate(functions)
        for case, steps in enumerate(cases)
    }
    machine, results = Machine(steps_of, seed), []
    tests = [Result(n, None, Record(nodeid, Outcome.PASS, Environment("cpu")), "") for n, nodeid in enumerate(steps_of)]
    while len(results) < len(tests):
        results += machine.run_once(tests[len(results) :])
    run = NextRun(results, Rerunner(results, machine.run_once, 60), lambda record: record.outcome in ("pass", "skip"))
    records = confirm(run, lambda line: None, runs_ahead=True).values()
    listed = {r.nodeid: r.as_listed for r in records if r.confirmation.status in ("confirmed", "flaky")}
    isolated = {nodeid for r in records if r.confirmation.cured for nodeid in r.confirmation.culprits}
    return steps_of, listed, isolated, [r.confirmation.advice for r in records if r.confirmation.advice]


# The single seeds hide a test's need for an earlier one behind a crash.
@pytest.mark.parametrize("seeds", [range(600), (745, 1071, 1345, 1536, 2058, 3996, 8329)], ids=["drawn", "hidden"])
def test_no_healthy_test_is_listed_and_no_faulty_one_is_hidden(seeds):
    advised = 0
    for seed in seeds:
        steps_of, listed, _, advice = confirmed(draw_suite(random.Random(seed)), seed)
        faulty = {nodeid for nodeid, steps in steps_of.items() if not OUTCOMES.keys().isdisjoint(steps)}
        assert listed.keys() <= faulty, seed
        assert advice or listed.keys() == faulty, seed
        advised += bool(advice)
    assert advised < 30


@pytest.mark.parametrize("seed", [2869, 6519])
def test_a_bystander_that_a_moving_crash_has_made_a_suspect_is_not_isolated(seed):
    steps_of, _, isolated, _ = confirmed(draw_suite(random.Random(seed)), seed)
    harmful = {nodeid for nodeid, steps in steps_of.items() if any(step.startswith(("leak", "wear")) for step in steps)}
    assert isolated
    assert {nodeid.partition("::")[0] for nodeid in isolated} <= {nodeid.partition("::")[0] for nodeid in harmful}


def test_both_polluters_of_a_victim_are_isolated():
    _, listed, isolated, advice = confirmed([[[["leak 0"]], [["leak 0"]], [["fails_after 0"]]]])
    assert (listed, isolated, advice) == ({}, {"test_0.py::test_0[0]", "test_0.py::test_1[0]"}, [])


def test_two_functions_are_isolated_in_a_file_that_cannot_be():
    functions = [[["build 0"]], [["skips_without 0"]], [["leak 0"], ["crashes_after 0"]], [["wear"]] * 4]
    _, listed, isolated, advice = confirmed([functions, [[[], []]]])
    assert (listed, advice) == ({}, [])
    assert {nodeid.partition("[")[0] for nodeid in isolated} == {"test_0.py::test_2", "test_0.py::test_3"}


def test_a_polluter_that_another_test_needs_is_not_isolated():
    _, listed, isolated, advice = confirmed([[[["leak 0", "build 0"]], [["skips_without 0"]], [["fails_after 0"]]]])
    assert (listed, isolated, len(advice)) == ({}, set(), 1)
