"""The `--mps-*` options and their ini keys. Every pytest run loads this, so it imports little."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import pytest

from pytest_mps.compat.pytest import ini_text
from pytest_mps.config.option_types import count, seconds, shard, size, switch, text, word


class Option(NamedTuple):
    """One `--mps-*` option."""

    name: str
    # Words between bars are its choices. None makes it a plain flag, which is on or off in the ini file.
    metavar: str | None
    type: Callable[[str], object]
    help: str
    has_ini_key: bool = True

    @property
    def key(self) -> str:
        return "mps_" + self.name.replace("-", "_")

    @property
    def checks(self) -> dict[str, Any]:
        """For argparse's `add_argument`."""
        values = self.metavar or "on|off"
        return {"type": self.type, "choices": values.split("|") if "|" in values else None}


OPTIONS = (
    Option("device", "NAMES", text, "devices to test: mps, cpu,mps, cuda:0 or all. Also spelled --device"),
    Option("dtype", "NAMES", text, "dtypes to test: float32,float16 or all. Also spelled --dtype"),
    Option("default-device", None, switch, "make the device torch's default in every test"),
    Option(
        "fallback", "on|off|error", switch, "set PYTORCH_ENABLE_MPS_FALLBACK; error fails each test that falls back"
    ),
    Option("emulate", None, switch, "provide an mps device that computes on the CPU, for machines without one"),
    Option(
        "audit",
        None,
        switch,
        "list the lines that will break on a Mac; runs any CPU suite on the emulated device",
        has_ini_key=False,
    ),
    Option(
        "patch", "PATH", text, "in an audit, write the fixes that its tests prove, for git apply", has_ini_key=False
    ),
    Option("torch", "RELEASE", text, "the torch release to emulate, as 2.9; an audit also takes a range, as 2.8-2.16"),
    Option("for-cuda", None, switch, "in test code, let CUDA mean MPS, so that a suite's GPU tests run on it"),
    Option(
        "isolate", "shared|each|off", switch, "run tests in one guarded process (default), in one each, or unguarded"
    ),
    Option("start", "auto|fork|spawn", word, "how a process starts that takes over after a crash (default: auto)"),
    Option("timeout", "SECONDS", seconds, "limit for one test, 0 for none (default: 600)"),
    Option(
        "import-timeout",
        "SECONDS",
        seconds,
        "limit for importing one file, for hooks and for the exit (default: the test limit, at least 20)",
    ),
    Option("max-memory", "SIZE", size, "between files, replace a process that holds more, as 3GB (default: no limit)"),
    Option("retries", "N", count, "rerun an unexpected crash or timeout up to N times (default: 0)"),
    Option("manifest", "PATH", text, "the known-failure list (default: mps-known-failures.txt in the rootdir)"),
    Option(
        "strict",
        "on|off|exact",
        switch,
        "whether a listed test that passes fails the run (default: on); "
        "exact also refuses one that skips, is gone, has an xfail mark or fails in another phase",
    ),
    Option(
        "known", "run|skip", word, "run known crashes and timeouts (default), or xfail them unrun, except in an update"
    ),
    Option(
        "unskip",
        "WORD",
        text,
        "run the tests whose skip or xfail reason has this word, and name the marks that are stale",
        has_ini_key=False,
    ),
    Option(
        "update",
        None,
        switch,
        "confirm what changed and write it to the manifest, or in an audit to the baseline",
        has_ini_key=False,
    ),
    Option("confirm", None, switch, "confirm what changed, for the result file only"),
    Option("keep-envs", None, switch, "keep the manifest's older environment after an upgrade"),
    Option("results", "PATH", text, "write a JSON Lines record of each test"),
    Option("report", "PATH", text, "write a report: .md for an issue body, .html for a page, .txt or .sarif"),
    Option(
        "diagnose", None, switch, "rerun each crash and failure under a tracer, name the operator, write a reproducer"
    ),
    Option(
        "compare", None, switch, "also compute each device operator on the CPU, and fail at the first that diverges"
    ),
    Option("repro-dir", "PATH", text, "where reproducers go (default: mps-repro)"),
    Option("shard", "I/N", shard, "run the I-th of N shares of the test files"),
)
MARKERS = (
    "mps_isolate: run the test in a process of its own",
    "mps_skip(reason): skip the test when its device is MPS",
)


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("mps", "crash-safe testing on MPS and other torch devices")
    for option in OPTIONS:
        flag = f"--mps-{option.name}"
        if option.metavar:
            group.addoption(flag, metavar=option.metavar, default=None, help=option.help, **option.checks)
        else:
            group.addoption(flag, action="store_const", const="on", default=None, help=option.help)
        if option.has_ini_key:
            # As text: addini's types refuse a blank value, and a quoted one in TOML.
            parser.addini(option.key, option.help, default="")


def asks_for_plugin(config: pytest.Config, typed: argparse.Namespace) -> bool:
    """Return whether an `--mps-*` option, or the ini key `mps_isolate`, switches the plugin on."""
    given = any(getattr(typed, option.key, None) is not None for option in OPTIONS)
    return given or bool(ini_text(config, "mps_isolate"))
