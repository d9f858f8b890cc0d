"""Trying devices, in this process or in one that may crash of it."""

import json
import os
import sys
from collections.abc import Sequence

from pytest_mps.devices import kernels
from pytest_mps.model.device_names import DEVICE_TYPES, Device, as_device
from pytest_mps.model.probe import ProbeResult, fatal_problem
from pytest_mps.process.children import Process, python_command
from pytest_mps.system.posix import CAN_GUARD

ALL_DEVICES = tuple(Device(name) for name in DEVICE_TYPES)
PROBE_SECONDS = 120
_MARK = "pytest-mps probe: "


def probe_here(device: Device) -> ProbeResult:
    problem = kernels.problem_with(device) or ""
    version = str(getattr(sys.modules.get("torch"), "__version__", ""))
    return ProbeResult(problem, "" if problem else kernels.gpu_name(device), version)


def probe_apart(devices: Sequence[Device]) -> dict[Device, ProbeResult]:
    if not devices:
        return {}
    if not CAN_GUARD:
        return {device: probe_here(device) for device in devices}
    process = Process.spawn(python_command(__name__, "main", *(device.id for device in devices)), os.environ)
    try:
        crash = process.crash(None if process.wait(PROBE_SECONDS) else PROBE_SECONDS)
        lines = process.run_dir.tail("console.out").splitlines()
    finally:
        process.close()
    answers = [ProbeResult(*json.loads(line.partition(_MARK)[2])) for line in lines if _MARK in line]
    found = dict(zip(devices, answers, strict=False))
    if untried := devices[len(found) :]:
        found |= {untried[0]: ProbeResult(fatal_problem(crash)), **probe_apart(untried[1:])}
    return found


def main(*device_names: str) -> None:
    for device in filter(None, map(as_device, device_names)):
        print(_MARK + json.dumps(probe_here(device)), flush=True)
    os._exit(0)  # Unloading torch is slow.
