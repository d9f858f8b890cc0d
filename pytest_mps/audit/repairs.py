"""Gets the CPU's result for a call that has raised on the device."""

from typing import Any

import torch

from pytest_mps.audit.calls import CPU, MPS, TorchCall, is_plain, on_device
from pytest_mps.audit.collector import NO_NUMPY, Collector, Refusal
from pytest_mps.audit.origins import Origins
from pytest_mps.audit.stack import Stack
from pytest_mps.compat.torch import is_compiler_error, tree_leaves, tree_map_only
from pytest_mps.emulation import gaps
from pytest_mps.findings.project import Project
from pytest_mps.model.causes import classify

__tracebackhide__ = True
# A second try would find the graph gone.
_ONLY_ONCE = ("backward", "grad")
_TO_NUMPY = ("numpy", "__array__")


class Repairs:
    """Retries failed calls. torch checks some devices above the shim, and the emulation lacks some things."""

    def __init__(self, project: Project, origins: Origins, collector: Collector) -> None:
        self._project, self._origins, self._collector = project, origins, collector

    def applies(self, call: TorchCall) -> bool:
        """Return whether a failed call involves the device, and can be made a second time."""
        return call.name not in _ONLY_ONCE and (call.involves_mps or _mps_generator(call) is not None)

    def retry(self, call: TorchCall, error: Exception) -> Any:
        """Make a failed call again on one device, and report why it failed. Raises what the CPU raises."""
        if not call.involves_mps:
            return self._with_cpu_generator(call)
        tensors, written = call.tensors, call.written
        gap = gaps.gap_behind(error) or ("" if all(t.layout == torch.strided for t in tensors) else "sparse tensors")
        if not gap and any(tensor.is_cpu for tensor in tensors):
            try:
                result = call.run_on(CPU if written is not None and written.is_cpu else MPS)
            except Exception:
                call.refusals.clear()
            else:
                call.mixed = True
                return written if written is not None and isinstance(result, torch.Tensor) else result
        result = call.run_on(CPU)
        call.mixed = False
        if call.name in _TO_NUMPY:
            stack, fix = Stack.now(self._project), "NumPy needs a CPU tensor, so call .cpu() first: x.cpu().numpy()"
            self._collector.from_library(
                stack, Refusal(stack.place, "device-mismatch", "numpy", fix=fix, error=NO_NUMPY)
            )
            return result
        if not all(
            is_plain(t) for t in tree_leaves(result) if isinstance(t, torch.Tensor) and t.layout != torch.strided
        ):
            gap = gap or "sparse tensors"
        self._explain(call, error, gap)
        if written is not None and isinstance(result, torch.Tensor):
            return written
        return tree_map_only(torch.Tensor, _back_on_device, result)

    def _explain(self, call: TorchCall, error: Exception, gap: str) -> None:
        text = f"{type(error).__name__}: {error}"
        cause, raised = classify(text), (_builtin_name(error), str(error))
        gap = gap or ("compiled code on the device" if is_compiler_error(error) else "")
        if not gap and cause.kind in ("missing-op", "unsupported-dtype", "unsupported-argument"):
            self._collector.refusal(cause.kind, cause.op or call.name, raised, text.splitlines()[0][:200])
        elif not gap and not any(tensor.is_cpu for tensor in call.tensors):
            self._collector.refusal("device-error", call.name, raised, text.splitlines()[0][:200])
        else:
            gaps.meet(gap or f"{call.name}() on the device")
            self._origins.test_chose_mps = False

    def _with_cpu_generator(self, call: TorchCall) -> Any:
        given, stand_in = _mps_generator(call), torch.Generator()
        assert given is not None
        stand_in.set_state(given.get_state())
        result = call.function(*call.args, **{**call.kwargs, "generator": stand_in})
        given.set_state(stand_in.get_state())
        if not call.tensors:
            stack, fix = Stack.now(self._project), "Draw on the generator's device: device=generator.device"
            error = "RuntimeError", "Expected a 'cpu' device type for generator but found 'mps'"
            self._collector.from_library(
                stack, Refusal(stack.place, "device-mismatch", call.name, fix=fix, error=error)
            )
            self._origins.record(result)
        return result


def _builtin_name(error: Exception) -> str:
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")


def _mps_generator(call: TorchCall) -> torch.Generator | None:
    generator = call.kwargs.get("generator")
    return generator if isinstance(generator, torch.Generator) and generator.device.type == "mps" else None


def _back_on_device(tensor: torch.Tensor) -> torch.Tensor:
    can_be_held = tensor.layout == torch.strided and not tensor.is_quantized and not tensor.is_nested
    return on_device(tensor, MPS) if can_be_held else tensor
