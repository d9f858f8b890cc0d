"""Finding the manifest, and the folder that its ids are relative to, by asking pytest."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_mps.manifest.entries import DEFAULT_NAME
from pytest_mps.model.errors import InputError


class Location(NamedTuple):
    """Where the commands work."""

    manifest: Path
    rootdir: Path


def add_manifest_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--manifest", type=Path, metavar="PATH", help="default: the one that pytest would use here")


def manifest_path(args: argparse.Namespace) -> Path:
    return Path(args.manifest) if args.manifest is not None else locate(args).manifest


def locate(args: argparse.Namespace, pytest_args: Sequence[str] = ()) -> Location:
    """Return the manifest and the rootdir.

    With no pytest config the rootdir depends on where pytest starts, so a manifest further up marks it.
    """
    rootdir, configured, named = _ask_pytest(pytest_args)
    manifest = Path(args.manifest or named or rootdir / DEFAULT_NAME)
    if not (configured or args.manifest or named):
        manifest = _nearest_manifest(rootdir) or manifest
    if not configured and manifest.resolve().parent in rootdir.resolve().parents:
        rootdir = manifest.resolve().parent
    here = Path.cwd()
    return Location(manifest.relative_to(here) if manifest.is_relative_to(here) else manifest, rootdir)


def _nearest_manifest(start: Path) -> Path | None:
    for folder in (start, *start.parents):
        if (folder / DEFAULT_NAME).exists():
            return folder / DEFAULT_NAME
        if (folder / ".git").exists():
            break
    return None


def _ask_pytest(pytest_args: Sequence[str]) -> tuple[Path, bool, str | None]:
    """Return pytest's rootdir, whether it has a config file, and the manifest that its options name."""
    with tempfile.TemporaryDirectory(prefix="pytest-mps-") as folder:
        answer = Path(folder, "location.json")
        command = [
            sys.executable,
            "-m",
            "pytest",
            *pytest_args,
            "-p",
            "mps",
            "-p",
            "pytest_mps.commands.locating_plugin",
        ]
        environ = {**os.environ, "PYTEST_MPS_LOCATION": str(answer), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        pytest = subprocess.run(command, env=environ, capture_output=True, text=True, errors="replace", check=False)
        if not answer.exists():
            cause = "".join(pytest.stderr.strip().splitlines()[-1:])
            raise InputError(f"pytest cannot start here ({cause}). Fix that, or pass --manifest PATH.")
        rootdir, configured, named = json.loads(answer.read_text(encoding="ascii"))
    return Path(rootdir), configured, named
