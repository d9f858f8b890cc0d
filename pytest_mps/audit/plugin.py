"""`--mps-audit` inside pytest: runs each test on the device, and again on the CPU if it goes another way there."""

import contextlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_mps.audit.device_fixtures import MPS, DeviceFixtures, parameters
from pytest_mps.audit.held_run import HeldRun
from pytest_mps.audit.reviewing import EvidenceWriter, Reviewer
from pytest_mps.compat.pytest import behind_doctest, reset_item, state_before_running, tear_down_for
from pytest_mps.cuda_tests import stand_in
from pytest_mps.model import device_names as names
from pytest_mps.model.finding import Finding
from pytest_mps.protocol.launch import Patched
from pytest_mps.session.runtest.report_data import attach, data_of, project_of
from pytest_mps.system.torch_import import once_torch_is_loaded

if TYPE_CHECKING:
    from pytest_mps.audit.auditor import Auditor

__tracebackhide__ = True
# Runs of one test on the device. Each gets past one more error that the library might have caught, and did not.
_MOST_RUNS = 20
_before_key = pytest.StashKey[Any]()


def register(config: pytest.Config, for_patch: bool, patched: Patched | None) -> None:
    """Start an audit. Call this before any conftest loads, so that it sees what the suite makes on import."""
    project_of(config).changed = patched.files if patched else {}
    config.pluginmanager.register(Audit(config, for_patch, patched), "mps-audit")
    config.pluginmanager.register(Reviewer(config), "mps-audit-review")


