"""Trying devices, in this process or in one that may die of it."""

import json
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from pytest_mps.devices import kernels
from pytest_mps.model.death import Death
from pytest_mps.model.device_names import DEVICE_TYPES, Device, as_device
from pytest_mps.process.children import Process, python_command
from pytest_mps.process.system import CAN_GUARD

ALL_DEVICES = tuple(Device(name) for name in DEVICE_TYPES)
PROBE_SECONDS = 120
_MARK = "pytest-mps probe: "


class Finding(NamedTuple):
    """What trying one device showed."""

    # Empty if the device is usable.
    problem: str = ""
    gpu_name: str = ""
    torch: str = ""


def fatal_problem(death: Death) -> str:
    return ". ".join([f"trying it ended in {death.ending}", *death.native[-1:]])


def probe_here(device: Device) -> Finding:
    problem = kernels.problem_with(device) or ""
    version = str(getattr(sys.modules.get("torch"), "__version__", ""))
    return Finding(problem, "" if problem else kernels.gpu_name(device), version)


def probe_apart(devices: Sequence[Device]) -> dict[Device, Finding]:
    if not devices:
        return {}
    if not CAN_GUARD:
        return {device: probe_here(device) for device in devices}
    process = Process.spawn(python_command(__name__, "main", *(device.id for device in devices)), os.environ)
    try:
        death = process.death(None if process.wait(PROBE_SECONDS) else PROBE_SECONDS)
        lines = process.box.tail("console.out").splitlines()
    finally:
        process.close()
    answers = [Finding(*json.loads(line.partition(_MARK)[2])) for line in lines if _MARK in line]
    found = dict(zip(devices, answers, strict=False))
    if untried := devices[len(found) :]:
        found |= {untried[0]: Finding(fatal_problem(death)), **probe_apart(untried[1:])}
    return found


def main(*device_names: str) -> None:
    for device in filter(None, map(as_device, device_names)):
        print(_MARK + json.dumps(probe_here(device)), flush=True)
    os._exit(0)  # Unloading torch is slow.
