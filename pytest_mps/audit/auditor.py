"""Sets an audit up in a process that has loaded torch, and takes it from test to test."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

import torch

from pytest_mps.audit.calls import CPU, TorchCall, on_device
from pytest_mps.audit.collector import Code, Collector
from pytest_mps.audit.copies import Copies
from pytest_mps.audit.cpu_rerun import CpuRerun
from pytest_mps.audit.doubles import Doubles
from pytest_mps.audit.mode import AuditMode
from pytest_mps.audit.nearby import NearbyTensors
from pytest_mps.audit.origins import Origins
from pytest_mps.audit.rules import AuditRules, extra_rows
from pytest_mps.audit.spelling import Spelling
from pytest_mps.audit.stack import Stack
from pytest_mps.audit.threads import Threads
from pytest_mps.audit.trace import Trace
from pytest_mps.compat.torch import RUN_BACKWARD, DisableTorchFunction, compare_attributes
from pytest_mps.emulation import operators
from pytest_mps.findings.project import Project
from pytest_mps.model.finding import Finding
from pytest_mps.system.threads import wrap_new_threads

__tracebackhide__ = True


class Auditor:
    """The parts of an audit, wired together. `report` is told of findings, as `Collector` describes."""

    def __init__(
        self,
        project: Project,
        report: Callable[[Finding, list[Code]], object],
        is_script: bool = False,
        for_patch: bool = False,
    ) -> None:
        device, spelling = operators.registered(), Spelling(project)
        self._project = project
        self._collecting = True
        self._origins = origins = Origins(project, spelling, NearbyTensors(for_patch))
        self.collector = collector = Collector(project, origins, spelling, report, is_script)
        self._copies = copies = Copies(project, collector, lambda on: device.on_wait(copies.waited if on else None))
        self._threads = Threads(project, collector)
        self._doubles = Doubles(project, origins, spelling, collector)
        self._mode = AuditMode(project, origins, collector, copies, self._doubles)
        rules = AuditRules(device.table, project, origins, spelling, collector, copies, self._threads)
        device.start_audit(rules, extra_rows())
        self._hear_what_no_mode_sees()
        _allow_habits()
        self._for_good = contextlib.ExitStack()
        self._for_good.enter_context(self._mode)

    def start_test(self, filename: str, placing: bool, on_mps: bool, in_float64: bool = False) -> None:
        """Begin a run of a test.

        With `placing`, the test takes no device, so its tensors are moved for it. One that takes a device is either
        `on_mps` or its twin for the CPU.
        """
        self._collecting = False
        self._origins.placing, self._origins.test_chose_mps = placing, on_mps
        self._doubles.test_has_them = in_float64
        self._mode.trace, self._mode.reached = Trace(self._project), False
        self._mode.modules.start_test(filename if placing else "")
        self.collector.start_test()
        self._threads.start_test()
        self._copies.forget()

    @property
    def test_uses_float64(self) -> bool:
        return self._doubles.test_has_them or torch.get_default_dtype() == torch.float64

    def test_takes_device(self) -> None:
        """Leave the placing to the test from now on, since a fixture has given it the device."""
        self._origins.placing, self._origins.test_chose_mps = False, True

    @contextlib.contextmanager
    def on_cpu(self) -> Iterator[CpuRerun]:
        """Suspend the audit, and make every call on the CPU."""
        self.start_test("", placing=False, on_mps=False)
        self._mode.cpu_rerun = rerun = CpuRerun(self._origins)
        try:
            yield rerun
        finally:
            self._mode.cpu_rerun = None
            rerun.finish()

    @property
    def trace(self) -> Trace:
        return self._mode.trace

    @property
    def reached(self) -> bool:
        """Whether the library has computed on the device in this run of the test."""
        return self._mode.reached

    def _hear_what_no_mode_sees(self) -> None:
        mode, running = self._mode, self.collector.running

        @_around(torch, "from_numpy")
        def from_numpy(original: Any, array: Any) -> Any:
            result = original(array)
            if torch.compiler.is_compiling():
                return result
            with DisableTorchFunction():
                return mode.conclude(TorchCall(original, (), {}), result)

        @_around(torch.nn.Module, "__init__")
        def make_module(original: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
            original(module, *args, **kwargs)
            if not torch.compiler.is_compiling() and (self._collecting or self._origins.placing):
                mode.modules.made(module, Stack.now(self._project), self._collecting)

        # It takes hold of the buffers before it calls any torch function, and a move replaces them.
        @_around(torch.nn.Module, "load_state_dict")
        def load_state_dict(original: Any, *args: Any, **kwargs: Any) -> Any:
            with DisableTorchFunction():
                mode.modules.move_finished()
            return original(*args, **kwargs)

        # backward() is a torch function itself, so the mode is off within it, where the library has code too.
        @_around(*RUN_BACKWARD)
        def run_backward(original: Any, *args: Any, **kwargs: Any) -> Any:
            outer, running.call = running.call, None
            try:
                with mode:
                    return original(*args, **kwargs)
            finally:
                running.call = outer

        def mode_for(thread: threading.Thread) -> contextlib.AbstractContextManager[Any]:
            if role := Stack.now(self._project).role:
                self._threads.starting(thread, role)
            return mode if role else contextlib.nullcontext()

        wrap_new_threads(mode_for)


def _allow_habits() -> None:
    """Tolerate what tests do that is right on the CPU, and that their author would rewrite for a Mac."""
    from torch.multiprocessing.reductions import reduce_tensor

    @_around(*compare_attributes())
    def compare(original: Any, pair: Any, actual: torch.Tensor, expected: torch.Tensor) -> None:
        pair.check_device &= {actual.device.type, expected.device.type} != {"cpu", "mps"}
        original(pair, actual, expected)

    def send(tensor: torch.Tensor) -> Any:
        """Only CPU memory can be shared, as with a DataLoader's workers."""
        with DisableTorchFunction():
            if tensor.is_mps and tensor.is_leaf:
                on_cpu = on_device(tensor.detach(), CPU).clone().requires_grad_(tensor.requires_grad)
                tensor = (
                    torch.nn.Parameter(on_cpu, tensor.requires_grad) if type(tensor) is not torch.Tensor else on_cpu
                )
            return reduce_tensor(tensor)  # type: ignore[no-untyped-call]

    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, send)


def _around(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function with one that is given the original first."""

    def replace(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        if isinstance(owner, ModuleType):
            replacement.__qualname__ = name  # For pickle to find it.
        setattr(owner, name, replacement)

    return replace