class Audit:
    """Takes over each test's protocol. The test is reported with the outcome that it has on the CPU."""

    def __init__(self, config: pytest.Config, for_patch: bool, patched: Patched | None) -> None:
        self._config = config
        self._for_patch, self._patched = for_patch, patched
        self._auditor: Auditor | None = None
        self._item: pytest.Item | None = None
        self._run = HeldRun()
        self._devices = DeviceFixtures()
        self._evidence = EvidenceWriter(config)
        self._findings: dict[tuple[str, int, str], Finding] = {}
        self._takes_device = self._on_cpu = False
        once_torch_is_loaded(self._start)

    def _start(self) -> None:
        from pytest_mps.audit.auditor import Auditor

        self._auditor = Auditor(project_of(self._config), self._found, for_patch=self._for_patch)
        if self._item:
            self._start_on_device(self._item)

    def _found(self, finding: Finding, functions: list[tuple[str, int]]) -> None:
        if not self._on_cpu:
            self._findings[finding.identity] = self._findings.get(finding.identity, finding).joined_with(finding)
            self._evidence.met(finding, functions)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._devices.collected(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        self._item, reached = item, False
        item.stash[_before_key] = state_before_running(item)
        if self._auditor and self._patched and self._patched.on_cpu:
            self._run_on_cpu(self._auditor, item, nextitem)[0].log(item)
            item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
            return True
        for number in range(_MOST_RUNS):
            if number:
                self._prepare_rerun(item)
            self._start_on_device(item)
            run = self._run_once(item, nextitem)
            reached |= self._auditor is not None and self._auditor.reached
            if not (self._auditor and self._auditor.collector.repair_uncaught(run.errors) and run.errors):
                break
        unchecked, trace = run.gap, self._auditor.trace if self._auditor else None
        skips_for_device = self._takes_device and not self._devices.has_twin(item)
        final = run
        if self._auditor and (run.failed or (run.skipped and (run.gap or skips_for_device))):
            # A Mac cannot run such a test, so it is no fault of a fix if float32 does not satisfy it.
            excused = self._patched and self._auditor.test_uses_float64
            final, unchecked = self._rerun_on_cpu(self._auditor, run, item, nextitem)
            unchecked = "" if excused else unchecked
        if trace:
            self._evidence.ran(trace, self._doubt(run, unchecked))
        for report in final.reports[-1:]:
            findings = tuple(self._findings.values())
            attach(report, data_of(report)._replace(sites=findings, on_device=reached, unchecked=unchecked))
            self._evidence.attach_to(report)
        self._findings, self._run = {}, HeldRun()
        final.log(item)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _doubt(self, run: HeldRun, unchecked: str) -> str:
        """Return why a test's run on the device does not show that its functions work, if it does not."""
        if unchecked:
            return f"its tests need {unchecked}"
        if any(finding.suspicion for finding in self._findings.values()):
            return "its tests pass a limit of an older torch"
        return "its tests fail" if run.errors or run.failed else ""

    def _start_on_device(self, item: pytest.Item) -> None:
        for_cpu = self._devices.is_meant_for_cpu(item)
        self._devices.give(None if for_cpu else MPS)
        self._takes_device = for_cpu or self._devices.takes_device(item)
        if self._auditor:
            in_float64 = any(names.as_dtype(value) in ("float64", "complex128") for value in parameters(item))
            on_mps = self._takes_device and not for_cpu
            self._auditor.start_test(str(item.path), not self._takes_device, on_mps, in_float64)

    def _run_once(self, item: pytest.Item, nextitem: pytest.Item | None) -> HeldRun:
        self._run = run = HeldRun()
        run.run(item, nextitem, self)
        return run

    def _prepare_rerun(self, item: pytest.Item) -> None:
        if not self._run.was_set_up and self._run.errors:
            # pytest would raise a scoped fixture's error again without running it.
            with contextlib.suppress(Exception):
                tear_down_for(item.session, None)
        reset_item(item, item.stash[_before_key])

    def _run_on_cpu(self, auditor: "Auditor", item: pytest.Item, nextitem: pytest.Item | None) -> tuple[HeldRun, bool]:
        """Return a test's run without the audit, and whether it still named the device."""
        self._devices.give(names.CPU)
        self._on_cpu = True
        with auditor.on_cpu() as rerun, stand_in.suspended():
            run = self._run_once(item, nextitem)
        self._on_cpu = False
        return run, rerun.met_device

    def _rerun_on_cpu(
        self, auditor: "Auditor", on_device: HeldRun, item: pytest.Item, nextitem: pytest.Item | None
    ) -> tuple[HeldRun, str]:
        """Return the test's run on the CPU, and what it needed if the device has left it unchecked."""
        from pytest_mps.audit.device_errors import refusal_behind

        refusals = [refusal_behind(error, project_of(self._config)) for error in on_device.errors]
        self._prepare_rerun(item)
        run, met_device = self._run_on_cpu(auditor, item, nextitem)
        for refusal, functions in filter(None, refusals):
            # A CPU lacks CUDA as a Mac does, so failing there too excuses every error but that one.
            if refusal.kind == "hard-coded-cuda" or not (run.failed or on_device.gap):
                self._found(auditor.collector.finding(refusal), functions)
        if not run.failed:
            is_explained = not on_device.failed or (refusals and all(refusals))
            return run, on_device.gap or ("" if is_explained else f"the CPU (on the device: {on_device.headline})")
        if stand_in.was_asked_for() and run.lacked_cuda:
            run.turn_into_skip(item, "needs CUDA")
            return run, "CUDA itself"
        if run.causes != on_device.causes and (on_device.failed or met_device):
            # Its first run may have left something behind, so this failure need not be its outcome on the CPU.
            run.turn_into_skip(item, f"it cannot be audited: run again on the CPU, it fails with {run.headline}")
            return run, on_device.gap or f"a fresh run on the CPU (on the device: {on_device.headline})"
        return run, on_device.gap

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        value = self._devices.set_up(fixturedef, (yield))
        if names.as_device(value) == MPS and self._auditor:
            self._takes_device = True
            self._auditor.test_takes_device()
        return value

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, pytest.TestReport, Any]:
        report = yield
        if call.excinfo is not None and (report.failed or hasattr(report, "wasxfail")):
            self._run.errors.append(behind_doctest(call.excinfo.value))
        return report
