"""Starting this same pytest run in a new interpreter."""

import json
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from pytest_mps import compat
from pytest_mps.invocation import HANDOFF_VARIABLE, Invocation
from pytest_mps.isolation.blackbox import Blackbox

_BOOTSTRAP = f"""\
import json, os, pkgutil, sys
with open(os.environ[{HANDOFF_VARIABLE!r}], encoding="ascii") as file:
    run = json.load(file)
os.chdir(run["folder"])
sys.path[:], sys.argv[:] = run["path"], run["argv"]
for name in run["first_calls"]:
    pkgutil.resolve_name(name)()
import pytest
sys.exit(pytest.main(run["args"], run["plugins"] or None))
"""


class Handoff(NamedTuple):
    # "guarded" for the run itself under a guard, "child" for a process that runs tests.
    role: str
    box: str
    # Files whose import killed an earlier try, each with its Death as a list.
    dead_files: dict[str, list[Any]]

    @classmethod
    def read(cls, path: str) -> "Handoff":
        return cls(*json.loads(Path(path).read_text(encoding="ascii"))["handoff"])


def relaunch_command(invocation: Invocation, handoff: Handoff) -> tuple[list[str], dict[str, str]]:
    """The command and its environment."""
    run = {
        "folder": invocation.folder,
        "path": invocation.path,
        "argv": list(map(os.fspath, sys.argv)),
        "args": invocation.args,
        "plugins": invocation.plugin_names,
        "first_calls": invocation.first_calls,
        "handoff": handoff,
    }
    file = Blackbox(handoff.box).write("handoff", json.dumps(run))
    command = [sys.executable, *compat.interpreter_flags(), "-c", _BOOTSTRAP]
    return command, {**invocation.environ, HANDOFF_VARIABLE: str(file)}
