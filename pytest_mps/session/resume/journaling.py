"""Journals what pytest's reporting is given, as it is given, and ends each test with its result."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pytest

from pytest_mps.compat.pytest import is_subtest, junit_writer
from pytest_mps.protocol import events as e
from pytest_mps.session.resume.item_index import ItemIndex
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.attempt import Step, final_steps
from pytest_mps.session.runtest.report_data import detach


class JournalWriter:
    """Journals each report. It only listens: a test that runs in place is reported exactly as without us."""

    def __init__(self, config: pytest.Config, state: RunState, item_index: ItemIndex) -> None:
        self._config = config
        self._state = state
        self._item_index = item_index
        self._junit = junit_writer(config)
        self._suite_properties = len(self._junit.global_properties) if self._junit else 0
        self._item: pytest.Item | None = None
        # The test whose protocol is under way, and its reports so far.
        self._test: int | None = None
        self.steps: list[Step] = []
        # Reports of tests that a plugin runs outside their own protocol, as to run several at once.
        self._unannounced: dict[int, list[Step]] = defaultdict(list)

    def begin(self, test: int, item: pytest.Item) -> None:
        """Attribute the reports that follow to this test."""
        self._test, self._item, self.steps = test, item, []

    def end(self) -> None:
        self._test = None

    def finish(self, result: e.Result) -> None:
        """Record a test's final outcome."""
        self._state.write(e.TestFinished(result))
        self._state.finish(result)
        self._config.hook.pytest_mps_test_finished(result=result)

    def unannounced_tests(self) -> Iterator[tuple[int, list[Step]]]:
        """Journal and yield each test that has run outside its own protocol, up to its teardown."""
        for test, steps in list(self._unannounced.items()):
            if steps[-1].report.when == "teardown":
                del self._unannounced[test]
                self._state.write(e.LogStarted(test))
                for step in steps:
                    self._state.write(e.Logged(self.serialized(step.report), step.data))
                yield test, steps

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._test is not None and self._other_test(nodeid) is None:
            self._log_start(self._test)

    def _log_start(self, test: int) -> None:
        self._state.open_test = test
        self._state.write(e.LogStarted(test))

    def _other_test(self, nodeid: str) -> int | None:
        """Return the number of the test with this id, unless it is the one under way."""
        if self._test is not None and self._item is not None and nodeid == self._item.nodeid:
            return None
        return self._item_index.number_of_id(nodeid, self._state.results)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = detach(report)
        # A copy, since a plugin that retries may change the report and log it again.
        step = Step(copy.copy(report), data, logged=True)
        if (other := self._other_test(report.nodeid)) is not None:
            self._unannounced[other].append(step)
        elif self._test is not None:
            if self._state.open_test != self._test:  # A plugin that runs tests itself need not log their start.
                self._log_start(self._test)
            self.steps.append(step)
            serialized = self.serialized(report)
            if self._fails_by_subtests(report):
                serialized |= {"outcome": "failed", "longrepr": "contains failed subtests"}
            self._state.write(e.Logged(serialized, data))

    def _fails_by_subtests(self, report: pytest.TestReport) -> bool:
        """Return whether a passed report has failed subtests. pytest fails it only as it prints it."""
        if report.when != "call" or not report.passed or is_subtest(report):
            return False
        uses_fixture = "subtests" in getattr(self._item, "fixturenames", ())
        return uses_fixture and any(step.report.failed for step in final_steps(self.steps))

    def serialized(self, report: pytest.TestReport) -> dict[str, Any]:
        """Return a report as data. With a teardown report, also journal the test's JUnit properties."""
        if report.when == "teardown" and self._junit:
            self._write_junit_properties(report.nodeid)
        data: dict[str, Any] = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        return data

    def _write_junit_properties(self, nodeid: str) -> None:
        """Journal what `record_xml_attribute` and `record_testsuite_property` gave the JUnit writer."""
        for name, value in self._junit.global_properties[self._suite_properties :]:
            self._state.write(e.JunitProperty("", name, value))
        self._suite_properties = len(self._junit.global_properties)
        if self._test is not None and "record_xml_attribute" in getattr(self._item, "fixturenames", ()):
            for name, value in self._junit.node_reporter(nodeid).attrs.items():
                self._state.write(e.JunitProperty(nodeid, name, value))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str, nodeid: str) -> None:
        # The hook is historic, so registering this plugin repeats the warnings that were replayed.
        if when == "runtest" and self._item is not None:
            text, kind = str(warning_message.message), warning_message.category
            place = warning_message.filename, warning_message.lineno
            self._state.write(e.Warned(nodeid, text, kind.__module__, kind.__qualname__, *place))
