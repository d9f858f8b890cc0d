"""Makes a device's late errors land on the test that caused them."""

import re
import sys
from collections.abc import Callable, Generator

import pytest

from pytest_mps.config.selection import Selection
from pytest_mps.devices import kernels
from pytest_mps.devices.threads import suite_thread
from pytest_mps.model.device_names import CPU, Device
from pytest_mps.session.runtest.report_data import attach, data_of, fail_report

# Our wrappers of a test's phases are no part of its traceback.
__tracebackhide__ = True
# Apple's library prints these and carries on with garbage.
_SILENT_FAULT = re.compile(
    r"^.*(?:command buffer exited with error status|Execution of the command buffer was aborted"
    r"|for causing prior/excessive GPU errors)",
    re.MULTILINE,
)
# After these the shader compiler may be gone, although a kernel that is already compiled still works.
_LOST_COMPILER = re.compile(r"Failed to created? pipeline state|Compilation failed \(code=|MTLCompilerService")
_CUDA = Device("cuda")


class DeviceSync:
    """Waits for the device after each phase, and reads what Metal has printed."""

    def __init__(self, selection: Selection, make_default: bool, uncaptured_stderr: Callable[[], str]) -> None:
        """With -s, pytest's reports hold no output, which then comes from `uncaptured_stderr`."""
        self._selection = selection
        self._make_default = make_default
        self._uncaptured_stderr = uncaptured_stderr
        # A suite may use CUDA without naming it.
        self._watched = [*selection.devices, *([_CUDA] if kernels.may_have_cuda() else [])]
        self._devices: list[Device] = []
        self._faulted = False
        kernels.is_started(_CUDA)  # Before a fixture can replace the check.

    def devices_to_check(self, at_start: bool = False) -> list[Device]:
        devices = dict.fromkeys([*self._selection.devices, *filter(kernels.is_started, self._devices)])
        if "torch" not in sys.modules:
            devices.pop(CPU, None)
        return list(devices) if at_start else _safe_to_wait_for(list(devices))

    def idle_devices(self) -> list[Device]:
        """Return the last test's accelerators, without MPS if a thread of the suite may be using it."""
        return _safe_to_wait_for(self._devices)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        device = self._selection.device_of(item)
        self._devices = [d for d in dict.fromkeys((device, *self._watched)) if d != CPU]
        self._faulted = False
        if self._make_default:
            _set_default_device(str(device))
        yield from self._then_synchronize()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        yield from self._then_synchronize()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        try:
            yield from self._then_synchronize()
        finally:
            if self._make_default:
                _set_default_device(None)

    def _then_synchronize(self) -> Generator[None]:
        try:
            yield
        except (pytest.skip.Exception, pytest.xfail.Exception):
            self._synchronize()
            raise
        except (Exception, pytest.fail.Exception):
            try:
                self._synchronize()
            except Exception as late:
                print(f"The device also reported: {kernels.first_line(late)}", file=sys.stderr)
            raise
        self._synchronize()

    def _synchronize(self) -> None:
        # On CUDA an error sticks, and one report of it is enough.
        if self._devices and not self._faulted:
            self._faulted = True
            kernels.synchronize(_safe_to_wait_for(self._devices))
            self._faulted = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        stderr = self._uncaptured_stderr()
        if report.sections:
            title = f"Captured stderr {report.when}"
            stderr = "".join(text for name, text in report.sections if name == title) + stderr
        if stderr:
            item.config.hook.pytest_mps_phase_stderr(text=stderr)
        if stderr and (match := _SILENT_FAULT.search(stderr)):
            attach(report, data_of(report)._replace(breaks_process=True))
            if report.passed:
                message = "\n".join(stderr[match.start() :].splitlines()[:6])
                fail_report(report, f"The GPU dropped this test's work, so its results cannot be trusted:\n{message}")
        elif call.excinfo is not None and _LOST_COMPILER.search(call.excinfo.exconly()):
            attach(report, data_of(report)._replace(breaks_process=True))
        return report


def _safe_to_wait_for(devices: list[Device]) -> list[Device]:
    """Leave MPS out if the suite has a thread. Waiting while another thread uses it can abort the process."""
    return [device for device in devices if device.type != "mps" or not suite_thread()]


def _set_default_device(name: str | None) -> None:
    import torch

    torch.set_default_device(name)
