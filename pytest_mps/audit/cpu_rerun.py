"""Running a test on the CPU in a process whose fixtures and constants may be on the device."""

import weakref
from typing import Any

import torch

from pytest_mps.audit.calls import CPU, TorchCall, across, is_mps_device, is_plain
from pytest_mps.audit.origins import Origins
from pytest_mps.compat.torch import DisableTorchFunction, in_functorch_transform, tree_map


class CpuRerun:
    """Makes each call on the CPU. The tensors that it has to move go back to the device afterwards."""

    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self._moved: list[weakref.ref[torch.Tensor]] = []
        # The test still holds the device's name, as in a constant, so this is not quite its run on the CPU.
        self.met_device = False

    def run(self, call: TorchCall) -> Any:
        args, kwargs = call.args, call.kwargs
        with DisableTorchFunction():
            if call.involves_mps:
                self.met_device = True
                args, kwargs = tree_map(self._on_cpu, (args, kwargs))
        result = call.function(*args, **kwargs)
        with DisableTorchFunction():
            # The library may keep it in a cache, where a later test would find a CPU tensor.
            if isinstance(result, torch.Tensor) and result.is_cpu and not self._origins.recorded(result):
                self._origins.record(result)
        return result

    def _on_cpu(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return CPU if is_mps_device(value) else value
        if value.is_mps and _moved_across(value):
            self._moved.append(weakref.ref(value))
        return value.to(CPU) if value.is_mps else value

    def finish(self) -> None:
        with DisableTorchFunction():
            for tensor in (reference() for reference in self._moved):
                if tensor is not None and tensor.is_cpu:
                    _moved_across(tensor)


def _moved_across(tensor: torch.Tensor) -> bool:
    """Move a tensor and its gradient between the CPU and the device in place, if that can be done."""
    if not (tensor.is_leaf and is_plain(tensor)) or in_functorch_transform() or torch.nn.parameter.is_lazy(tensor):
        return False
    gradient, tensor.grad = tensor.grad, None
    tensor.data = across(tensor)
    tensor.grad = None if gradient is None else gradient.to(tensor.device)
    return True
