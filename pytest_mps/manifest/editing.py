"""Replacing entries without losing a word that a person wrote."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_mps.manifest.entries import Entry, Manifest
from pytest_mps.manifest.stamps import without_stamp
from pytest_mps.manifest.syntax import format_entry
from pytest_mps.model.environment import Environment

# The entries that go, with those that take their place.
Swap = tuple[Sequence[Entry], Sequence[Entry]]


def swap_entries(manifest: Manifest, swaps: Sequence[Swap]) -> Manifest:
    """Replace entries.

    Comments and notes move to the new entries. With none, they stay in place above a record of the line.
    """
    gone = {id(entry) for old, _ in swaps for entry in old}
    entries = [entry for entry in manifest.entries if id(entry) not in gone]
    orphans: list[tuple[Entry, tuple[str, ...]]] = []
    for old, new in swaps:
        notes = {entry.note for entry in new}
        comments: list[str] = []
        for entry in old:
            comments += entry.comments
            note_lost = entry.note and not entry.automatic and entry.note not in notes
            if note_lost or (not new and entry.comments):
                comments.append(f"# No longer listed: {format_entry(entry)}")
        if new:
            first, *rest = sorted(new, key=Entry.sort_key)
            entries += [first._replace(comments=tuple(comments)), *rest]
        elif comments:
            orphans.append((old[0], tuple(comments)))
    return _with_orphans(manifest, entries, orphans)


def _with_orphans(manifest: Manifest, entries: list[Entry], orphans: list[tuple[Entry, tuple[str, ...]]]) -> Manifest:
    lines: list[tuple[Entry, tuple[str, ...] | None]] = [*orphans, *((entry, None) for entry in entries)]
    placed: list[Entry] = []
    waiting: tuple[str, ...] = ()
    for entry, comments in sorted(lines, key=lambda line: line[0].sort_key()):
        if comments is None:
            placed.append(entry._replace(comments=waiting + entry.comments) if waiting else entry)
            waiting = ()
        else:
            waiting += comments
    return replace(manifest, entries=tuple(placed), footer=waiting + manifest.footer)


def with_environments(manifest: Manifest, environments: Mapping[Environment, str]) -> Manifest:
    retired = tuple(
        f"# No longer listed: @env {env}  # {without_stamp(note)}"
        for env, note in manifest.environments.items()
        if without_stamp(note) and env not in environments
    )
    return replace(manifest, environments=environments, header=manifest.header + retired)
