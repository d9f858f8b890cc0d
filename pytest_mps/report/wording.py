"""Phrases that the terminal, the commands and the reports share."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_mps.manifest.store import Change
from pytest_mps.manifest.syntax import format_entry
from pytest_mps.manifest.update import MAX_ID_CHARS
from pytest_mps.model.records import Record

EMULATED = "MPS was emulated on the CPU. That cannot show Metal's own crashes or wrong numbers, which need a Mac."
FAULTS = "Faults outside tests, which cannot be listed in the manifest"
MOVED = "Entries that follow their moved tests"
PASSING = "Stale entries, under which every test passes"
UNMATCHED = "Entries that matched no test ('pytest-mps prune' drops those of deleted tests)"
UNCHECKED = "Not checked by emulation"
UNCOMPARED = "Not compared, since the CPU cannot make the same call"
_SHOWN = 20


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(title: str, rows: Sequence[str]) -> Iterator[str]:
    if rows:
        yield f"{title}:"
        yield from (f"  {row}" for row in rows[:_SHOWN])
        if len(rows) > _SHOWN:
            yield f"  and {len(rows) - _SHOWN:,} more"


def what_happened(record: Record) -> str:
    if record.marked_xfail:
        return "fail, as its own xfail mark expects"
    cause = " ".join(filter(None, (record.kind if record.kind != "other" else "", record.op)))
    where = "on import" if record.phase == "import" else f"in {record.phase}"
    detail = f"{record.outcome} {where}: {record.ending}" if record.ending else record.observed
    return f"{detail} ({cause})" if cause else detail


def what_changed(record: Record, where: str = "") -> str:
    """Return what happened, and what the manifest expected if that was something else."""
    differs = record.stale or (record.outcome == "pass" and "pass" not in record.expected.split("|"))
    return what_happened(record) + where + (f", was {record.expected}" if differs else "")


def why_unexplained(record: Record) -> str:
    if record.confirmation.advice:
        return f"{what_happened(record)}. {record.confirmation.advice}"
    if record.confirmation.status == "victim":
        return f"{what_happened(record)}, but only after {' and '.join(record.confirmation.culprits) or 'other tests'}"
    if not record.confirmation.status:
        return f"{what_happened(record)}, expected {record.expected}; not confirmed (run with --mps-confirm)"
    if len(record.nodeid) > MAX_ID_CHARS:
        return f"{what_happened(record)}; its id is too long to list, so list its function"
    return f"{what_happened(record)}; --mps-strict=exact allows no xfail mark on a listed test, so remove the mark"


def describe_change(change: Change, path: object) -> Iterator[str]:
    if not change:
        yield f"{path} is up to date."
        return
    added, removed = change.added, change.removed
    before, after = change.before.environments, change.after.environments
    rows = [f"- @env {env}" for env in before if env not in after]
    rows += [f"+ @env {env}" for env in after if env not in before]
    changes = [("-", entry) for entry in removed] + [("+", entry) for entry in added]
    # Rare changes come first, since the list is cut short.
    alike = Counter((sign, entry.outcomes) for sign, entry in changes)
    changes.sort(key=lambda change: (alike[change[0], change[1].outcomes], change[1].outcomes != ("isolate",)))
    rows += [f"{sign} {format_entry(entry)}" for sign, entry in changes]
    if change.had_conflict:
        yield f"Settled the merge conflict in {path}, with the lines of both sides. Next: git add {path}"
    yield from listing(f"Updated {path}: {len(added):,} added, {len(removed):,} removed", rows)
