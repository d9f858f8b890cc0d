"""Keeping test ids and messages as text, wherever they are read or shown."""

import re

_COLOUR = re.compile(r"(?:\x1b|\^\[|␛|\ufffd)\[[0-9;:?]*[A-Za-z]")
_COMMAND_START = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)


def without_colour(text: str) -> str:
    """Remove colour codes, also in the forms that they take when a log is copied from a pager or a browser."""
    return _COLOUR.sub("", text)


def printable(text: str) -> str:
    """Return `text` as one line with its control characters escaped."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def readable(text: str) -> str:
    """Return a message as a terminal would show it: tabs as spaces, and no colour. Other controls are escaped."""
    return "\n".join(map(printable, re.split(r"\r\n?|\n", without_colour(text).expandtabs(4))))


def no_commands(text: str) -> str:
    """Escape what GitHub Actions would take for a command, such as `::error::` or `##[error]`."""
    return _COMMAND_START.sub(r"\1\\:", text.replace("\r", "\n")).replace("##[", "##\\[")


def inert(line: str) -> str:
    return no_commands(printable(without_colour(line).expandtabs(4)))
