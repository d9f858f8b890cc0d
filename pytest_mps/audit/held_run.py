"""One run of a test whose reports are held back, since another run may take its place."""

import re
import traceback
from typing import Any

import pytest

from pytest_mps.compat.pytest import item_hooks_through, run_protocol_after
from pytest_mps.model.kinds import NO_CUDA
from pytest_mps.session.runtest.report_data import data_of


class HeldRun:
    """Holds what a run of a test would have logged."""

    def __init__(self) -> None:
        self.reports: list[pytest.TestReport] = []
        # What its phases and subtests have raised, skips aside.
        self.errors: list[BaseException] = []
        self._calls: list[tuple[str, dict[str, Any]]] = []

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, plugin: object) -> None:
        """Run the test by the protocol that would have run it without `plugin`."""
        with item_hooks_through(item.session, lambda hooks: _HoldingHooks(hooks, self._calls)):
            run_protocol_after(plugin, item, nextitem)
        self.reports = [given["report"] for name, given in self._calls if name == "pytest_runtest_logreport"]

    def log(self, item: pytest.Item) -> None:
        for name, given in self._calls:
            getattr(item.ihook, name)(**given)

    @property
    def failed(self) -> bool:
        return any(report.failed for report in self.reports)

    @property
    def skipped(self) -> bool:
        return any(report.skipped and not hasattr(report, "wasxfail") for report in self.reports)

    @property
    def was_set_up(self) -> bool:
        return all(report.passed for report in self.reports if report.when == "setup")

    @property
    def gap(self) -> str:
        """What the test needed and the emulation lacks."""
        return next(filter(None, (data_of(report).unchecked for report in self.reports)), "")

    @property
    def lacked_cuda(self) -> bool:
        texts = ("".join(traceback.format_exception_only(error)) for error in self.errors)
        return any(re.search(NO_CUDA, text, re.IGNORECASE) for text in texts)

    @property
    def causes(self) -> set[str]:
        """The exception and the line of each failure."""
        errors = (data_of(report).error for report in self.reports if report.failed)
        return {
            f"{error.exception} at {error.site.place}" if error.site else error.exception for error in errors if error
        }

    @property
    def headline(self) -> str:
        return min(self.causes, default="no error")

    def turn_into_skip(self, item: pytest.Item, reason: str) -> None:
        self._calls = [call for call in self._calls if call[0] != "pytest_exception_interact"]
        for report in self.reports:
            if report.failed:
                report.outcome = "skipped"
                report.longrepr = (str(item.path), (item.location[1] or 0) + 1, f"Skipped: {reason}")


class _HoldingHooks:
    """Stands in for `item.ihook`. All hooks but those that log a test pass through."""

    def __init__(self, hooks: Any, calls: list[tuple[str, dict[str, Any]]]) -> None:
        self._hooks = hooks
        self._calls = calls

    def __getattr__(self, name: str) -> Any:
        if name in ("pytest_runtest_logstart", "pytest_runtest_logfinish"):
            return lambda **given: None
        if name in ("pytest_runtest_logreport", "pytest_exception_interact"):
            return lambda **given: self._calls.append((name, given))
        return getattr(self._hooks, name)
