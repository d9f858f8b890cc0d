"""Emptying an earlier run's result file and report, so that nobody takes them for those of a run that ends early."""

import argparse
import contextlib
import os
import re
import shlex
from pathlib import Path

import pytest

from pytest_mps.compat.pytest import with_args_files
from pytest_mps.config.device_option import split_option
from pytest_mps.config.settings import path_option
from pytest_mps.model.errors import InputError

# Only a file that we wrote is emptied: the path may be a slip of the user's.
_OUR_FILE = re.compile(
    rb'\{"type": "run"|(# |\s*<!doctype html>.*<title>)MPS (test report|audit|lint|patch)|\{.*"name": "pytest-mps"',
    re.S,
)
_START_BYTES = 1000
_OUTPUTS = ("results", "report", "patch")
# With these, pytest runs no test and we write nothing.
_NO_RUN = frozenset(
    ("-h", "--help", "-V", "--version", "--markers", "--cache-show", "--co", "--collect-only", "--collectonly")
)


def discard(config: pytest.Config, typed: argparse.Namespace) -> None:
    """Empty the result file and the report that the options name."""
    for name in _OUTPUTS:
        # An IDE collects again and again, and must not empty the files that the ini file names.
        if getattr(typed, "collectonly", False) and not getattr(typed, f"mps_{name}", None):
            continue
        with contextlib.suppress(OSError, InputError):  # A later check explains a path that cannot be written.
            if (path := path_option(config, typed, name)) and path.is_file():
                _empty_if_ours(path)


def _empty_if_ours(path: Path) -> None:
    with path.open("r+b") as file:
        if _OUR_FILE.match(file.read(_START_BYTES)):
            file.truncate(0)


def discard_unparsed(config: pytest.Config) -> None:
    """Do the same for a run that has ended before its command line was parsed."""
    args = [*config.getini("addopts"), *shlex.split(os.getenv("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    if _NO_RUN.isdisjoint(with_args_files(args)):
        named = {f"mps_{name}": "".join(split_option(args, f"--mps-{name}")[0][-1:]) or None for name in _OUTPUTS}
        discard(config, argparse.Namespace(**named))
