"""Makes a device's late errors land on the test that caused them. Acts in whichever process runs the tests."""

import re
import sys
from collections.abc import Callable, Generator

import pytest

from pytest_mps.devices import kernels
from pytest_mps.devices.names import CPU, Device
from pytest_mps.devices.selection import Selection
from pytest_mps.isolation.memory import host_memory_over
from pytest_mps.isolation.observer import fail_report, mark_spoiled

# Apple's library prints these and carries on with garbage.
_SILENT_FAULT = re.compile(
    r"^.*(?:command buffer exited with error status|Execution of the command buffer was aborted"
    r"|for causing prior/excessive GPU errors)",
    re.MULTILINE,
)
# After these the shader compiler may be gone, although a kernel that is already compiled still works.
_LOST_COMPILER = re.compile(r"Failed to created? pipeline state|Compilation failed \(code=|MTLCompilerService")
_CUDA = Device("cuda")


class DeviceWatch:
    def __init__(self, selection: Selection, make_default: bool) -> None:
        self._selection = selection
        self._make_default = make_default
        self._devices: list[Device] = []
        self._faulted = False
        # With -s, pytest's reports hold no output; a supervised child supplies it through this.
        self.uncaptured_stderr: Callable[[], str] = str
        self.last_stderr = ""

    def problem(self) -> str | None:
        """The health check that children run when they start and after a failure."""
        devices = dict.fromkeys(self._selection.devices)
        if "torch" not in sys.modules:
            devices.pop(CPU, None)
        devices.update(dict.fromkeys(filter(kernels.is_started, self._devices)))
        problems = (f"{device.id}: {problem}" for device in devices if (problem := kernels.problem_with(device)))
        return next(problems, None)

    def memory_over(self, limit: int) -> int:
        most = max([host_memory_over(limit), *map(kernels.memory_held, self._devices)])
        return most if most > limit else 0

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        device = self._selection.device_of(item)
        self._devices = [d for d in dict.fromkeys((device, *self._selection.devices, _CUDA)) if d != CPU]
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
        __tracebackhide__ = True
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
        __tracebackhide__ = True
        # On CUDA an error sticks, and one report of it is enough.
        if not self._faulted:
            self._faulted = True
            kernels.synchronize(self._devices)
            self._faulted = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        stderr = self.uncaptured_stderr()
        if report.sections:
            title = f"Captured stderr {report.when}"
            stderr = "".join(text for name, text in report.sections if name == title) + stderr
        self.last_stderr = stderr
        if stderr and (match := _SILENT_FAULT.search(stderr)):
            mark_spoiled(report)
            if report.passed:
                message = "\n".join(stderr[match.start() :].splitlines()[:6])
                fail_report(report, f"The GPU dropped this test's work, so its results cannot be trusted:\n{message}")
        elif call.excinfo is not None and _LOST_COMPILER.search(call.excinfo.exconly()):
            mark_spoiled(report)
        return report


def _set_default_device(name: str | None) -> None:
    import torch

    torch.set_default_device(name)
