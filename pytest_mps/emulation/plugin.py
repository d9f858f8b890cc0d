"""Notes the tests that the emulation could not check, and turns a failure that it caused into a skip."""

from collections.abc import Generator

import pytest

from pytest_mps.compat.pytest import behind_doctest
from pytest_mps.devices.machine import Machine
from pytest_mps.emulation import build, gaps, loader
from pytest_mps.session.runtest.report_data import attach, data_of, skip_as_unchecked


def register(config: pytest.Config, machine: Machine) -> None:
    """Give this process the emulated device."""
    shim = build.ensure_built()
    loader.start()
    machine.emulate_mps(shim.torch_version)
    config.pluginmanager.register(SkipGaps(), "mps-skip-gaps")


class SkipGaps:
    """The plugin that reports a test as skipped if a gap in the emulation made it fail. A caught gap is noted."""

    def __init__(self) -> None:
        self._met = ""

    def pytest_mps_import_skip_reason(self, error: BaseException) -> str | None:
        return gaps.gap_behind(error) or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        gaps.take_met()
        self._met = ""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        what = self._met = gaps.take_met() or self._met
        if call.excinfo is not None and (report.failed or hasattr(report, "wasxfail")):
            # If this process has met a gap, standard error may hold one that was caught and logged.
            cause = gaps.gap_behind(behind_doctest(call.excinfo.value), "" if what else report.capstderr)
            if cause and report.failed:
                skip_as_unchecked(report, item, cause)
            what = cause or what
        if what:
            attach(report, data_of(report)._replace(unchecked=what))
        return report
