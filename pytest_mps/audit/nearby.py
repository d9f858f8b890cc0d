"""Which tensors and devices a line of the library has at hand, from which a fix can take its device."""

from collections import Counter
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from pytest_mps.compat.torch import DisableTorchFunction

# A line may first run for a test that uses no device.
_MOST_TRIES = 20
_MOST_NAMES = 30


class Nearby(NamedTuple):
    """Expressions that are valid at a line."""

    # For the device, such as "x.device".
    devices: tuple[str, ...] = ()
    on_cpu: tuple[str, ...] = ()


class NearbyTensors:
    """Looks at each line's variables once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, int], Nearby] = {}
        self._tries: Counter[tuple[CodeType, int]] = Counter()

    def at(self, filename: str, line: int) -> Nearby:
        return self._seen.get((filename, line), Nearby())

    def note(self, frame: FrameType) -> None:
        place, tried = (frame.f_code.co_filename, frame.f_lineno), (frame.f_code, frame.f_lineno)
        if not self.at(*place).devices and self._tries[tried] < _MOST_TRIES:
            self._tries[tried] += 1
            self._seen[place] = look_at(frame)


def look_at(frame: FrameType) -> Nearby:
    devices, on_cpu = [], []
    with DisableTorchFunction():
        for name, value in dict(_variables(frame)).items():
            if isinstance(value, list | tuple) and value:
                name, value = f"{name}[0]", value[0]
            if isinstance(value, torch.nn.Module) and name == "self":
                name, value = "next(self.parameters())", next(torch.nn.Module.parameters(value), None)
            if isinstance(value, torch.Tensor) and value.is_mps:
                devices.append(f"{name}.device")
            elif isinstance(value, torch.Tensor) and value.is_cpu and value.dim():
                on_cpu.append(name)
            elif isinstance(value, torch.device | str) and str(value) in ("mps", "mps:0"):
                devices.append(name)
    # A module's parameter is the last resort.
    devices.sort(key=lambda device: device.startswith("next("))
    return Nearby(tuple(devices[:_MOST_NAMES]), tuple(on_cpu[:_MOST_NAMES]))


def _variables(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """Yield a frame's variables, the attributes of its `self` and the globals that it uses, with no property run."""
    # Before Python 3.12 a comprehension has a frame of its own.
    if frame.f_code.co_name.endswith("comp>") and frame.f_back:
        yield from _variables(frame.f_back)
    variables = {name: value for name, value in frame.f_locals.items() if name.isidentifier()}
    yield from variables.items()
    attributes = getattr(variables.get("self"), "__dict__", {})
    for table in (attributes.get("_parameters", {}), attributes.get("_buffers", {}), attributes):
        yield from ((f"self.{name}", value) for name, value in table.items() if name.isidentifier())
    yield from (
        (name, frame.f_globals[name])
        for name in frame.f_code.co_names
        if name in frame.f_globals and name not in variables
    )
