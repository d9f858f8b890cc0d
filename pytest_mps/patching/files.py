"""Changing a source file's text, and leaving all else as it is: comments, line ends and encoding."""

import bisect
import difflib
import io
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from pytest_mps.findings.source import UNREADABLE, Source

_LINE_END = re.compile(r"\r\n|\r|\n")


class Change(NamedTuple):
    """Text in place of the characters from `start` to `end` of the original file."""

    start: int
    end: int
    text: str
    # Orders insertions at one offset: what closes comes first, the inner before the outer, and then what opens.
    order: tuple[int, int] = (2, 0)


class SourceFile:
    """A file as the user has it. All changes refer to this text, so that any of them can be left out."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data, self.source = path, data, Source(data)
        self._encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        self.text = data.decode(self._encoding)
        self._starts = _line_starts(self.text)
        self._newline = match[0] if (match := _LINE_END.search(self.text)) else "\n"

    def offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + column - 1

    def position(self, offset: int) -> tuple[int, int]:
        """Return the line and the column of an offset, both from 1."""
        line = bisect.bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1

    def end_of_line(self, line: int) -> int:
        """Return the offset after a line's last character."""
        match = _LINE_END.search(self.text, self._starts[line - 1])
        return match.start() if match else len(self.text)

    def indentation(self, line: int) -> str:
        text = self.text[self._starts[line - 1] : self.end_of_line(line)]
        return text[: len(text) - len(text.lstrip())]

    def extent(self, node: Any) -> tuple[int, int]:
        span = self.source.span_of(node)
        return self.offset(span.line, span.column), self.offset(span.end_line, span.end_column)

    def replace(self, node: Any, text: str) -> list[Change]:
        return [Change(*self.extent(node), text)]

    def wrap(self, node: Any, before: str = "", after: str = "") -> list[Change]:
        start, end = self.extent(node)
        changes = Change(start, start, before, (1, start - end)), Change(end, end, after, (0, end - start))
        return [change for change in changes if change.text]

    def text_of(self, change: Change) -> str:
        return change.text.replace("\n", self._newline)

    def changed_text(self, changes: Iterable[Change]) -> str:
        parts, done = [], 0
        for change in in_order(changes):
            parts += [self.text[done : change.start], self.text_of(change)]
            done = change.end
        return "".join([*parts, self.text[done:]])

    def changed(self, changes: Iterable[Change]) -> bytes:
        return self.changed_text(changes).encode(self._encoding)

    def takes(self, changes: Iterable[Change]) -> bool:
        """Return whether some changes are apart from each other, and leave a file that compiles."""
        ordered = in_order(changes)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(self.changed(ordered), self.path, "exec", dont_inherit=True)
        except UNREADABLE:
            return False
        return all(earlier.end <= later.start for earlier, later in pairwise(ordered))

    def original_position(self, changes: Iterable[Change], line: int, column: int) -> tuple[int, int]:
        """Return where a position of the changed file is in this one. New text stands at the place of its change."""
        ordered = in_order(changes)
        starts = _line_starts(self.changed_text(ordered))
        offset = starts[min(line, len(starts)) - 1] + column - 1
        for change in ordered:
            if offset <= change.start:
                break
            grown = len(self.text_of(change)) - (change.end - change.start)
            offset = max(offset - grown, change.start)
        return self.position(min(offset, len(self.text)))

    def diff(self, changes: Iterable[Change], context: int = 3) -> Iterator[bytes]:
        """Yield the lines of a unified diff. Only LF ends a line, as for git."""
        before, after = (io.BytesIO(data).readlines() for data in (self.data, self.changed(changes)))
        old_name, new_name = (_quoted(f"{side}/{self.path}") for side in "ab")
        for line in difflib.diff_bytes(difflib.unified_diff, before, after, old_name, new_name, n=context):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def in_order(changes: Iterable[Change]) -> list[Change]:
    """Sort changes by their place. Two fixes may need the same one, such as a helper."""
    return sorted(dict.fromkeys(changes), key=lambda change: (change.start, change.order))


def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in _LINE_END.finditer(text))]


def _quoted(path: str) -> bytes:
    """Return a path as git writes it in a patch."""
    name = path.encode(errors="surrogateescape")
    escaped = re.sub(rb'[\x00-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], name)
    return b'"' + escaped + b'"' if escaped != name else name + b"\t" * (b" " in name)
