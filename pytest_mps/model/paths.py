"""Paths as people read them."""

import os
from pathlib import PurePath


def shown_path(path: str | PurePath, folder: str | PurePath) -> str:
    """Return `path` relative to `folder` if it lies in it, with forward slashes as in a node id."""
    normal = PurePath(os.path.normpath(path))
    return normal.relative_to(folder).as_posix() if normal.is_relative_to(folder) else str(path)
