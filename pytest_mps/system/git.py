"""What git knows: the commit, and the files and classes that are gone. Without git it knows nothing."""

import ast
import os
import subprocess
from functools import cache, partial


def current_commit(folder: str) -> tuple[str, int]:
    """Return the commit that is checked out and when it was made, as far as that is known."""
    commit, _, seconds = _git(folder, "log", "-1", "--no-show-signature", "--format=%H %ct").decode().partition(" ")
    return commit or os.environ.get("GITHUB_SHA", ""), int(seconds or 0)


def _git(folder: str, *args: str) -> bytes:
    try:
        return subprocess.run(
            ["git", "-C", folder, "--literal-pathspecs", *args], capture_output=True, check=True
        ).stdout
    except (OSError, ValueError, subprocess.CalledProcessError):
        return b""


class History:
    """A checkout's past. Paths are relative to `folder`."""

    def __init__(self, folder: str) -> None:
        self._git = cache(partial(_git, folder))
        self._files = cache(self._list_files)

    def _words(self, *args: str) -> list[str]:
        return self._git(*args).decode(errors="surrogateescape").split("\0")[:-1]

    def _list_files(self, commit: str) -> frozenset[str]:
        return frozenset(self._words("ls-tree", "-rz", "--name-only", commit) if commit else ())

    def _before_last_change(self, path: str, *options: str) -> str:
        return "".join(f"{commit}^" for commit in self._words("log", "-1", "-z", "--format=%H", *options, "--", path))

    def _last_with(self, path: str) -> str:
        """Return the last commit that had a file or folder."""
        is_committed = any(file == path or file.startswith(f"{path}/") for file in self._files("HEAD"))
        return "HEAD" if is_committed else self._before_last_change(path)

    def files_beside(self, path: str) -> frozenset[str]:
        """Return the files that there were while `path` was still there."""
        return self._files(self._last_with(path))

    def new_name(self, path: str) -> str | None:
        """Return what git takes a file, or the files of a folder, to have been renamed to."""
        if not (commit := self._last_with(path)):
            return None
        words = self._words(
            "diff", "-z", "--relative", "--name-status", "--find-renames", "--diff-filter=R", commit, "--"
        )
        renames = (
            (old[len(path) :], new)
            for old, new in zip(words[1::3], words[2::3], strict=True)
            if f"{old}/".startswith(f"{path}/")
        )
        names = {new.removesuffix(rest) for rest, new in renames if new.endswith(rest)}
        return names.pop() if len(names) == 1 else None

    def classes_beside(self, path: str, name: str) -> set[str]:
        """Return the classes that a file had while it still had the class `name`."""
        for commit in (self._last_with(path), self._before_last_change(path, f"-Gclass +{name}[(:]")):
            try:
                tree = ast.parse(self._git("show", f"{commit}:./{path}") if commit else b"")
            except (SyntaxError, ValueError):
                continue
            if name in (classes := {node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}):
                return classes
        return set()
