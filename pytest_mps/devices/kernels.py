"""The only code that touches a device. The guard never runs it."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterable
from operator import attrgetter

from pytest_mps.model.device_names import Device
from pytest_mps.system.memory import machine_memory

_SIZE = 64
# Kept from their first use, because tests replace them to pretend that there is a GPU.
_started_checks: dict[str, Callable[[], bool]] = {}


def problem_with(device: Device) -> str | None:
    """Return why `device` cannot be used, or None. A failed Metal command buffer raises nothing, so compare a value."""
    try:
        import torch

        # torch.mps has no is_available before torch 2.5.
        backend = "backends.mps" if device.type == "mps" else device.type
        if device.type != "cpu" and not attrgetter(backend)(torch).is_available():
            return f"torch.{backend}.is_available() is False with torch {torch.__version__} on {sys.platform}"
        ones = torch.ones(_SIZE, dtype=torch.float32, device=str(device))
        total = (ones + ones).sum().item()
    except Exception as error:
        return f"{type(error).__name__}: {first_line(error)}"
    return None if total == 2 * _SIZE else f"a small kernel gave {total} instead of {2 * _SIZE}"


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def gpu_name(device: Device) -> str:
    import torch

    if device.type == "mps":
        return str(getattr(torch.backends.mps, "get_name", str)())
    return "" if device.type == "cpu" else str(getattr(torch, device.type).get_device_name(device.number))


def synchronize(devices: Iterable[Device]) -> None:
    """Wait for queued work, without starting a device that no test has used."""
    torch = sys.modules.get("torch")
    for device in devices if torch else ():
        if device.type == "mps":
            if torch is not None and torch.backends.mps.is_available():
                torch.mps.synchronize()
        elif is_started(device):
            backend = getattr(torch, device.type)
            if device.number < backend.device_count():
                backend.synchronize(device.number)


def memory_held(device: Device) -> int:
    """Return the bytes held on a device, caches included. On MPS that is all that Metal has allocated."""
    if (torch := sys.modules.get("torch")) is None:
        return 0
    try:
        if device.type == "mps":
            return int(torch.mps.driver_allocated_memory()) if torch.backends.mps.is_available() else 0
        return int(getattr(torch, device.type).memory_reserved(device.number)) if is_started(device) else 0
    except Exception:
        return 0  # The health check is what reports a broken device.


def memory_capacity(device: Device) -> int:
    """Return the bytes that a device has. MPS shares the machine's memory."""
    if device.type == "mps":
        return machine_memory()
    return int(getattr(sys.modules["torch"], device.type).get_device_properties(device.number).total_memory)


def empty_cache(device: Device) -> None:
    with contextlib.suppress(Exception):  # The health check is what reports a broken device.
        getattr(sys.modules["torch"], device.type).empty_cache()


def is_present(device: Device) -> bool:
    """Return whether torch is loaded and has such a device. Unlike `is_available`, counting leaves fork safe."""
    torch = sys.modules.get("torch")
    if device.type == "cpu" or torch is None:
        return device.type == "cpu"
    if device.type == "mps":
        return bool(torch.backends.mps.is_available())
    return hasattr(torch, device.type) and bool(getattr(torch, device.type).device_count())


def may_have_cuda() -> bool:
    """Return False if the loaded torch was built without CUDA, as on every Mac."""
    backend = sys.modules.get("torch.backends.cuda")
    return backend is None or bool(backend.is_built())


def is_started(device: Device) -> bool:
    backend = getattr(sys.modules.get("torch"), device.type, None)
    if backend is None or device.type not in ("cuda", "xpu"):
        return False
    return bool(_started_checks.setdefault(device.type, backend.is_initialized)())


def _run_backward(device_name: str) -> None:
    import torch

    with torch.enable_grad():
        torch.autograd.backward(torch.ones(2, dtype=torch.float32, device=device_name, requires_grad=True).sum())


def exercise_cpu_after_fork() -> None:
    """Compute in a forked child. This hangs or raises if the parent had started torch's threads."""
    import torch

    torch.ones(2**18, dtype=torch.float32, device="cpu").exp().sum()
    _run_backward("cpu")


def exercise_device_after_fork(device: Device) -> str | None:
    import torch

    if device.type == "mps" and sys.platform == "darwin":
        from pytest_mps.compat.torch import mps_was_forked

        if mps_was_forked():
            return "Metal was touched before the fork"
    if problem := problem_with(device):
        return problem
    _run_backward(str(device))
    if device.type == "mps" and sys.platform == "darwin" and hasattr(torch.mps, "compile_shader"):
        # macOS caches compiled shaders, so only new source shows whether the compiler survived.
        value = random.SystemRandom().randrange(1, 2**23)
        source = f"kernel void mark(device float* out) {{ out[0] = {value}; }}"
        out = torch.zeros(1, dtype=torch.float32, device="mps")
        torch.mps.compile_shader(source).mark(out)
        if out.item() != value:
            return "a newly compiled shader gave a wrong value"
    return None
