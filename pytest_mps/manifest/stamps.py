"""The stamp on an `@env` line. It says which of our error patterns gave the kinds in the automatic notes.

A kind that other patterns gave may differ although the error is the same, so it must not fail a run.
"""

import re

from pytest_mps.model.causes import patterns_checksum

_STAMP = re.compile(r"(?:^|; )auto: patterns (\w+)", re.IGNORECASE)
# A line with no stamp was written by these patterns or earlier ones, none of which knew a message that these do not.
_LAST_UNSTAMPED = "75a5fa56"


def stamp_in(note: str) -> str:
    """Return the checksum in an `@env` line's note, or an empty string."""
    return "".join(_STAMP.findall(note)[:1]).lower()


def without_stamp(note: str) -> str:
    return _STAMP.sub("", note).removeprefix("; ")


def with_current_stamp(note: str) -> str:
    return "; ".join(filter(None, [without_stamp(note), f"auto: patterns {patterns_checksum()}"]))


def proves_another_cause(stamp: str, new_kind: str) -> bool:
    """Return whether a failure of another kind than its entry's must be another error."""
    if stamp:
        return stamp == patterns_checksum()
    return new_kind == "other" and patterns_checksum() == _LAST_UNSTAMPED
