"""Plugins that watch a test's operators where it runs: the fallback audit and `--mps-compare`."""

import os
import sys
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_mps.compat.pytest import worker_input
from pytest_mps.config.selection import Selection
from pytest_mps.devices.variables import fallback_in_effect
from pytest_mps.diagnosis.fallbacks import FallbackListener
from pytest_mps.diagnosis.tracing import start_tracer
from pytest_mps.findings.project import Project
from pytest_mps.model.finding import Finding
from pytest_mps.protocol.events import SavedDivergence
from pytest_mps.protocol.launch import read_worker_input
from pytest_mps.session.context import Context
from pytest_mps.session.runtest.report_data import attach, data_of, fail_report, project_of

# Our wrappers of a test's phases are no part of its traceback.
__tracebackhide__ = True
_Reporting = Generator[None, pytest.TestReport, pytest.TestReport]


def pytest_mps_before_loop(context: Context) -> None:
    config, settings, rerun = context.config, context.settings, context.link.launch.rerun
    if fallback_in_effect() == "on" and not settings.audit:
        config.pluginmanager.register(
            FallbackAudit(context.selection, project_of(config), settings.fallback == "error")
        )
    if settings.compare:
        config.pluginmanager.register(Comparison(_lasting_folder(context)))
    if rerun and rerun.trace:
        start_tracer(*rerun.trace)


def _lasting_folder(context: Context) -> str:
    """Return the run's folder. An xdist worker's own is gone by the time that reproducers are written."""
    shared_input = read_worker_input(worker_input(context.config))
    return (
        shared_input.folder if shared_input and Path(shared_input.folder).is_dir() else str(context.link.run_dir.folder)
    )


class FallbackAudit:
    """Notes the operators that a test on MPS runs on the CPU instead."""

    def __init__(self, selection: Selection, project: Project, forbidden: bool) -> None:
        self._project = project
        self._sites: dict[Finding, None] = {}
        self._listening = False
        self._selection = selection
        self._forbidden = forbidden
        self._heard: list[str] = []
        self._listener = FallbackListener(self._heard.append, self._note_site)

    def _note_site(self, op: str) -> None:
        if site := self._project.site_of_caller():
            self._sites[site._replace(kind="cpu-fallback", op=op)] = None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._listening = self._selection.device_of(item).type == "mps"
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

    def pytest_mps_phase_stderr(self, text: str) -> None:
        if self._listening:
            self._listener.read_stderr(text)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> _Reporting:
        report = yield
        if self._sites:
            attach(report, data_of(report)._replace(sites=tuple(self._sites)))
            self._sites.clear()
        if self._heard:
            heard = tuple(self._heard)
            attach(report, data_of(report)._replace(fallbacks=heard))
            self._heard.clear()
            if self._forbidden and report.passed:
                lines = (f"The operator '{op}' had to fall back to the CPU (--mps-fallback=error)." for op in heard)
                fail_report(report, "\n".join(lines))
        return report


class Comparison:
    """Fails a test at the first device operator whose result is not the CPU's."""

    def __init__(self, folder: str) -> None:
        """Save the inputs of that operator in `folder`, for the guard's reproducer."""
        self._folder = folder
        self._found: SavedDivergence | None = None
        self._already_found = False
        self._uncompared: tuple[str, ...] = ()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        self._already_found = False
        yield from self._comparing()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        yield from self._comparing()

    def _comparing(self) -> Generator[None]:
        if self._already_found or "torch" not in sys.modules:
            return (yield)
        from pytest_mps.diagnosis.comparer import Comparer
        from pytest_mps.diagnosis.modes import intercept_operators

        comparer = Comparer(Path(self._folder, f"{os.urandom(8).hex()}.pt"))
        stop = intercept_operators(comparer)
        try:
            return (yield)
        finally:
            stop()
            self._uncompared = tuple(comparer.uncompared)
            self._found = comparer.saved_divergence()
            self._already_found = self._found is not None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> _Reporting:
        report = yield
        if self._uncompared:
            attach(report, data_of(report)._replace(uncompared=self._uncompared))
            self._uncompared = ()
        if self._found:
            attach(report, data_of(report)._replace(divergence=self._found))
            message, self._found = self._found.message, None
            if report.passed:
                fail_report(report, message)
        return report
