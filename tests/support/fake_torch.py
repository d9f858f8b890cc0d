"""Just enough of torch to have a working `mps` device anywhere, and to start in no time. Suites get it as `torch`."""

import os
from types import SimpleNamespace

__version__ = os.environ.get("FAKE_TORCH_VERSION", "2.13.0")
FALLBACK_AT_LOAD = os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK")
default_device = None


class device:
    def __init__(self, name):
        self.name, self.type = str(name), str(name).partition(":")[0]

    def __str__(self):
        return self.name


class dtype:
    def __init__(self, name):
        self.name = name

    def __str__(self):
        return f"torch.{self.name}"


float16, bfloat16, float32, float64 = map(dtype, ("float16", "bfloat16", "float32", "float64"))


class Tensor:
    def __init__(self, total):
        self.total = total

    def __add__(self, other):
        return Tensor(self.total + other.total)

    def sum(self):
        return self

    exp = sum

    def item(self):
        return self.total


def ones(size, device="cpu", **options):
    state = os.environ.get("FAKE_MPS", "") if device.startswith("mps") else ""
    if state == "aborts":
        os.abort()
    return Tensor(0 if state == "garbage" else size)


def set_default_device(name):
    global default_device
    default_device = name


def is_warn_always_enabled():
    return False


def set_warn_always(enabled):
    pass


class _Mps:
    queued_error = None
    held = cached = 0

    def driver_allocated_memory(self):
        return self.held + self.cached

    def empty_cache(self):
        self.cached = 0

    def synchronize(self):
        error, self.queued_error = self.queued_error, None
        if error:
            raise error

    def _is_in_bad_fork(self):
        return False


mps = _Mps()
# As before torch 2.5, torch.mps has no is_available.
backends = SimpleNamespace(
    mps=SimpleNamespace(is_available=lambda: os.environ.get("FAKE_MPS") != "absent", get_name=lambda: "Fake GPU")
)
cuda = xpu = SimpleNamespace(is_available=lambda: False, is_initialized=lambda: False, device_count=lambda: 0)
autograd = SimpleNamespace(backward=lambda tensor: None)


class enable_grad:
    def __enter__(self):
        pass

    def __exit__(self, *error):
        pass
