"""The first code in a process that the guard spawns: it becomes the pytest that the user started."""

import contextlib
import os
import runpy
import socket
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any

from pytest_mps.protocol.control import CHANNEL_DESCRIPTOR, CONTROL_DESCRIPTOR
from pytest_mps.protocol.invocation import Invocation
from pytest_mps.protocol.run_dir import INVOCATION, TORCH_IMPORT, WORKER_SETUP, RunDir
from pytest_mps.protocol.status import Stage
from pytest_mps.session.guard_link import GuardLink
from pytest_mps.system.posix import disable_core_dumps, move_high
from pytest_mps.system.torch_import import around_torch_import

_INTERRUPTED = 2
# The plugin takes it, so that a pytest which a test runs in this process finds none.
waiting: list[GuardLink] = []


def main(folder: str) -> None:
    try:
        _become_pytest(folder)
    except KeyboardInterrupt:  # pytest handles Ctrl-C only once its session has begun.
        sys.exit(_INTERRUPTED)


def _become_pytest(folder: str) -> None:
    run_dir = RunDir(folder)
    invocation: Invocation = run_dir.load(INVOCATION)
    control = socket.socket(fileno=move_high(CONTROL_DESCRIPTOR))
    link = GuardLink(run_dir, invocation, control)
    disable_core_dumps()
    _pose_as(invocation)
    if invocation.emulated:
        from pytest_mps.emulation import loader

        loader.start()
    _prepare_torch(link)
    import_module("pytest_mps.session.setup")  # While this may still be a spare.
    if not control.recv(1):
        os._exit(0)
    link.read_launch()
    if invocation.coverage and not link.launch.rerun:
        from pytest_mps.integrations.coverage import start_measuring

        start_measuring(invocation.coverage, run_dir.folder)
    waiting.append(link)
    if (worker_setup := run_dir.load(WORKER_SETUP)) and not link.launch.rerun:
        from pytest_mps.integrations.xdist.channel import Channel, run_worker

        link.channel = channel = Channel(worker_setup, move_high(CHANNEL_DESCRIPTOR))
        run_worker(channel)
    elif invocation.args == invocation.argv[1:] and not invocation.plugin_names:
        runpy.run_module("pytest", run_name="__main__")
    else:
        import pytest

        sys.exit(pytest.main(invocation.args, invocation.plugin_names or None))


def _pose_as(invocation: Invocation) -> None:
    os.chdir(invocation.folder)
    sys.path[:], sys.argv[:] = invocation.path, invocation.argv
    # The seed is for this interpreter, not for those that tests start.
    del os.environ["PYTHONHASHSEED"]
    os.environ.update(invocation.environ)
    module = sys.modules["__main__"]
    if invocation.main_file:
        module.__file__ = invocation.main_file
    if invocation.main_module:
        module.__spec__ = ModuleSpec(invocation.main_module, None, origin=invocation.main_file)


def _prepare_torch(link: GuardLink) -> None:
    """Import torch in a spare process, if an earlier one has noted which torch and with which variables."""
    at_start = dict(os.environ)

    @contextlib.contextmanager
    def loading() -> Iterator[None]:
        changed = {name: os.environ.get(name) for name, _ in os.environ.items() ^ at_start.items()}
        before_tests = link.status.stage < Stage.DEVICE
        yield
        if before_tests and noted is None:
            with contextlib.suppress(Exception):  # Only speed is at stake.
                link.run_dir.save(TORCH_IMPORT, (sys.modules["torch"].__file__, changed))

    noted = link.run_dir.load(TORCH_IMPORT)
    spec = find_spec("torch") if noted else None
    around_torch_import(loading)
    if spec and spec.origin == noted[0]:
        _set_variables(noted[1])
        import_module("torch")
        _set_variables({name: at_start.get(name) for name in noted[1]})


def _set_variables(values: dict[str, Any]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
