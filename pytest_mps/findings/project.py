"""Whose code a file is: the library's, its tests' or a dependency's. Nothing here imports torch."""

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from pytest_mps.findings.scopes import MODULE
from pytest_mps.findings.source import UNREADABLE, Source
from pytest_mps.model.finding import DEPENDENCY, LIBRARY, TEST, Finding, Related, Span
from pytest_mps.model.paths import shown_path

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
# They act for whoever has called them.
_GO_BETWEENS = ("torch", "numpy", "pytest", "hypothesis", "typing_extensions")
_OPERATOR_WRAPPERS = ("torchvision/ops/", "torchvision/_autograd_registrations.py")
_RUNNER = re.compile(
    r"^<(frozen |string>)|/runpy\.py$|/(_pytest|pluggy|pytest_mps|xdist|execnet|importlib)/|/pytest(/__main__\.py)?$"
)
_TEST_FOLDERS = frozenset(("test", "tests", "testing"))
FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_SOURCE_CHARS = 200
_NOT_SOURCE = frozenset(("__pycache__", "build", "dist", "node_modules", "site-packages"))


def python_files(paths: Iterable[Path]) -> list[str]:
    """Return the Python files under `paths`, without hidden folders, builds and environments."""
    found = []
    for path in map(os.path.abspath, paths):
        found += [path] if os.path.isfile(path) else []
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if _holds_source(os.path.join(folder, name))]
            found += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    return sorted(filter(os.path.isfile, set(found)))


def _holds_source(folder: str) -> bool:
    def has(name: str) -> bool:
        return os.path.exists(os.path.join(folder, name))

    is_other = os.path.basename(folder) in _NOT_SOURCE and not has("__init__.py")
    return not (os.path.basename(folder).startswith(".") or has("pyvenv.cfg") or has("conda-meta") or is_other)


def is_runner(filename: str) -> bool:
    """Return whether a file is part of what runs the tests: pytest, xdist, Python's import system, or this package."""
    return _RUNNER.search(filename.replace(os.sep, "/")) is not None


