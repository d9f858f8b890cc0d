"""The first code in the process of `pytest-mps run`: prepares, then becomes the script."""

import atexit
import contextlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pytest_mps.compat.cpython import run_module_as_main
from pytest_mps.devices.variables import fallback_in_effect
from pytest_mps.diagnosis.fallbacks import FallbackListener
from pytest_mps.diagnosis.tracing import start_tracer
from pytest_mps.emulation import loader
from pytest_mps.findings.project import Project
from pytest_mps.findings.values import mentions_mps
from pytest_mps.model.device_names import names_accelerator
from pytest_mps.model.finding import LIBRARY, TEST
from pytest_mps.protocol.journal import Journal
from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.system.torch_import import once_torch_is_loaded

SCRIPT = "script"
# The error that has ended the script.
_uncaught: list[BaseException] = []


class Script(NamedTuple):
    """A script or module, and how to run it."""

    name: str
    args: list[str]
    is_module: bool
    emulated: bool
    audited: bool
    compared: bool
    # The tracer's folder, and the operator whose inputs it saves.
    trace: tuple[str, str] | None = None


def main(folder: str) -> None:
    run_dir = RunDir(folder)
    run_dir.record_stacks()
    script: Script = run_dir.load(SCRIPT)
    if script.emulated:
        loader.start()
    once_torch_is_loaded(lambda: _torch_loaded(run_dir.folder))
    if script.audited:
        once_torch_is_loaded(lambda: _start_audit(run_dir.folder, script))
    if script.trace:
        start_tracer(*script.trace)
    elif script.compared:
        once_torch_is_loaded(lambda: _start_comparing(run_dir.folder))
    sys.modules["__main__"] = ModuleType("__main__")
    sys.argv[:] = [script.name, *script.args]
    pid = os.getpid()
    try:
        _run_module(script.name) if script.is_module else _run_file(script.name)
    except Exception as error:
        _uncaught.append(error)
        if os.getpid() == pid:
            in_backward = "/torch/autograd/" in traceback.extract_tb(error.__traceback__)[-1].filename
            _note(run_dir.folder, fault=f"{type(error).__name__}: {error}", in_backward=in_backward)
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


def _note(folder: Path, **found: object) -> None:
    """Journal fields of the `ScriptResult` at once, so that a crash loses none. A list is added to the earlier ones."""
    with contextlib.closing(RunDir(folder)) as run_dir:  # The script may have closed every descriptor.
        Journal(run_dir).write(found)


def _run_file(script: str) -> None:
    module = sys.modules["__main__"]
    module.__file__ = os.path.abspath(script)
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    exec(compile(Path(script).read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))


def _run_module(name: str) -> None:
    sys.path[0] = os.getcwd()
    run_module_as_main(name)


def _start_audit(folder: Path, script: Script) -> None:
    """Audit a script. One that chooses its device runs as it is written; any other plays the part of a test."""
    from pytest_mps.audit.auditor import Auditor

    # A package that is run with -m may import torch before its __main__ starts.
    path = vars(sys.modules["__main__"]).get("__file__") or ("" if script.is_module else script.name)
    project = Project(Path.cwd())
    source, given = project.source(path), (word for argument in script.args for word in argument.split("="))
    chooses = not source or mentions_mps(source.tree, source.scope) or any(map(names_accelerator, given))
    project[path] = LIBRARY if chooses else TEST
    auditor = Auditor(project, lambda finding, functions: _note(folder, sites=[finding]), is_script=True)
    auditor.start_test(path, placing=not chooses, on_mps=chooses)

    def finish() -> None:
        auditor.collector.repair_uncaught(_uncaught)
        _note(folder, on_device=auditor.reached)

    atexit.register(finish)


def _start_comparing(folder: Path) -> None:
    from pytest_mps.diagnosis.comparer import Comparer
    from pytest_mps.diagnosis.modes import intercept_operators

    comparer = Comparer(folder / "values.pt")

    def compare(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        earlier, uncompared, compared = comparer.divergence, len(comparer.uncompared), comparer.compared
        result = comparer(operator, args, kwargs)
        if comparer.compared and not compared:
            _note(folder, on_device=True)
        if new := list(comparer.uncompared)[uncompared:]:
            _note(folder, uncompared=new)
        if comparer.divergence and not earlier:
            _note(folder, divergence=comparer.saved_divergence())
        return result

    intercept_operators(compare)


def _torch_loaded(folder: Path) -> None:
    _note(folder, uses_torch=True)
    if fallback_in_effect() == "on":
        FallbackListener(lambda op: _note(folder, fallbacks=[op])).listen()
        sys.modules["torch"].set_warn_always(True)
