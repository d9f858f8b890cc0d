"""A call of a torch function, as the audit sees it."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from pytest_mps.compat.torch import in_functorch_transform, is_jit_tracing, is_wrapper, tree_map

CPU, MPS = torch.device("cpu"), torch.device("mps", 0)
_TEMPLATE_POSITIONS = {"to": 1, "type_as": 1, "_parse_to": 0}
_ASSIGNING = frozenset(
    f"__{name}__"
    for name in (
        "set",
        "setitem",
        "iadd",
        "isub",
        "imul",
        "idiv",
        "itruediv",
        "ifloordiv",
        "imod",
        "ipow",
        "iand",
        "ior",
        "ixor",
    )
)


class TorchCall:
    """A call that is under way."""

    __slots__ = ("args", "function", "kwargs", "mixed", "refusals")

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        # They count only if the call succeeds: one that fails on the CPU too is no fault of a Mac.
        self.refusals: list[Any] = []
        # An operator within it was given CPU and device tensors.
        self.mixed = False

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", ""))

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in((*self.args, *self.kwargs.values()))

    @property
    def written(self) -> torch.Tensor | None:
        """The tensor that it changes in place."""
        name = self.name
        in_place = name in _ASSIGNING or (name.endswith("_") and not name.endswith("__"))
        return next(iter(tensors_in(self.args[:1] if in_place else [self.kwargs.get("out")])), None)

    @property
    def names_a_device(self) -> bool:
        if self.name == "to":
            return any(
                isinstance(value, str | torch.device | torch.Tensor)
                for value in (*self.args[1:], *self.kwargs.values())
            )
        return self.name == "cpu" or self.kwargs.get("device") is not None

    @property
    def template(self) -> torch.Tensor | None:
        """The tensor whose device it is to take, as in `y.to(x)` and `module.to(x)`."""
        position = _TEMPLATE_POSITIONS.get(self.name)
        return None if position is None else next(iter(tensors_in(self.args[position : position + 1])), None)

    @property
    def names_a_dtype(self) -> bool:
        """Whether its result's dtype is that of an argument, and not that of its data."""
        return self.template is not None or any(type(v) is torch.dtype for v in (*self.args, *self.kwargs.values()))

    @property
    def involves_mps(self) -> bool:
        values = (*self.args, *self.kwargs.values())
        return any(tensor.is_mps for tensor in self.tensors) or any(map(is_mps_device, values))

    def run_on(self, device: torch.device) -> Any:
        """Make the call with every tensor and device among its arguments changed to `device`."""

        def moved(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return on_device(value, device)
            return device if is_mps_device(value) else value

        args, kwargs = tree_map(moved, (self.args, self.kwargs))
        return self.function(*args, **kwargs)


def is_mps_device(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value) in ("mps", "mps:0")


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], float):
            found += [item for item in value if isinstance(item, torch.Tensor)]
    return found


def is_plain(tensor: torch.Tensor) -> bool:
    """Return whether a tensor has memory of its own, of a sort that the device can hold."""
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        return False
    wrapped = is_wrapper(tensor)
    return not wrapped and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def across(tensor: torch.Tensor) -> torch.Tensor:
    """Return a CPU tensor's memory as a device tensor, or the reverse. Autograd does not follow it."""
    with torch.inference_mode(tensor.is_inference()):
        result: torch.Tensor = torch.ops.pytest_mps_memory.across(tensor)
    return result


def on_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move a tensor, sharing its memory where possible, so that a change in place reaches the original."""
    if tensor.device == device or tensor.is_meta:
        return tensor
    is_followed = tensor.requires_grad or in_functorch_transform() or is_jit_tracing()
    shares = type(tensor) is torch.Tensor and is_plain(tensor) and not is_followed
    return across(tensor) if shares else tensor.to(device)
