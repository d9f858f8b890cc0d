"""Which tensors and devices a line of the library has at hand, from which a fix can take its device."""

import sys
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from pytest_mps.audit.stack import Place, outwards, place_of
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
    """Looks at each line's variables once. Only a patch needs them, and a look keeps them alive for a while."""

    def __init__(self, is_wanted: bool) -> None:
        self._is_wanted = is_wanted
        self._seen: dict[tuple[str, int], Nearby] = {}
        self._tries: Counter[tuple[CodeType, int]] = Counter()

    def at(self, filename: str, line: int) -> Nearby:
        return self._seen.get((filename, line), Nearby())

    def note(self, frame: FrameType) -> None:
        if not self._is_wanted:
            return
        place, tried = (frame.f_code.co_filename, frame.f_lineno), (frame.f_code, frame.f_lineno)
        if not self.at(*place).devices and self._tries[tried] < _MOST_TRIES:
            self._tries[tried] += 1
            self._seen[place] = _look_at(frame)

    def now(self, place: Place) -> Nearby:
        """Return what a line has at hand, if it is running."""
        frames = outwards(sys._getframe()) if self._is_wanted else ()
        return next((_look_at(frame) for frame in frames if place_of(frame)[:3] == place[:3]), Nearby())


def _look_at(frame: FrameType) -> Nearby:
    devices, on_cpu = [], []
    with DisableTorchFunction():
        for name, value in dict(_variables(frame)).items():
            if type(value) in (list, tuple) and value:
                name, value = f"{name}[0]", value[0]
            # `isinstance` would run the code of a proxy.
            if issubclass(type(value), torch.Tensor):
                devices += [f"{name}.device"] * value.is_mps
                on_cpu += [name] * (value.is_cpu and value.dim() > 0)
            elif type(value) in (torch.device, str) and str(value) in ("mps", "mps:0"):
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
    if "self" in variables:
        yield from _attributes(variables["self"])
    yield from (
        (name, frame.f_globals[name])
        for name in frame.f_code.co_names
        if name in frame.f_globals and name not in variables
    )


def _attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    try:
        attributes = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return
    tables = [attributes]
    # A module has neither table until it has called `Module.__init__`.
    if issubclass(type(owner), torch.nn.Module) and "_modules" in attributes:
        tables = [attributes["_parameters"], attributes["_buffers"], attributes]
        yield "next(self.parameters())", next(torch.nn.Module.parameters(owner), None)
    yield from ((f"self.{name}", value) for table in tables for name, value in table.items() if name.isidentifier())