class Project(dict[str, str]):
    """Maps a file's name to its role, which is empty for Python, pytest and torch. It fills itself as it is asked."""

    def __init__(self, root: Path, test_patterns: Sequence[str] = ()) -> None:
        self._root = str(root)
        self._sources: dict[str, Source | None] = {}
        self._statement = cache(self._read_statement)
        # While a patch is tried: the contents of the files that it changes, by their real paths.
        self.changed: Mapping[str, bytes] = {}
        # A suite that collects every file relies on `testpaths`, and its files are marked as they are collected.
        self._test_patterns = (*(pattern for pattern in test_patterns if pattern not in ("*", "*.py")), "conftest.py")

    def __missing__(self, filename: str) -> str:
        role = self[filename] = self._role(filename)
        return role

    def is_own(self, filename: object) -> bool:
        """Return whether a file is the project's own: its library's, or its tests'."""
        return self[str(filename)] in (LIBRARY, TEST)

    def _role(self, filename: str) -> str:
        if filename.startswith("<"):
            return TEST if filename.startswith("<doctest ") else ""
        if is_runner(filename) or not filename.endswith(".py"):
            return ""
        if installed := self._installed_as(filename):
            package = installed.partition("/")[0].removesuffix(".py")
            if package in _GO_BETWEENS or package.startswith("pytest_"):
                return ""
            if not self._source_of(installed):
                return "" if installed.startswith(_OPERATOR_WRAPPERS) else DEPENDENCY
        elif filename.startswith(_folders_of_go_betweens()):
            return ""
        path = Path(self.shown(filename))
        # Of a file outside the rootdir, only the name counts.
        folders = () if path.is_absolute() else path.parts[:-1]
        is_test = any(fnmatch(path.name, pattern) or path.match(pattern) for pattern in self._test_patterns)
        in_test_folder = _TEST_FOLDERS.intersection(folders) or (not folders and path.parent.name in _TEST_FOLDERS)
        return TEST if is_test or in_test_folder else LIBRARY

    def _installed_as(self, filename: str) -> str:
        """Return a file's path within the folder that an installer has put it in. Empty if it is not installed."""
        if in_environment := _INSTALLED.fullmatch(filename.replace(os.sep, "/")):
            return in_environment[1]
        path, root = Path(filename), Path(self._root)
        # As `pip install --target` leaves it.
        targets = (folder for folder in path.parents if str(folder) in sys.path and not root.is_relative_to(folder))
        return next((path.relative_to(folder).as_posix() for folder in targets if _holds_distributions(folder)), "")

    def _source_of(self, installed: str) -> str:
        """Return the project's file of which `installed` is a copy, as tox and `pip install .` make."""
        candidates = (installed, f"src/{installed}")
        return next((path for path in candidates if os.path.isfile(os.path.join(self._root, path))), "")

    def shown(self, filename: str) -> str:
        if installed := self._installed_as(filename):
            return self._source_of(installed) or installed
        return shown_path(filename, self._root)

    def source(self, filename: str) -> Source | None:
        """Return a file, parsed. None if it cannot be read."""
        if filename not in self._sources:
            try:
                self._sources[filename] = Source(
                    self.changed.get(os.path.realpath(filename)) or Path(filename).read_bytes()
                )
            except (OSError, *UNREADABLE):
                self._sources[filename] = None
        return self._sources[filename]

    def site(self, filename: str, line: int, kind: str = "", op: str = "") -> Finding:
        """Return a bare finding for a line, without parsing its file."""
        text = linecache.getline(filename, line).strip()[:_SOURCE_CHARS]
        return Finding(self.shown(filename), line, self[filename], text, kind, op)

    def finding(self, filename: str, span: Span, kind: str, **details: Any) -> Finding:
        """Return a finding with its function, and whether it is ignored."""
        found = self.site(filename, span.line, kind)._replace(**span._asdict(), **details)
        if (source := self.source(filename)) is None:
            return found._replace(function=MODULE)
        function, ignored = source.scope_at(span.line).name, source.is_ignored(span.line, kind)
        found = found._replace(source=source.text_of(span.line), function=function, ignored=ignored or found.ignored)
        return found._replace(**self._statement(filename, span.line))

    def _read_statement(self, filename: str, line: int) -> dict[str, Any]:
        """Return the fields for the whole statement at a line, if it is more than that line."""
        if (source := self.source(filename)) is None:
            return {}
        text, first = source.statement_text(line)
        return {} if text.strip() == source.text_of(line) else {"statement": text, "statement_line": first}

    def related(self, filename: str, line: int, what: str) -> Related:
        source = self.site(filename, line).source
        return Related(self.shown(filename), line, what, source, **self._statement(filename, line))

    def _innermost(self, lines: Iterable[tuple[str, int]]) -> tuple[str, int] | None:
        """Return the project's own first line in a stack that is given from the inside out."""
        own = ((name, line or 0) for name, line in lines if self.is_own(name) and not name.startswith("<"))
        return next(own, None)

    def site_in(self, stack: Iterable[str]) -> Finding | None:
        """Return the site of a failure or crash, given its frames from the inside out."""
        place = self._innermost((match[1], int(match[2])) for match in map(FRAME.match, stack) if match)
        return self.site(*place)._replace(**self._statement(*place)) if place else None

    def site_of_caller(self) -> Finding | None:
        # With no statement: this runs inside tests, and parsing would make Python forget the warnings it has shown.
        place = self._innermost((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
        return self.site(*place) if place else None


def stack_of(error: BaseException) -> tuple[str, ...]:
    """Return an error's frames without the test runner's, innermost first and worded like those of a crash."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = ((code, line) for code, line in reversed(frames) if not is_runner(code.co_filename))
    return tuple(f'File "{code.co_filename}", line {line or 0} in {code.co_name}' for code, line in own)


def _folders_of_go_betweens() -> tuple[str, ...]:
    """Return their folders outside site-packages: Python's own, and a torch built from source."""
    packages = (vars(sys.modules[name]) for name in _GO_BETWEENS if sys.modules.get(name))
    # Not by sysconfig, which imports a module: an import hook of ours asks this.
    folders = [os.path.dirname(os.__file__), *(path for package in packages for path in package.get("__path__", ()))]
    return tuple(folder + os.sep for folder in folders)


@cache
def _holds_distributions(folder: Path) -> bool:
    return any(folder.glob("*.dist-info"))
