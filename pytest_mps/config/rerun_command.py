"""The part of a run's command line that one of its tests needs in order to run again."""

import contextlib
import os
import shlex
from itertools import pairwise

import pytest

from pytest_mps.compat.pytest import parser_of, with_args_files
from pytest_mps.model.run_info import Command
from pytest_mps.protocol.invocation import Invocation

# These write the run's outputs, share its tests out, or keep a test from running or from being shown.
_FLAGS = (
    *("--mps-update", "--mps-confirm", "--mps-keep-envs", "--self-contained-html", "-d"),
    *("--cov-append", "--cov-branch", "--cov-reset", "--no-cov", "--no-cov-on-fail"),
)
_WITH_VALUE = (
    *("--mps-results", "--mps-report", "--mps-patch", "--mps-shard", "--mps-known", "--mps-repro-dir"),
    *("--junitxml", "--junit-xml", "--basetemp", "--tb", "--html", "--report-log", "--splits", "--group"),
    *("--cov", "--cov-report", "--cov-config", "--cov-context", "--cov-fail-under", "--cov-precision"),
    *("-n", "--numprocesses", "--maxprocesses", "--max-worker-restart", "--dist", "--tx"),
)


def command_of(config: pytest.Config, invocation: Invocation) -> Command:
    args = with_args_files([*shlex.split(os.getenv("PYTEST_ADDOPTS", "")), *config.invocation_params.args])
    paths = set(config.option.file_or_dir)
    typed = [arg for before, arg in pairwise(["", *args]) if not (arg in paths and _is_path(config, before, arg))]
    options = [arg for before, arg in pairwise(["", *typed]) if not _is_dropped(before, arg)]
    as_module = invocation.main_module == "pytest.__main__"
    return Command(tuple(options), invocation.folder, str(config.rootpath), as_module)


def _is_dropped(before: str, arg: str) -> bool:
    if not arg.startswith("-"):
        return before in _WITH_VALUE
    # A short option needs no space before its value, as in -n2.
    return arg in ("--", *_FLAGS) or arg.partition("=")[0] in _WITH_VALUE or arg[:2] in _WITH_VALUE


def _is_path(config: pytest.Config, before: str, arg: str) -> bool:
    """Return whether an argument is a path, and not the equal value of an option, as in `--cov src src`."""
    if before.startswith("-"):
        with contextlib.suppress(pytest.UsageError):
            return arg in parser_of(config).parse_known_args([before, arg]).file_or_dir
    return True
