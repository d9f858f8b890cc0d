"""What this machine offers a run: which devices work, and the environment that each one stands for."""

import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property
from importlib import metadata

from pytest_mps.devices.fallback import fallback_in_effect
from pytest_mps.devices.names import CPU, Device, as_device
from pytest_mps.devices.probe import Finding, Probe
from pytest_mps.errors import InputError
from pytest_mps.manifest.environment import Environment, release

_MPS = Device("mps")
_MPS_ADVICE = (
    "MPS needs Apple Silicon and an arm64 Python; GitHub's hosted runners need macos-15 and torch below 2.15. "
    if sys.platform == "darwin"
    else "Without a Mac, add --mps-emulate. "
)


class Machine:
    def __init__(self) -> None:
        self._findings: dict[Device, Finding] = {}
        self._probe: Probe | None = None
        self._emulated = False
        self.forbids_fallback = False
        self._environments: dict[Device, Environment] = {}

    def emulate_mps(self, torch_version: str) -> None:
        """The emulated device has had its own self-test, so it needs no probe."""
        self._emulated = True
        self._findings[_MPS] = Finding(torch=torch_version)

    def start_probe(self, devices: Sequence[Device]) -> None:
        """Returns at once, so that the probe's `import torch` overlaps ours."""
        pending = self._probe.devices if self._probe else []
        wanted = [device for device in devices if device != CPU and device not in self._findings]
        if not set(wanted) <= set(pending):
            self.close()
            self._probe = Probe(wanted, os.environ)

    def finding(self, device: Device) -> Finding:
        if device == CPU:
            return Finding(torch=self.torch_version)
        if device not in self._findings:
            self.start_probe([device])
            assert self._probe is not None
            probe, self._probe = self._probe, None
            found = probe.findings()
            # A conftest may have set the variable that the device needs, such as a memory watermark.
            changed = {name for name, _ in os.environ.items() ^ probe.environ.items()}
            if found[device].problem and any(not name.startswith("PYTEST_") for name in changed):
                found = Probe(probe.devices, os.environ).findings()
            self._findings.update(found)
        return self._findings[device]

    def require(self, devices: Sequence[Device]) -> None:
        self.start_probe(devices)
        for device in devices:
            if problem := self.finding(device).problem:
                advice = "Install torch. " if not self.torch_version else _MPS_ADVICE if device == _MPS else ""
                raise InputError(
                    f"device {device.id!r} is not usable: {problem}. {advice}"
                    "Run 'pytest-mps doctor' to see which devices work."
                )

    def usable(self, devices: Sequence[Device]) -> list[Device]:
        self.start_probe(devices)
        return [device for device in devices if not self.finding(device).problem]

    def export(self) -> dict[str, list[str]]:
        """For other processes on this machine, which then need no probe."""
        return {device.id: list(finding) for device, finding in self._findings.items()}

    def adopt(self, exported: dict[str, list[str]]) -> None:
        self._findings.update({as_device(name) or CPU: Finding(*values) for name, values in exported.items()})

    def close(self) -> None:
        if self._probe:
            self._probe.cancel()
        self._probe = None

    @cached_property
    def torch_version(self) -> str:
        try:
            return str(getattr(sys.modules.get("torch"), "__version__", "") or metadata.version("torch"))
        except metadata.PackageNotFoundError:
            return next((finding.torch for finding in self._findings.values()), "")

    def environment(self, device: Device) -> Environment:
        if device not in self._environments:
            on_metal = device.type == "mps" and sys.platform == "darwin"
            virtual = on_metal and _is_virtual(self.finding(device).gpu_name)
            gpu = "emulated" if self._emulated and device.type == "mps" else "virtual" if virtual else "physical"
            self._environments[device] = Environment(
                device=device.type,
                gpu="" if device == CPU else gpu,
                torch=release("torch", self.torch_version),
                macos=release("macos", platform.mac_ver()[0]) if on_metal else "",
                fallback="error" if self.forbids_fallback else fallback_in_effect(),
            )
        return self._environments[device]


def _is_virtual(gpu_name: str) -> bool:
    if gpu_name:
        return "virtual" in gpu_name.lower()
    # Older torch cannot name the GPU, but the kernel knows whether it runs under a hypervisor.
    answer = subprocess.run(["/usr/sbin/sysctl", "-n", "kern.hv_vmm_present"], capture_output=True, check=False)
    return answer.stdout.strip() == b"1"
