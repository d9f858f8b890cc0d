"""The pieces that the page is drawn from. A block is its type, its text, and whatever else that type needs."""

from collections.abc import Iterable
from typing import Any

from pytest_mps.model.finding import Finding, Related
from pytest_mps.model.plaintext import printable, readable

Block = tuple[Any, ...]
Row = dict[str, Any]


def text(words: str) -> Block:
    return "text", readable(words)


def point(label: str, words: str) -> Block:
    return "point", readable(f"{label}: {words}")


def heading(words: str) -> Block:
    return "heading", readable(words)


def line(words: str) -> Block:
    """Return a line in fixed-width type."""
    return "line", readable(words)


def output(lines: Iterable[str]) -> Block:
    return "output", readable("\n".join(lines).strip("\n"))


def source(place: Finding | Related) -> Block:
    """Return a statement, with the number of its first line and of the line to mark."""
    return "source", readable(place.statement or place.source), place.statement_line or place.line, place.line


def diff(lines: Iterable[str]) -> Block:
    return "diff", readable("\n".join(lines))


def command(typed: str) -> Block:
    """Return a command to copy, which must stay exactly as it is."""
    return "command", typed


def link(label: str, **to: str) -> Block:
    """Return a link to a view of the page, given as the parameters of its address."""
    return "link", printable(label), to


def row(title: str, *blocks: Block, status: str = "", **more: Any) -> Row:
    """Return a row of a list. A search reads its title, its status and these blocks."""
    return {"title": readable(title), "badges": [(status, status)] if status else [], "shown": blocks, **more}
