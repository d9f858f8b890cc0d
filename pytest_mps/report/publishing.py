"""Writing reports where they are wanted."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_mps.manifest.entries import DEFAULT_NAME
from pytest_mps.model.errors import InputError
from pytest_mps.model.finding import BASELINE_NAME
from pytest_mps.system import files

if TYPE_CHECKING:
    from pytest_mps.report.digest import Digest

# The module of this package that renders each.
_FORMATS = {
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".sarif": "sarif",
    ".txt": "concise",
}
_STEP_SUMMARY_BYTES = 2**20


def is_markdown(path: Path) -> bool:
    return _FORMATS.get(path.suffix.lower()) == "markdown"


def require_known_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a report's name gives its format. End it in .md or .html, or .sarif or .txt.")
    if path.name in (BASELINE_NAME, DEFAULT_NAME):
        raise InputError(f"{path}: the report would overwrite the manifest or the baseline. Choose another path.")


def write_report(digest: "Digest", path: Path) -> None:
    renderer = import_module(f"{__package__}.{_FORMATS[path.suffix.lower()]}")
    files.require_writable(path, "the report")
    try:
        files.replace_text(path.resolve(), renderer.render(digest))
    except OSError as error:
        raise files.unwritable(path, "the report", error) from None


def step_summary_path() -> Path | None:
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    return Path(name) if name else None


def append_step_summary(digest: "Digest") -> None:
    from pytest_mps.report import markdown

    if (path := step_summary_path()) is None:
        return
    text = f"\n{markdown.render(digest)}".encode()
    try:
        with path.open("ab") as file:
            # Past its limit GitHub would drop the whole summary, other tools' parts included.
            fits = file.tell() + len(text) < _STEP_SUMMARY_BYTES - 1000
            file.write(text if fits else b"\nThe pytest-mps report was left out: this summary is full.\n")
    except OSError as error:
        raise files.unwritable(path, "the step summary", error) from None
