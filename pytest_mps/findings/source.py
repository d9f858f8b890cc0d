"""A parsed Python file: its statements, functions and `# mps: ignore` comments."""

import ast
import io
import re
import textwrap
import tokenize
import warnings
from functools import cached_property
from importlib.util import decode_source
from typing import Any, NamedTuple

from pytest_mps.findings.scopes import Definition, Scope, statements_in
from pytest_mps.model.finding import Span

# What `Source` raises for a file that it cannot parse.
UNREADABLE = (SyntaxError, ValueError, LookupError, RecursionError, MemoryError)
_IGNORE = re.compile(r"\bmps\s*:\s*ignore\b(?!-)(?:\s*\[([^]]*)\])?", re.IGNORECASE)
_SHOWN_CHARS = 200
_SHOWN_LINES, _STATEMENT_CHARS = 40, 1000


class Ignore(NamedTuple):
    """An `# mps: ignore` comment."""

    span: Span
    # Empty for all rules.
    rules: tuple[str, ...]
    # Those of its statement.
    lines: range

    def covers(self, line: int, rule: str) -> bool:
        return line in self.lines and (not self.rules or rule in self.rules)


class Source:
    """One file's text and syntax tree."""

    def __init__(self, data: bytes) -> None:
        self._text = decode_source(data)
        self._lines = self._text.split("\n")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Such as those about escapes, which are the compiler's to give.
            self.tree = ast.parse(self._text)
        self.scope = Scope(self.tree)
        self._statements_of: dict[Scope, dict[int, list[Any]]] = {}

    def text_of(self, line: int) -> str:
        return "".join(self._lines[line - 1 : line]).strip()[:_SHOWN_CHARS]

    def span_of(self, node: Any) -> Span:
        """Return a node's span. The tree counts columns in bytes, and people in characters."""
        start, end = (
            len("".join(self._lines[line - 1 : line]).encode()[:offset].decode(errors="replace")) + 1
            for line, offset in ((node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset))
        )
        return Span(node.lineno, start, node.end_lineno, end)

    def scope_at(self, line: int) -> Scope:
        """Return the innermost function or class around a line, decorators included, or else the module."""
        scope = self.scope
        while inner := next((child for node, child in scope.children.items() if line in lines_of(node)), None):
            scope = inner
        return scope

    def statements_around(self, line: int) -> list[Any]:
        """Return the statements around a line within its function, the outermost first."""
        scope = self.scope_at(line)
        if scope not in self._statements_of:
            self._statements_of[scope] = _statements_by_line(scope)
        return list(self._statements_of[scope].get(line, [scope.node] if scope.parent else []))

    def statement_at(self, line: int) -> range:
        """Return the lines of the statement at a line. Of a statement with a body, that is only its head."""
        if not (around := self.statements_around(line)):
            return range(line, line + 1)
        lines, first_inner = lines_of(around[-1]), next(iter(getattr(around[-1], "body", ())), None)
        head = range(lines.start, max(lines_of(first_inner).start, lines.start + 1)) if first_inner else lines
        # Comments above the body are no part of the head.
        while len(head) > 1 and self.text_of(head[-1])[:1] in ("", "#"):
            head = head[:-1]
        return head if line in head else range(line, line + 1)

    def statement_text(self, line: int) -> tuple[str, int]:
        """Return the statement at a line and its first line, or as much of a very long one as lies near the line."""
        lines = self.statement_at(line)
        first = max(lines.start, min(line - _SHOWN_LINES // 2, lines.stop - _SHOWN_LINES))
        shown = self._lines[first - 1 : min(lines.stop - 1, first - 1 + _SHOWN_LINES)]
        return textwrap.dedent("\n".join(text[:_STATEMENT_CHARS] for text in shown)), first

    def calls_at(self, line: int) -> list[ast.Call]:
        """Return the calls that include a line, the outer ones first."""
        nodes = (node for statement in self.statements_around(line)[-1:] for node in ast.walk(statement))
        return [node for node in nodes if isinstance(node, ast.Call) and line in lines_of(node)]

    def may_catch(self, line: int) -> bool:
        """Return whether a `try` or a `with` around a line might stop an error there. torch's contexts stop none."""
        scope = self.scope_at(line)
        for statement in self.statements_around(line):
            if getattr(statement, "handlers", None) and line <= statement.body[-1].end_lineno:
                return True
            contexts = (getattr(item.context_expr, "func", None) for item in getattr(statement, "items", ()))
            if any(not scope.imported_name(context).startswith("torch.") for context in contexts):
                return True
        return False

    @cached_property
    def ignores(self) -> list[Ignore]:
        found = []
        tokens = tokenize.generate_tokens(io.StringIO(self._text).readline) if _IGNORE.search(self._text) else ()
        for token in tokens:
            for match in _IGNORE.finditer(token.string) if token.type == tokenize.COMMENT else ():
                line, start = token.start
                span = Span(line, start + match.start() + 1, line, start + match.end() + 1)
                rules = tuple((match[1] or "").lower().replace(",", " ").split())
                found.append(Ignore(span, rules, self.statement_at(line)))
        return found

    def is_ignored(self, line: int, rule: str) -> bool:
        return any(ignore.covers(line, rule) for ignore in self.ignores)


def _statements_by_line(scope: Scope) -> dict[int, list[Any]]:
    by_line: dict[int, list[Any]] = {}
    for statement in statements_in(scope.node):
        for line in lines_of(statement) if hasattr(statement, "lineno") else ():
            by_line.setdefault(line, []).append(statement)
    return by_line


def lines_of(node: Any) -> range:
    decorators = node.decorator_list if isinstance(node, Definition) else []
    return range((decorators or [node])[0].lineno, node.end_lineno + 1)
