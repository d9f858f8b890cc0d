"""The command that runs one test of a run again."""

import os
import re
import shlex

from pytest_mps.manifest.entries import IMPORT
from pytest_mps.manifest.matching import function_id
from pytest_mps.model.records import Record
from pytest_mps.model.releases import KNOWN
from pytest_mps.model.run_info import Command, Fault
from pytest_mps.model.stable_ids import StableIds

# What stands for the part of an id that differs in every run.
_STAND_IN = re.compile("<address>|<tmp>")


def rerun_commands(record: Record, command: Command | None, audit: bool) -> dict[str, str]:
    """Return commands under their captions. They are for the folder in which the run was started."""
    command, environment = command or _guessed(record, audit), record.environment
    # The first two may have come from variables of the machine.
    # The test may be listed by now, and an xfail shows no error.
    needed = {
        "--mps-emulate": environment.emulated and not audit,
        f"--mps-fallback={environment.fallback}": environment.fallback not in ("", "off"),
        "--runxfail": record.verdict == "xfailed" or (record.goes_wrong and not audit),
    }
    words = _words(record.nodeid, command)
    words += [option for option, is_needed in needed.items() if is_needed and option not in words]
    if audit or environment.emulated:
        return {"Run it again, on Linux": shlex.join(words)}
    if environment.device != "mps":
        return {"Run it again": shlex.join(words)}
    release = [f"--mps-torch={environment.torch}"] if environment.torch in map(str, KNOWN) else []
    emulated = [*words, "--mps-emulate", *release]
    return {"Run it again, on a Mac": shlex.join(words), "Or try it on Linux": shlex.join(emulated)}


def rerun_of_fault(fault: Fault, command: Command | None) -> str:
    """Return the command for a fault that a file or a test is behind, such as a collection error."""
    has_target = "::<" not in fault.nodeid.removesuffix(f"::{IMPORT}")
    return shlex.join(_words(fault.nodeid, command)) if command and has_target else ""


def _words(nodeid: str, command: Command) -> list[str]:
    return [*(["python", "-m"] * command.as_module), "pytest", _target(nodeid, command), *command.options]


def _guessed(record: Record, audit: bool) -> Command:
    """Return the options that a test must have had, for a result file that does not say."""
    device = (f"--device={record.environment.device}", *([f"--dtype={record.dtype}"] if record.dtype else []))
    return Command(("--mps-audit",) if audit else device)


def _target(nodeid: str, command: Command) -> str:
    can_be_typed = nodeid.isprintable() and not _STAND_IN.search(StableIds("/tmp").of(nodeid))
    path, separator, name = (
        (nodeid if can_be_typed else function_id(nodeid)).removesuffix(f"::{IMPORT}").partition("::")
    )
    if command.folder != command.rootdir:
        path = os.path.relpath(os.path.join("/", command.rootdir, path), os.path.join("/", command.folder))
    return ("./" if path.startswith(("-", "@")) else "") + path + separator + name
