"""Who is calling torch, and what they hold."""

import ast
import itertools
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

from pytest_mps.findings.project import Project
from pytest_mps.findings.scopes import Scope
from pytest_mps.model.finding import TEST, Span

_MOST_ITEMS = 200
_DEEPEST = 4
_PLAIN = (type(None), bool, int, float, str, bytes, type, FunctionType, ModuleType)


class Place(NamedTuple):
    """An instruction in someone's code. The default is nowhere."""

    filename: str = ""
    line: int = 0
    code: CodeType | None = None
    offset: int = 0

    def _extent(self) -> Any:
        """Return the instruction's extent, like a node's. None before Python 3.11, which knows only the line."""
        positions: Any = getattr(self.code, "co_positions", tuple)()
        found = next(itertools.islice(positions, self.offset // 2, None), None)
        if found is None or None in found:
            return None
        return ast.Pass(lineno=found[0], end_lineno=found[1], col_offset=found[2], end_col_offset=found[3])

    def span(self, project: Project) -> Span:
        extent, source = self._extent(), project.source(self.filename)
        return source.span_of(extent) if extent and source and extent.lineno == self.line else Span(self.line)

    def calls(self, project: Project) -> list[tuple[ast.Call, Scope]]:
        """Return the call that is made here, or where Python does not say, all on its line."""
        if (source := project.source(self.filename)) is None:
            return []
        extent, scope = self._extent(), source.scope_at(self.line)
        return [
            (call, scope)
            for call in source.calls_at(self.line)
            if not extent or (call.end_lineno, call.end_col_offset) == (extent.end_lineno, extent.end_col_offset)
        ]


class Stack(NamedTuple):
    """The frames that matter for a call."""

    # The innermost one that is not Python's, pytest's or torch's, and its role.
    caller: FrameType | None
    role: str
    # The one by which test code has entered the library, and that test code's.
    entry: FrameType | None
    test: FrameType | None

    @classmethod
    def now(cls, project: Project) -> "Stack":
        """Return the stack of the running call."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not project[frame.f_code.co_filename]:
            frame = frame.f_back
        if frame is None:
            return cls(None, "", None, None)
        caller, entry = frame, None
        while frame is not None and (role := project[frame.f_code.co_filename]) != TEST:
            entry = frame if role else entry
            frame = frame.f_back
        return cls(caller, project[caller.f_code.co_filename], entry, frame)

    @property
    def place(self) -> Place:
        return place_of(self.caller) if self.caller else Place()

    @property
    def visit(self) -> tuple[int, int]:
        """The same for all that happens within one call from test code."""
        return (id(self.test), self.test.f_lasti) if self.test else (0, 0)

    def library_frames(self, project: Project) -> Iterator[FrameType]:
        frame = self.caller
        while frame is not None and frame is not self.test:
            if project[frame.f_code.co_filename]:
                yield frame
            frame = frame.f_back

    def test_frames(self, project: Project) -> Iterator[FrameType]:
        return (frame for frame in outwards(self.test) if project[frame.f_code.co_filename] == TEST)

    def handed_over(self, project: Project, only_arguments: bool = False) -> Iterator[Any]:
        """Yield what test code has passed in or holds, and so what a Mac's user would have moved.

        The attributes of `self` count only if its class defines `.to()`.
        """
        arguments = arguments_of(self.entry) if self.entry else {}
        owner = arguments.pop("self", None)
        yield from contents(arguments.values(), attributes=True)
        yield from contents([owner], attributes=hasattr(type(owner), "to"))
        for frame in () if only_arguments else self.test_frames(project):
            yield from contents(frame.f_locals.values())


def place_of(frame: FrameType) -> Place:
    return Place(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code, frame.f_lasti)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def arguments_of(frame: FrameType) -> dict[str, Any]:
    code, values = frame.f_code, frame.f_locals
    starred = (code.co_flags & 0b1100).bit_count()
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    return {name: values[name] for name in names if name in values}


def contents(values: Iterable[Any], attributes: bool = False, depth: int = _DEEPEST) -> Iterator[Any]:
    """Yield the values and what they contain. Of a module, that is what its `to` would move."""
    for _, value in zip(range(_MOST_ITEMS), list(values), strict=False):
        kind = type(value)
        if issubclass(kind, _PLAIN):
            continue
        yield value
        if not depth or issubclass(kind, torch.Tensor):
            continue
        if issubclass(kind, list | tuple):
            # A subclass's own methods are the user's code, and may raise.
            items = list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value)
            yield from contents(islice(items, _MOST_ITEMS), attributes, depth - 1)
        elif issubclass(kind, dict):
            yield from contents(dict.values(value), attributes, depth - 1)
        elif issubclass(kind, torch.nn.Module):
            yield from module_state(value)
        elif attributes and kind.__dictoffset__:
            yield from contents(object.__getattribute__(value, "__dict__").values(), attributes, depth - 1)


def members_of(module: torch.nn.Module) -> list[torch.nn.Module]:
    """Return a module and its submodules. It may be only half made, and may override `modules()`."""
    found, seen = [module], {id(module)}
    for member in found:
        for _, child in vars(member).get("_modules", {}).items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def module_state(module: torch.nn.Module) -> list[torch.Tensor]:
    tables = (vars(member).get(name, {}) for member in members_of(module) for name in ("_parameters", "_buffers"))
    return [tensor for table in tables for _, tensor in table.items() if tensor is not None]
