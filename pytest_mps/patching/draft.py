"""The fixes on offer for each finding, and the source as it is with some of them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_mps.findings.source import UNREADABLE
from pytest_mps.model.finding import Finding
from pytest_mps.patching import cuda, kernels, mismatches, precision
from pytest_mps.patching.files import Change, SourceFile
from pytest_mps.patching.site import Fix, Fixer, Site

_FIXERS: dict[str, Fixer] = {
    "device-mismatch": mismatches.fixes,
    "missing-op": kernels.fixes,
    "unsupported-argument": kernels.fixes,
    "hard-coded-cuda": cuda.hard_coded,
    "cuda-autocast": cuda.autocast,
    "device-picker": cuda.picker,
}


class Library:
    """The user's files, which are only read."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[str, SourceFile | None] = {}

    def file(self, path: str) -> SourceFile | None:
        """Return a file, if it is under the rootdir and can be read. A patch cannot change one behind a link."""
        if path not in self._files:
            filename = self.root / path
            try:
                is_inside = filename.resolve() == self.root.resolve() / path and ".." not in Path(path).parts
                self._files[path] = (
                    SourceFile(path, filename.read_bytes()) if is_inside and not Path(path).is_absolute() else None
                )
            except (OSError, *UNREADABLE):
                self._files[path] = None
        return self._files[path]

    def fixes_for(self, finding: Finding) -> list[Fix]:
        """Return the ways to mend a finding, the best first."""
        fixer = _FIXERS.get(finding.kind)
        if finding.kind == "unsupported-dtype":
            # Only the limit of a kernel depends on the release.
            fixer = (
                kernels.fixes
                if finding.releases and finding.op.startswith("aten::") and "copy" not in finding.op
                else precision.fixes
            )
        if fixer is None or (file := self.file(finding.path)) is None:
            return []
        site = Site(file, finding.line, finding.devices)
        own, *others = ([*fixer(site, one, self.file)] for one in (finding, *site.twins_of(finding)))
        for_all = [
            fix._replace(
                changes=[*fix.changes, *(c for ways in others for way in ways[rank : rank + 1] for c in way.changes)]
            )
            for rank, fix in enumerate(own if any(others) else ())
        ]
        distinct = {tuple(fix.changes): fix for fix in (*for_all, *own)}
        return [fix for fix in distinct.values() if fix.file.takes(fix.changes)]


def by_file(fixes: Iterable[Fix]) -> dict[SourceFile, list[Change]]:
    changes: dict[SourceFile, list[Change]] = {}
    for fix in fixes:
        changes.setdefault(fix.file, []).extend(fix.changes)
    return changes


class Draft:
    """The library with some fixes applied, in memory."""

    def __init__(self, library: Library, fixes: Iterable[Fix]) -> None:
        self._library = library
        self.changes = by_file(fixes)

    def takes(self, fix: Fix) -> bool:
        return fix.file.takes([*self.changes.get(fix.file, ()), *fix.changes])

    def contents(self) -> dict[str, bytes]:
        """Return each changed file by its real path."""
        return {
            str((self._library.root / file.path).resolve()): file.changed(changes)
            for file, changes in self.changes.items()
        }

    def in_original(self, finding: Finding) -> Finding:
        """Return a finding of the changed source with its places in the user's files."""
        origins = tuple(o._replace(line=self._position(o.path, o.line, 0)[0]) for o in finding.origins)
        line, column = self._position(finding.path, finding.line, finding.column)
        end = self._position(finding.path, finding.end_line, finding.end_column) if finding.end_line else (0, 0)
        file = self._library.file(finding.path)
        source = file.source.text_of(line) if file else finding.source
        return finding._replace(
            line=line, column=column, end_line=end[0], end_column=end[1], origins=origins, source=source
        )

    def _position(self, path: str, line: int, column: int) -> tuple[int, int]:
        if (file := self._library.file(path)) is None or file not in self.changes:
            return line, column
        found = file.original_position(self.changes[file], line, column or 1)
        return found[0], found[1] if column else 0

    def diff(self) -> Iterator[bytes]:
        for file in sorted(self.changes, key=lambda file: file.path):
            yield from file.diff(self.changes[file])


def touches(fix: Fix, finding: Finding) -> bool:
    """Return whether a finding is on a line that a fix has changed."""
    lines = range(finding.line, max(finding.line, finding.end_line) + 1)
    return finding.path == fix.file.path and any(fix.file.position(change.start)[0] in lines for change in fix.changes)
