"""What this machine offers a run: which devices work, and the environment that each one stands for."""

import platform
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property

from pytest_mps.devices.probe import probe_apart
from pytest_mps.devices.variables import fallback_in_effect, releases_in_effect
from pytest_mps.model.device_names import CPU, Device
from pytest_mps.model.environment import Environment, macos_release, release
from pytest_mps.model.errors import InputError
from pytest_mps.model.probe import ProbeResult

_MPS = Device("mps")
_MPS_ADVICE = (
    "MPS needs Apple Silicon and an arm64 Python; GitHub's hosted runners work with macos-15 and torch 2.14, not 2.15. "
    if sys.platform == "darwin"
    else "Without a Mac, add --mps-emulate. "
)


class Machine:
    """Tries each device at most once."""

    def __init__(self) -> None:
        self.probed: dict[Device, ProbeResult] = {}
        self._emulated = False
        self.forbids_fallback = False
        self._environments: dict[Device, Environment] = {}

    def emulate_mps(self, torch_version: str) -> None:
        """Take mps to be usable and emulated. It has had its own self-test, so it needs no probe."""
        self._emulated = True
        self.probed[_MPS] = ProbeResult(torch=torch_version)

    def probe(self, devices: Sequence[Device]) -> None:
        """Try those that have not been tried, in another process."""
        self.probed.update(probe_apart([d for d in devices if d != CPU and d not in self.probed]))

    def result_for(self, device: Device) -> ProbeResult:
        if device == CPU:
            return ProbeResult(torch=self.torch_version)
        self.probe([device])
        return self.probed[device]

    def require(self, devices: Sequence[Device]) -> None:
        self.probe(devices)
        for device in devices:
            if problem := self.result_for(device).problem:
                raise self.refusal(device, problem)

    def refusal(self, device: Device, problem: str) -> InputError:
        advice = "Install torch. " if not self.torch_version else _MPS_ADVICE if device == _MPS else ""
        return InputError(
            f"device {device.id!r} is not usable: {problem}. {advice}Run 'pytest-mps doctor' to see which devices work."
        )

    def usable(self, devices: Sequence[Device]) -> list[Device]:
        self.probe(devices)
        return [device for device in devices if not self.result_for(device).problem]

    @cached_property
    def torch_version(self) -> str:
        from importlib import metadata

        try:
            return str(getattr(sys.modules.get("torch"), "__version__", "") or metadata.version("torch"))
        except metadata.PackageNotFoundError:
            return next((result.torch for result in self.probed.values()), "")

    def environment(self, device: Device) -> Environment:
        if device not in self._environments:
            on_metal = device.type == "mps" and sys.platform == "darwin"
            virtual = on_metal and _is_virtual(self.result_for(device).gpu_name)
            emulated = self._emulated and device.type == "mps"
            version = str(releases_in_effect(self.torch_version)[-1]) if emulated else self.torch_version
            gpu = "emulated" if emulated else "virtual" if virtual else "physical"
            self._environments[device] = Environment(
                device=device.type,
                gpu="" if device == CPU else gpu,
                torch=release("torch", version),
                macos=macos_release(platform.mac_ver()[0]) if on_metal else "",
                fallback="error" if self.forbids_fallback else fallback_in_effect(),
            )
        return self._environments[device]


def _is_virtual(gpu_name: str) -> bool:
    if gpu_name:
        return "virtual" in gpu_name.lower()
    # Older torch cannot name the GPU, but the kernel knows whether it runs under a hypervisor.
    answer = subprocess.run(["/usr/sbin/sysctl", "-n", "kern.hv_vmm_present"], capture_output=True, check=False)
    return answer.stdout.strip() == b"1"
