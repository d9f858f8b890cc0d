"""`pytest-mps doctor`"""

import argparse
import contextlib
import os
import platform
import sys
from collections.abc import Iterator
from importlib import metadata

from pytest_mps.commands.common import say
from pytest_mps.commands.locating import add_manifest_option, manifest_path
from pytest_mps.manifest import store
from pytest_mps.model.errors import InputError
from pytest_mps.model.version import __version__
from pytest_mps.report.wording import count
from pytest_mps.system.posix import CAN_GUARD

add_arguments = add_manifest_option


def run(args: argparse.Namespace) -> int:
    say(_versions())
    say(_devices())
    say([f"emulation: {_emulation()}"])
    path = manifest_path(args)
    try:
        state = count(len(store.load(path).entries), "entry", "entries") if path.exists() else "none yet"
    except InputError as error:
        state = str(error)
    say([f"manifest {path}: {state}"])
    return 0


def _versions() -> Iterator[str]:
    yield f"pytest-mps {__version__}"
    yield f"Python {platform.python_version()} on {platform.platform()}"
    for package in ("pytest", "pytest-xdist", "torch"):
        try:
            yield f"{package} {metadata.version(package)}"
        except metadata.PackageNotFoundError:
            yield f"{package} is not installed"
    yield from (f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("PYTORCH_") and "MPS" in k)


def _devices() -> Iterator[str]:
    # Every command imports this module, and these are slow to load.
    from pytest_mps.devices.forking import choose_start
    from pytest_mps.devices.machine import Machine
    from pytest_mps.devices.probe import ALL_DEVICES

    machine = Machine()
    usable = machine.usable(ALL_DEVICES)
    for device in ALL_DEVICES:
        probed = machine.result_for(device)
        if probed.problem:
            yield f"device {device.id}: not usable: {probed.problem}"
        else:
            name = f" ({probed.gpu_name})" if probed.gpu_name else ""
            yield f"device {device.id}: usable{name}, @env {machine.environment(device)}"
    if not CAN_GUARD:
        yield "start method: none (on Windows, tests run with no guard)"
        return
    if sys.platform != "darwin":
        with contextlib.suppress(Exception):
            import torch  # noqa: F401 - a suite would have loaded it before the fork
    method, reason = choose_start("auto", usable)
    caveat = ", unless the suite starts threads or the device on import" if method == "fork" else ""
    yield f"start method: {method} ({reason}{caveat})"


def _emulation() -> str:
    from pytest_mps.emulation import build

    try:
        return f"works (--mps-emulate), with the shim in {build.ensure_built().folder}"
    except InputError as error:
        return str(error)
