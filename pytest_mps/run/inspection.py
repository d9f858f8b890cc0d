"""Plugins that watch a test's operators where it runs: the fallback audit and `--mps-compare`."""

import os
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_mps.devices.fallback import fallback_in_effect
from pytest_mps.devices.selection import Selection
from pytest_mps.devices.watch import DeviceWatch
from pytest_mps.diagnose.fallbacks import FallbackListener
from pytest_mps.isolation.observer import fail_report

_Reporting = Generator[None, pytest.TestReport, pytest.TestReport]


class FallbackAudit:
    def __init__(self, selection: Selection, watch: DeviceWatch, forbidden: bool) -> None:
        self._watch = watch
        self._listening = False
        self._selection = selection
        self._forbidden = forbidden
        self._heard: list[str] = []
        self._listener = FallbackListener(self._heard.append)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._listening = fallback_in_effect() == "on" and self._selection.device_of(item).type == "mps"
        if not self._listening:
            return (yield)
        import torch

        warned_always = torch.is_warn_always_enabled()
        torch.set_warn_always(True)
        self._listener.listen()
        try:
            return (yield)
        finally:
            torch.set_warn_always(warned_always)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> _Reporting:
        report = yield
        if self._listening:
            self._listener.read_stderr(self._watch.last_stderr)
        if self._heard:
            heard = vars(report)["mps_fallbacks"] = list(self._heard)
            self._heard.clear()
            if self._forbidden and report.passed:
                lines = (f"The operator '{op}' had to fall back to the CPU (--mps-fallback=error)." for op in heard)
                fail_report(report, "\n".join(lines))
        return report


class Comparison:
    def __init__(self) -> None:
        self._found: dict[str, Any] | None = None
        self._already_found = False

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        self._already_found = False
        yield from self._comparing()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        yield from self._comparing()

    def _comparing(self) -> Generator[None]:
        __tracebackhide__ = True
        if self._already_found or "torch" not in sys.modules:
            return (yield)
        from pytest_mps.diagnose.comparer import Comparer
        from pytest_mps.diagnose.modes import intercept_operators

        # Made only for a divergence, and removed by the supervisor once it has written the reproducer.
        values = Path(tempfile.gettempdir(), f"pytest-mps-{os.urandom(8).hex()}.pt")
        comparer = Comparer(values)
        stop = intercept_operators(comparer)
        try:
            return (yield)
        finally:
            stop()
            if found := comparer.divergence:
                self._already_found = True
                compare = (found.output, found.excess.allowed)
                self._found = {"call": found.call.to_json(), "values": str(values), "compare": compare}
                self._found["message"] = found.message

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> _Reporting:
        report = yield
        if self._found:
            vars(report)["mps_divergence"], message = self._found, self._found["message"]
            self._found = None
            if report.passed:
                fail_report(report, message)
        return report
