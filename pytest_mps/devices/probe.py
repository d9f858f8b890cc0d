"""Trying devices in another process, while this one carries on."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_mps.devices import kernels
from pytest_mps.devices.names import DEVICE_TYPES, Device, as_device
from pytest_mps.isolation.process import Process, python_command

ALL_DEVICES = tuple(Device(name) for name in DEVICE_TYPES)
_SECONDS = 120
_MARK = "pytest-mps probe: "


class Finding(NamedTuple):
    # Empty if the device is usable.
    problem: str = ""
    gpu_name: str = ""
    torch: str = ""


class Probe:
    def __init__(self, devices: Sequence[Device], environ: Mapping[str, str]) -> None:
        self.devices = list(devices)
        self.environ = dict(environ)
        command = python_command(__name__, "main", *(device.id for device in devices))
        self._process = Process.spawn(command, self.environ)

    def findings(self) -> dict[Device, Finding]:
        try:
            finished = self._process.wait(_SECONDS)
            death = self._process.death(None if finished else _SECONDS)
            lines = self._process.box.tail("console.out").splitlines()
        finally:
            self.cancel()
        answers = [Finding(*json.loads(line.partition(_MARK)[2])) for line in lines if _MARK in line]
        found = dict(zip(self.devices, answers, strict=False))
        if untried := self.devices[len(found) :]:
            found[untried[0]] = Finding(". ".join([f"trying it ended in {death.ending}", *death.native[-1:]]))
            if untried[1:]:
                found.update(Probe(untried[1:], self.environ).findings())
        return found

    def cancel(self) -> None:
        self._process.close()


def main(*device_names: str) -> None:
    for device in filter(None, map(as_device, device_names)):
        problem = kernels.problem_with(device) or ""
        version = str(getattr(sys.modules.get("torch"), "__version__", ""))
        finding = Finding(problem, "" if problem else kernels.gpu_name(device), version)
        print(_MARK + json.dumps(finding), flush=True)
    os._exit(0)  # Unloading torch is slow.
