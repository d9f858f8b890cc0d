"""Sees each call of a torch function: places the tests' tensors, follows the library's, and goes on past errors."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pytest_mps.audit.calls import MPS, TorchCall, is_plain, on_device, tensors_in
from pytest_mps.audit.collector import Collector, Refusal
from pytest_mps.audit.copies import Copies
from pytest_mps.audit.cpu_rerun import CpuRerun
from pytest_mps.audit.doubles import Doubles
from pytest_mps.audit.modules import Modules
from pytest_mps.audit.origins import Origins
from pytest_mps.audit.repairs import Repairs
from pytest_mps.audit.stack import Stack
from pytest_mps.audit.trace import Trace
from pytest_mps.compat.torch import DisableTorchFunction, dispatch_mode_count, set_grad_enabled
from pytest_mps.emulation.limits.row import DOUBLES
from pytest_mps.findings.project import Project
from pytest_mps.model.finding import TEST

__tracebackhide__ = True
# These are the same on every device, and are a third of all calls.
_INDIFFERENT = frozenset(
    (
        *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "ndim", "requires_grad", "layout", "grad_fn")),
        *(Tensor.dim, Tensor.size, Tensor.numel, Tensor.stride, Tensor.__len__, Tensor.__hash__),
        *(Tensor.is_contiguous, Tensor.is_floating_point, Tensor.is_complex, torch.is_floating_point),
        set_grad_enabled,
    )
)
_ASK_FOR_DEVICE = frozenset(getattr(Tensor, name).__get__ for name in ("device", "is_cpu", "is_mps"))
_ERRORS = (RuntimeError, TypeError, ValueError, AssertionError)


class AuditMode(TorchFunctionMode):
    """The torch function mode of an audit. It stays on for as long as the process lasts."""

    def __init__(
        self, project: Project, origins: Origins, collector: Collector, copies: Copies, doubles: Doubles
    ) -> None:
        self._project, self._origins, self._collector = project, origins, collector
        self._copies, self._doubles = copies, doubles
        self._running = collector.running
        self._repairs = Repairs(project, origins, collector)
        self.modules = Modules(origins, doubles)
        self.trace = Trace(project)
        # Whether the library, or a script, has computed on the device.
        self.reached = False
        # Set while a test runs again without the audit.
        self.cpu_rerun: CpuRerun | None = None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        # Tracers have tensors that hold no data.
        if torch.compiler.is_compiling() or func in _INDIFFERENT or dispatch_mode_count():
            return func(*args, **kwargs)
        if types and not all(issubclass(kind, Tensor) for kind in types):
            # An object that only acts as a tensor computes in code of its own, which torch now runs with the mode on.
            return NotImplemented
        call = TorchCall(func, args, kwargs)
        if self.cpu_rerun:
            return self.cpu_rerun.run(call)
        with DisableTorchFunction():
            self._prepare(call)
        if func in _ASK_FOR_DEVICE:
            return func(*args)
        outer, self._running.call, downloads = self._running.call, call, self._copies.downloads
        try:
            result = self._run(call)
            with DisableTorchFunction():
                if downloads:
                    self._note_reads(call, result, downloads)
                result = self.conclude(call, result)
        finally:
            self._running.call = outer
        if call.refusals:
            self._collector.settle(call)
        return result

    def _prepare(self, call: TorchCall) -> None:
        origins = self._origins
        if not origins.placing:
            return
        if self.modules.waiting:
            self.modules.move_finished()
        template = call.template
        for tensor in (*call.args[:1], template):
            if isinstance(tensor, Tensor) and tensor.is_cpu:
                stack = Stack.now(self._project)
                if origins.of(tensor, stack).owner == TEST and (tensor is template or _is_direct(stack)):
                    origins.place(tensor)

    def _run(self, call: TorchCall) -> Any:
        try:
            return call.function(*call.args, **call.kwargs)
        except _ERRORS as raised:
            with DisableTorchFunction():
                if not self._repairs.applies(call):
                    raise
            error = raised
        call.refusals.clear()
        return self._repairs.retry(call, error)

    def _note_reads(self, call: TorchCall, result: Any, downloads: list[Any]) -> None:
        tensors = call.tensors
        if isinstance(result, Tensor) and is_plain(result):
            # A view reads nothing, and neither does the copy itself.
            storage = result.untyped_storage()
            tensors = [tensor for tensor in tensors if not is_plain(tensor) or tensor.untyped_storage() is not storage]
        if call.name not in ("__get__", "is_pinned", "data_ptr", "untyped_storage"):
            self._copies.used(tensors, downloads)

    def conclude(self, call: TorchCall, result: Any) -> Any:
        """Check a finished call, and return its result, which may have moved to the device."""
        if call.mixed:
            self._collector.mismatch(call.tensors, call.name)
        if isinstance(result, Tensor):
            return self._conclude_tensor(call, result)
        if isinstance(result, tuple | list):
            for tensor in tensors_in(result):
                self._conclude_tensor(call, tensor)
        return result

    def _conclude_tensor(self, call: TorchCall, result: Tensor) -> Tensor:
        if result.is_cpu:
            return self._on_cpu(call, result)
        if not result.is_mps:
            return result
        stack, is_double = Stack.now(self._project), result.dtype in DOUBLES
        if stack.role not in ("", TEST):
            self.trace.add(stack, call, result)
        self.reached = self.reached or self._collector.is_script or not self.trace.is_empty
        if result.requires_grad:
            self._collector.note_forward_call(stack.place)
        if is_double and not call.mixed:
            self._note_double(call, stack)
        return result

    def _on_cpu(self, call: TorchCall, result: Tensor) -> Tensor:
        origins, stack = self._origins, Stack.now(self._project)
        owner = origins.note_result(result, call, stack).owner
        is_new = call.name != "__get__" and call.written is None
        if owner == TEST == stack.role and origins.placing and is_new and (_is_direct(stack) or call.name == "to"):
            self._doubles.test_has_them |= result.dtype in DOUBLES
            if not origins.place(result) and result.grad_fn is not None and result.layout == torch.strided:
                return on_device(result, MPS)
        return result

    def _note_double(self, call: TorchCall, stack: Stack) -> None:
        if stack.role != TEST:
            self._doubles.made_by(call, stack)
            return
        inputs = [tensor for tensor in call.tensors if tensor.dtype in DOUBLES]
        if any(tensor.is_mps for tensor in inputs):
            return
        if inputs and not _is_direct(stack):
            self._doubles.moving_module_state(inputs)
        else:
            self._doubles.test_has_them = True
            self._collector.add(Refusal(stack.place, "unsupported-dtype", call.name))


def _is_direct(stack: Stack) -> bool:
    """Return whether the caller's own line is the call, and not a step of torch's Python, such as a DataLoader's."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    if frame.f_code.co_name == "handle_torch_function" and frame.f_back and frame.f_back.f_back:
        frame = frame.f_back.f_back
    return frame is stack.caller
