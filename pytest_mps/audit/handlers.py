"""Whether the library expects a Mac's error, and has a way round it. An audit raises none, so it reads the source."""

import ast
import linecache
from functools import cache


def catches(filename: str, line: int, error: str, even_any: bool) -> bool:
    """Return whether a `try` around the line handles `error` without raising again.

    `even_any` counts `except Exception` too, which far from the call is seldom meant for it.
    """
    names = {error, *(["RuntimeError"] if error == "NotImplementedError" else []), *(["Exception"] if even_any else [])}
    return any(line in lines and not names.isdisjoint(caught) for lines, caught in _guarded_lines(filename))


@cache
def _guarded_lines(filename: str) -> list[tuple[range, set[str]]]:
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(filename)))))
    except (SyntaxError, ValueError):
        return []
    return [
        (range(node.lineno, (node.body[-1].end_lineno or 0) + 1), _names(handler.type))
        for node in nodes
        if isinstance(node, ast.Try)
        for handler in node.handlers
        if not isinstance(handler.body[-1], ast.Raise)
    ]


def _names(caught: ast.expr | None) -> set[str]:
    return {node.id for node in ast.walk(caught) if isinstance(node, ast.Name)} if caught else {"Exception"}
