"""Moves the modules that a test has made, as a Mac's user would with `.to("mps")`."""

import contextlib
import sys
import weakref
from types import FrameType
from typing import NamedTuple

import torch

from pytest_mps.audit.calls import MPS
from pytest_mps.audit.doubles import Doubles
from pytest_mps.audit.origins import Origins
from pytest_mps.audit.stack import Stack, arguments_of, contents, members_of, module_state, outwards


class _Made(NamedTuple):
    module: "weakref.ref[torch.nn.Module]"
    # The module is the test's once this frame has returned.
    maker: FrameType


class Modules:
    """Tracks new modules, and moves the test's. One that the library makes and uses in one call stays."""

    def __init__(self, origins: Origins, doubles: Doubles) -> None:
        self._origins = origins
        self._doubles = doubles
        self.waiting: list[_Made] = []
        # Those that a file of tests has made on import, by that file.
        self._imported: dict[str, list[_Made]] = {}

    def made(self, module: torch.nn.Module, stack: Stack, collecting: bool) -> None:
        """Note a module that is under construction, to be moved once it is the test's."""
        if stack.test is None or (stack.entry and stack.entry.f_code.co_name == "<module>"):
            return
        constructor, *outer = _module_constructors(module)
        # What is made in another module's constructor moves with that one, if it is registered there.
        if not outer:
            waiting = self._imported.setdefault(stack.test.f_code.co_filename, []) if collecting else self.waiting
            waiting.append(_Made(weakref.ref(module), stack.entry or constructor))

    def start_test(self, filename: str) -> None:
        self.waiting = self._imported.pop(filename, [])

    def move_finished(self) -> None:
        """Move the modules whose construction is over."""
        running = set(outwards(sys._getframe()))
        finished = [made for made in self.waiting if made.maker not in running]
        if finished:
            self.waiting = [made for made in self.waiting if made.maker in running]
        for made in finished:
            if (module := made.module()) is not None:
                self._move(module)

    def _move(self, module: torch.nn.Module) -> None:
        if any(tensor.is_meta for tensor in module_state(module)):
            return
        before = _attributes(module)
        # Its constructor may have raised, or it may hold what the emulation lacks.
        with self._doubles.moving_module(module), contextlib.suppress(Exception):
            module.to(MPS)
        # Its own `to` may move more. The move comes late, so the library may still hold the old tensors.
        after = _attributes(module)
        for key, tensor in before.items():
            if key not in after:
                self._origins.record(tensor)


def _attributes(module: torch.nn.Module) -> dict[int, torch.Tensor]:
    """Return the CPU tensors that a module and its submodules hold as plain attributes."""
    held = (value for member in members_of(module) for value in contents(vars(member).values(), depth=1))
    return {id(value): value for value in held if isinstance(value, torch.Tensor) and value.is_cpu}


def _module_constructors(module: torch.nn.Module) -> list[FrameType]:
    """Return the outermost frame of this module's constructor, then those of enclosing modules'."""
    own, others = sys._getframe(), []
    for frame in outwards(own):
        if frame.f_code.co_name == "__init__":
            owner = next(iter(arguments_of(frame).values()), None)
            if owner is module:
                own = frame
            elif issubclass(type(owner), torch.nn.Module):
                others.append(frame)
    return [own, *others]
