"""Holding a test's reports back, because its verdict depends on all of them or another process will log them."""

import copy
from collections.abc import Callable
from typing import Any

import pytest

from pytest_mps.compat.pytest import is_subtest
from pytest_mps.session.resume.replay import streams_muted
from pytest_mps.session.runtest.attempt import Step, final_steps
from pytest_mps.session.runtest.report_data import detach


class DeferringHooks:
    """Stands in for `item.ihook`. All hooks but those that log a test pass through."""

    def __init__(self, hooks: Any, steps: list[Step], on_step: Callable[[Step], None]) -> None:
        self._hooks = hooks
        self._steps = steps
        self._on_step = on_step

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)

    def pytest_runtest_logstart(self, **about: object) -> None:
        """Do nothing: the runner logs the start and the finish."""

    pytest_runtest_logfinish = pytest_runtest_logstart

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A copy, since a plugin that retries may change the report and log it again.
        data = detach(report)
        self._steps.append(Step(copy.copy(report), data, original=report))
        self._on_step(self._steps[-1])

    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        """Keep the call until the verdict, since this is where IDEs learn of a failure."""
        if step := next((step for step in reversed(self._steps) if step.original is report), None):
            step.call = call


def settle_subtests(config: pytest.Config, steps: list[Step]) -> None:
    """Fail the parent of a failed subtest now. pytest does so only as it prints it, from state kept here."""
    report = steps[-1].report
    if report.when == "call" and not is_subtest(report) and any(s.report.failed for s in final_steps(steps)[:-1]):
        with streams_muted(config):
            config.hook.pytest_report_teststatus(report=report, config=config)
