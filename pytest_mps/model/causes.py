"""From an error message to its kind and its operator."""

import re
import zlib
from functools import cache
from typing import NamedTuple

from pytest_mps.model.error_patterns import RULES
from pytest_mps.model.plaintext import without_colour


class Cause(NamedTuple):
    """The kind of an error, and the operator if its message names one."""

    kind: str
    op: str | None = None


_OPERATOR = re.compile(
    r"(?:operator|Could not run|derivative for)\s+\W?(\w+::\w+(?:\.\w+)?)|(\w+::[\w.]+)\W is only", re.I
)
# A warning, not an error: it is the cause only if no other line has one.
FALLBACK = re.compile(
    r"(?:fall(?:s|ing)? ?back|defaulting) (?:to run on|on|to) (?:the )?CPU|not currently supported on the MPS backend",
    re.IGNORECASE,
)
# Forums curl the quotes of a pasted message.
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_LINE_CHARS = 2000
# Of a longer log only the end is read, which is where a fatal error is.
MAX_CHARS = 2**20
_FATAL_SIGNALS = {
    "Aborted": "SIGABRT",
    "Segmentation fault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}


def plain_lines(message: str) -> list[str]:
    """Return the distinct lines of a message, in the form that patterns are matched against."""
    plain = without_colour(message[-MAX_CHARS:]).translate(_STRAIGHT_QUOTES)
    return list(dict.fromkeys(line[:_LINE_CHARS] for line in plain.splitlines()))


def classify(message: str) -> Cause:
    lines = plain_lines(message)
    fallbacks = dict.fromkeys(line for line in lines if FALLBACK.search(line))
    text = "\n".join(line for line in lines if line not in fallbacks)
    for kind, pattern in _patterns():
        if match := pattern.search(text):
            return Cause(
                kind, _operator(text[text.rfind("\n", 0, match.start()) + 1 :]) if kind == "missing-op" else None
            )
    return Cause("cpu-fallback", _operator("\n".join(fallbacks))) if fallbacks else Cause("other")


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    return [(rule.kind, re.compile("|".join(rule.patterns), re.IGNORECASE | re.MULTILINE)) for rule in RULES]


@cache
def patterns_checksum() -> str:
    """Identify the error patterns. Two kinds can be compared only if the same patterns gave both."""
    return f"{zlib.crc32(ascii([FALLBACK.pattern, *map(tuple, RULES)]).encode()):08x}"


def _operator(text: str) -> str | None:
    named = _OPERATOR.search(text, 0, _LINE_CHARS)
    return named[1] or named[2] if named else None


def fatal_signal(text: str) -> str:
    """Return the signal behind faulthandler's "Fatal Python error" line, if `text` has one."""
    return next((name for words, name in _FATAL_SIGNALS.items() if f"Fatal Python error: {words}" in text), "")


def telling_line(message: str) -> str:
    """Return the line of native output that says why, without its folders."""
    lines = without_colour(message).strip().splitlines() or [""]
    telling = (line for line in reversed(lines) if re.search(r"assert|error|terminat", line, re.IGNORECASE))
    return re.sub(r"(?<!\S)/\S*/", "", next(telling, lines[-1]))


def common_line(message: str, limit: int = 200) -> str:
    """Return the telling line without the numbers that differ from case to case."""
    return re.sub(r"\b(?:0x[0-9a-f]+|\d+)\b", "N", telling_line(message))[:limit]
