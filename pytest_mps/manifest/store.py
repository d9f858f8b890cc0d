"""The manifest on disk."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pytest_mps.manifest import text
from pytest_mps.manifest.entries import Entry, Manifest
from pytest_mps.model.errors import InputError
from pytest_mps.system import files

_LOCK_SECONDS = 120


@dataclass(frozen=True)
class Change:
    """The manifest before and after an edit."""

    before: Manifest
    after: Manifest
    # The file had conflict markers. `before` holds both sides.
    had_conflict: bool = False

    def __bool__(self) -> bool:
        return self.had_conflict or self.before.sorted() != self.after.sorted()

    @property
    def added(self) -> list[Entry]:
        return _only_in(self.after, self.before)

    @property
    def removed(self) -> list[Entry]:
        return _only_in(self.before, self.after)


def _only_in(manifest: Manifest, other: Manifest) -> list[Entry]:
    others = {entry._replace(comments=()) for entry in other.entries}
    return [entry for entry in manifest.sorted().entries if entry._replace(comments=()) not in others]


def read_text(path: Path) -> str:
    """Return a manifest's text, which is empty if the file does not exist yet."""
    return files.decode(files.read_bytes(path), str(path)) if path.exists() else ""


def load(path: Path) -> Manifest:
    return text.parse(read_text(path), str(path))


def edit(path: Path, change: Callable[[Manifest], Manifest], merging: bool = False) -> Change:
    """Apply `change` to the manifest as it is under the lock, so that no other writer's work is lost.

    With `merging`, the file may have conflict markers.
    """
    import filelock  # Slow to import, and most runs only read.

    path = path.resolve()  # Write through a symbolic link, not over it.
    files.require_writable(path, "the manifest")
    try:
        with filelock.FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_SECONDS):
            content = read_text(path)
            before = text.parse(content, str(path), merging)
            result = Change(before, change(before), text.has_conflict(content))
            if result:
                rendered = text.render(result.after)
                text.parse(rendered, f"{path} (not changed; the new text is unreadable)")
                files.replace_text(path, rendered)
            return result
    except filelock.Timeout:
        raise InputError(f"{path}: locked by another writer for {_LOCK_SECONDS} s. Try again later.") from None
    except OSError as error:
        raise files.unwritable(path, "the manifest", error) from None
