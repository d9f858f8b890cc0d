"""The `auto:` note that says why a test is listed."""

from pytest_mps.manifest.entries import AUTO
from pytest_mps.model.plaintext import printable
from pytest_mps.model.records import Record

_MESSAGE_CHARS = 80


def _facts(record: Record) -> list[str]:
    kind = "" if record.kind == "other" else record.kind
    return printable(f"{record.signal} {kind} {record.op}").split()


def note_for(record: Record) -> str:
    words = _facts(record)
    if record.op and record.outcome != "fail":
        words.insert(-1, "in")
    if not words:
        first_line = record.message.strip().partition("\n")[0] if record.outcome == "fail" else ""
        words = [printable(first_line[:_MESSAGE_CHARS]).strip()]
    return f"{AUTO} {' '.join(words) or ('flaky' if record.outcome == 'pass' else record.outcome)}"


def reasons_of(record: Record) -> str:
    """Return the reasons of a test's lifted skips as a note, so that the marks can be deleted."""
    return printable("; ".join(dict.fromkeys(text.rpartition("  ")[2] for text in record.unskipped))).strip()


def cause_holds(note: str, record: Record) -> bool:
    """Return whether a note still fits a record. It may know more, such as an operator from a diagnosis."""
    return set(_facts(record)) <= set(note.split())
