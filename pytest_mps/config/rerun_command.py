"""The part of a run's command line that one of its tests needs in order to run again."""

import argparse
import contextlib
import os
import shlex
from itertools import pairwise

import pytest

from pytest_mps.compat.pytest import parser_of, with_args_files
from pytest_mps.model.run_info import Command

# These write the run's outputs, share its tests out, or keep a test from running or from being shown.
_FLAGS = ("--mps-update", "--mps-confirm", "--mps-keep-envs", "--cov-append", "--cov-branch", "--self-contained-html")
_WITH_VALUE = (
    *("--mps-results", "--mps-report", "--mps-patch", "--mps-shard", "--mps-known", "--mps-repro-dir"),
    *("--junitxml", "--junit-xml", "--basetemp", "--tb", "--html", "--report-log", "--splits", "--group"),
    *("--cov", "--cov-report", "--cov-config", "--cov-fail-under", "-n", "--numprocesses", "--dist", "--tx"),
)


def command_of(config: pytest.Config) -> Command:
    args = with_args_files([*shlex.split(os.getenv("PYTEST_ADDOPTS", "")), *config.invocation_params.args])
    paths = set(config.option.file_or_dir)
    typed = [arg for before, arg in pairwise(["", *args]) if not (arg in paths and _is_path(config, before, arg))]
    dropped = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    dropped.add_argument(*_FLAGS, action="store_true")
    dropped.add_argument(*_WITH_VALUE, nargs="?")
    options = dropped.parse_known_args([arg for arg in typed if arg != "--"])[1]
    return Command(tuple(options), str(config.invocation_params.dir), str(config.rootpath))


def _is_path(config: pytest.Config, before: str, arg: str) -> bool:
    """Return whether an argument is a path, and not the equal value of an option, as in `--cov src src`."""
    if before.startswith("-"):
        with contextlib.suppress(pytest.UsageError):
            return arg in parser_of(config).parse_known_args([before, arg]).file_or_dir
    return True
