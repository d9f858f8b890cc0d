"""Running one test by pytest's real protocol while holding its reports back.

The supervisor and the process that runs a test split the hooks between them: the protocol, with every
plugin's wrappers, runs only where the test runs, and reports are logged only in the supervisor, once.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import pytest

from pytest_mps import compat

_PROTOCOL = "pytest_runtest_protocol"
_REPORTING = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")
_MESSAGE_CHARS = 4000


class Error(NamedTuple):
    exception: str
    message: str
    of_wide_fixture: bool


def set_error(report: pytest.TestReport, exception: str, message: str, of_wide_fixture: bool = False) -> None:
    vars(report)["mps_error"] = (exception, message[:_MESSAGE_CHARS], of_wide_fixture)


def fail_report(report: pytest.TestReport, message: str) -> None:
    """Fail a phase that raised nothing."""
    report.outcome, report.longrepr = "failed", message
    vars(report).pop("wasxfail", None)
    set_error(report, "", message)


def error_of(report: pytest.TestReport) -> Error | None:
    error = vars(report).get("mps_error")
    return Error(*error) if error else None


def drop_error(report: pytest.TestReport) -> None:
    vars(report).pop("mps_error", None)


def mark_spoiled(report: pytest.TestReport) -> None:
    """Says that the process which made `report` must run no further test."""
    vars(report)["mps_spoiled"] = True


class Observer:
    """A plugin that is registered only while tests run."""

    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._config = config = session.config
        self._on_report: Callable[[pytest.TestReport], None]
        self._failures_left = 0
        self._subtest_failed = False
        # Whether the last test did anything but pass or skip, and whether it spoiled this process.
        self.troubled = self.spoiled = False
        self._protocol = [
            hook for hook in compat.hook_implementations(config, _PROTOCOL) if hook.plugin_name != "pytest_forked"
        ]
        self._logging = config.pluginmanager.get_plugin("logging-plugin")

    @contextlib.contextmanager
    def running_tests(self, on_report: Callable[[pytest.TestReport], None]) -> Iterator[None]:
        self._on_report = on_report
        self._config.pluginmanager.register(self)
        hooks = {name: compat.hook_implementations(self._config, name) for name in (_PROTOCOL, *_REPORTING)}
        saved = {name: list(implementations) for name, implementations in hooks.items()}
        hooks[_PROTOCOL][:] = self._protocol
        for name in _REPORTING:
            hooks[name][:] = [hook for hook in saved[name] if hook.plugin in (self, self._logging)]
        try:
            yield
        finally:
            for name, implementations in hooks.items():
                implementations[:] = saved[name]
            self._config.pluginmanager.unregister(self)

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, failures_left: int) -> None:
        self._failures_left = failures_left
        self.troubled = self.spoiled = self._subtest_failed = False
        self._config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo is not None and (report.failed or hasattr(report, "wasxfail")):
            error = call.excinfo.value
            wide = call.when == "teardown" and compat.raised_by_wide_fixture(error)
            set_error(report, type(error).__name__, call.excinfo.exconly(), wide)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.spoiled |= vars(report).pop("mps_spoiled", False)
        self.troubled |= self.spoiled or not (report.passed or report.skipped) or "mps_error" in vars(report)
        if report.failed:
            self._count_failure(report)
        elif self._subtest_failed and report.when == "call":
            # pytest fails the parent of a failed subtest in this hook, from state that only this process has.
            self._config.hook.pytest_report_teststatus(report=report, config=self._config)
        self._on_report(report)

    def _count_failure(self, report: pytest.TestReport) -> None:
        self._subtest_failed |= compat.is_subtest(report)
        self._failures_left -= 1
        if self._failures_left == 0:
            # As in plain pytest, this ends the subtests and tears everything down with this test.
            self._session.shouldfail = f"stopping after {self._config.getoption('maxfail')} failures"


@contextlib.contextmanager
def protocol_taken_over(config: pytest.Config, plugin: object) -> Iterator[None]:
    """Make `plugin` the only implementation of the protocol hook in this process."""
    config.pluginmanager.register(plugin)
    hooks = compat.hook_implementations(config, _PROTOCOL)
    saved = list(hooks)
    hooks[:] = [hook for hook in saved if hook.plugin is plugin]
    try:
        yield
    finally:
        hooks[:] = saved
        config.pluginmanager.unregister(plugin)
