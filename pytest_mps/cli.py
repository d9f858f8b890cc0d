"""The `pytest-mps` command."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from pytest_mps.model.errors import InputError
from pytest_mps.model.plaintext import inert
from pytest_mps.model.version import __version__

# The name typed, the module in `pytest_mps.commands`, and the job.
_COMMANDS = (
    ("lint", "lint", "find what will break on a Mac from the source alone, with no torch and no tests"),
    ("import", "import_", "add entries from an issue, a pytest log, JUnit XML or a list of ids"),
    ("merge", "merge", "update the manifest from the result files of shards or of a CI matrix"),
    ("prune", "prune", "drop the entries of deleted tests, or retire an environment"),
    ("report", "report", "write a Markdown or HTML report from result files"),
    ("explain", "explain", "give the kind, operator and next step for an error or log"),
    ("run", "run", "run a script; on a crash, name the operator and write a reproducer"),
    ("check", "check", "validate the manifest"),
    ("doctor", "doctor", "print devices, versions and the start method, for a bug report"),
)
_BAD_INPUT = 4
_INTERRUPTED, _READER_GONE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pytest-mps", description="Keep a list of known MPS failures.")
    parser.add_argument("--version", action="version", version=f"pytest-mps {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module_name, job in _COMMANDS:
        module = importlib.import_module(f"pytest_mps.commands.{module_name}")
        command = commands.add_parser(name, help=job, description=job)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = int(args.run(args))
        sys.stdout.flush()
        return code
    except InputError as error:
        print(inert(f"pytest-mps: {error}"), file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would flush once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _READER_GONE
