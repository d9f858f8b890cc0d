"""Replaces the functions by which a suite skips, so that a skip can be lifted and its line is known."""

import ast
import inspect
import linecache
import sys
import traceback
import unittest
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from types import FrameType
from typing import Any, NamedTuple

import pytest

from pytest_mps.findings.project import Project
from pytest_mps.findings.source import UNREADABLE, Source
from pytest_mps.findings.values import method_of

MARKS = ("skip", "skipif", "xfail")


class Line(NamedTuple):
    """A line of the suite."""

    filename: str
    number: int


class MarkLines:
    """Knows the line at which each skip or xfail mark was put on a test, or else made."""

    def __init__(self, patch: pytest.MonkeyPatch, project: Project) -> None:
        self._project = project
        # Each mark is kept, so that its id is not used again.
        self._lines: dict[int, tuple[pytest.Mark, Line | None]] = {}
        real_call = pytest.MarkDecorator.__call__

        def call(decorator: pytest.MarkDecorator, /, *args: Any, **kwargs: Any) -> Any:
            if decorator.name not in MARKS:
                return real_call(decorator, *args, **kwargs)
            # A copy, since one decorator may be put on many tests.
            result = real_call(copy := decorator.with_args(), *args, **kwargs)
            mark = result.mark if isinstance(result, pytest.MarkDecorator) else copy.mark
            self._lines[id(mark)] = mark, self._line_that_marks()
            return result

        patch.setattr(pytest.MarkDecorator, "__call__", call)

    def of(self, mark: pytest.Mark) -> Line | None:
        return self._lines.get(id(mark), (mark, None))[1]

    def _line_that_marks(self) -> Line | None:
        """Return the line of the module or class body that has called us, through any helper, or else our caller's."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        own = [frame for frame in frames if self._project.is_own(frame.f_code.co_filename)]
        bodies = (
            f for f in own if not f.f_code.co_flags & inspect.CO_OPTIMIZED and f.f_globals["__name__"] != "__main__"
        )
        frame = next(bodies, own[0] if own else None)
        return Line(frame.f_code.co_filename, frame.f_lineno) if frame else None


def patch_decorators(patch: pytest.MonkeyPatch, has_word: Callable[[object], bool]) -> None:
    """Turn unittest's `skip`, which `skipIf` and `skipUnless` call, into a mark that can be lifted."""
    real = unittest.skip

    def skip(reason: Any) -> Any:
        return pytest.mark.skip(reason=reason) if has_word(reason) else real(reason)

    patch.setattr(unittest, "skip", skip)
    patch.setattr(unittest.case, "skip", skip)


def patch_calls(patch: pytest.MonkeyPatch, lifts: Callable[[object, Line], bool]) -> None:
    """Make `pytest.skip`, `pytest.xfail` and `skipTest` return where `lifts` says so, given the reason and the line."""
    for owner, name, position in ((pytest, "skip", 0), (pytest, "xfail", 0), (unittest.TestCase, "skipTest", 1)):
        patch.setattr(owner, name, _liftable(getattr(owner, name), position, lifts))


def _liftable(real: Callable[..., None], position: int, lifts: Callable[[object, Line], bool]) -> Callable[..., None]:
    def call(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        caller, reason = sys._getframe(1), args[position] if len(args) > position else kwargs.get("reason")
        if not (_can_go_on(caller) and lifts(reason, Line(caller.f_code.co_filename, caller.f_lineno))):
            real(*args, **kwargs)
        elif (handled := sys.exc_info()[1]) is not None:
            raise handled  # The test skips in an `except`, so this is its real cause.

    vars(call)["Exception"] = getattr(real, "Exception", None)
    return call


def _can_go_on(frame: FrameType) -> bool:
    """Return whether a test still does its work if a frame's call returns. If not, its pass would prove nothing."""
    source = _source(frame.f_code.co_filename)
    *outer, call = (source.statements_around(frame.f_lineno) if source else []) or [None]
    if source is None or not isinstance(call, ast.Expr):
        return False
    if sys.exc_info()[1] is not None:
        return True
    function = source.scope_at(frame.f_lineno).node
    following = [_next_statement(node, parent) for parent, node in pairwise([function, *outer, call])]
    choices = [node for node in outer if isinstance(node, ast.If)]
    has_other_branch = any(
        node.orelse and not all(map(_is_choice, node.orelse)) and call not in node.orelse for node in choices
    )
    is_tested = any(method_of(item.context_expr) == "raises" for node in outer for item in getattr(node, "items", ()))
    ends_test = bool(choices) and not any(following) and frame.f_code.co_name.startswith("test")
    return not (has_other_branch or is_tested or ends_test or isinstance(following[-1], ast.Return))


def _is_choice(node: ast.stmt) -> bool:
    return isinstance(node, ast.If)


def _next_statement(node: ast.AST, parent: ast.AST) -> ast.AST | None:
    blocks = (block for _, block in ast.iter_fields(parent) if isinstance(block, list) and node in block)
    return next((later for block in blocks for later in block[block.index(node) + 1 :]), None)


@cache
def _source(filename: str) -> Source | None:
    try:
        return Source("".join(linecache.getlines(filename)).encode())
    except UNREADABLE:
        return None
