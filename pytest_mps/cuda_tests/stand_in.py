"""What rewritten test code gets in place of CUDA."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

_TENSOR_TYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
}
_state = SimpleNamespace(active=True, asked=False)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Let test code see the real CUDA, or the lack of it."""
    _state.active = False
    try:
        yield
    finally:
        _state.active = True


def was_asked_for() -> bool:
    """Return whether test code has asked if there is CUDA, and so may run only because of our answer."""
    return bool(_state.asked)


def device_name(name: str) -> str:
    return "mps" + name.removeprefix("cuda") if _state.active else name


def is_cuda(value: Any) -> Any:
    __tracebackhide__ = True
    return value.is_cuda or (_state.active and getattr(getattr(value, "device", None), "type", None) == "mps")


def cuda_method(value: Any) -> Any:
    """Return `value.cuda`, or for whatever also has `to`, a function that moves it to MPS."""
    __tracebackhide__ = True
    method = value.cuda
    return partial(_move, value) if _state.active and hasattr(value, "to") else method


def _move(value: Any, device: Any = None, *args: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    index = device if isinstance(device, int) else 0
    return value.to(sys.modules["torch"].device("mps", index), **options)


def imported(name: str) -> Any:
    return member(sys.modules["torch.cuda"], name)


def member(owner: Any, name: str) -> Any:
    """Return an attribute of something named `cuda`. Of `torch.cuda`, that is its equivalent for MPS if it has one."""
    __tracebackhide__ = True
    real = getattr(owner, name)
    if owner is not sys.modules.get("torch.cuda"):
        return real
    _state.asked |= name in ("is_available", "device_count")
    if name == "amp" and _state.active:
        torch = sys.modules["torch"]
        on_mps = {"autocast": partial(_autocast, torch), "GradScaler": partial(torch.amp.GradScaler, "mps")}
        return SimpleNamespace(**{**vars(real), **on_mps})
    equivalent = _equivalents(sys.modules["torch"]).get(name)
    return partial(_either, equivalent, real) if equivalent and _state.active else real


def _either(equivalent: Callable[..., Any], real: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Choose at the time of the call, since a module may have kept the function."""
    __tracebackhide__ = True
    return (equivalent if _state.active else real)(*args, **options)


def _autocast(torch: Any, enabled: bool = True, dtype: Any = None, **options: Any) -> Any:
    return torch.autocast("mps", dtype, enabled, **options)


def _equivalents(torch: Any) -> dict[str, Callable[..., Any]]:
    mps = torch.mps

    def always(value: object) -> Callable[..., object]:
        return lambda *args, **options: value

    def for_any_device(function: Callable[[], Any]) -> Callable[..., Any]:
        return lambda *args, **options: function()

    def properties(device: object = None) -> SimpleNamespace:
        memory = mps.recommended_max_memory()
        return SimpleNamespace(name="mps", major=0, minor=0, multi_processor_count=1, total_memory=memory)

    def tensor_type(name: str, dtype: str) -> Callable[..., Any]:
        return lambda *data: getattr(torch, name)(*data).to("mps", getattr(torch, dtype))

    return {
        "is_available": torch.backends.mps.is_available,
        "device_count": lambda: int(torch.backends.mps.is_available()),
        "current_device": lambda: torch.device("mps", 0),
        "device": lambda device: contextlib.nullcontext(),
        "synchronize": for_any_device(mps.synchronize),
        "empty_cache": mps.empty_cache,
        **dict.fromkeys(("manual_seed", "manual_seed_all"), mps.manual_seed),
        "get_rng_state": for_any_device(mps.get_rng_state),
        "set_rng_state": lambda state, device=None: mps.set_rng_state(state),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated"), for_any_device(mps.current_allocated_memory)),
        **dict.fromkeys(("memory_reserved", "max_memory_reserved"), for_any_device(mps.driver_allocated_memory)),
        **dict.fromkeys(("set_device", "init", "reset_peak_memory_stats", "reset_max_memory_allocated"), always(None)),
        "Event": lambda enable_timing=False, **options: mps.Event(enable_timing),
        "is_bf16_supported": always(True),
        "get_device_name": always("mps"),
        # No test for one of NVIDIA's architectures should run.
        "get_device_capability": always((0, 0)),
        "get_device_properties": properties,
        **{f"{name}Tensor": tensor_type(f"{name}Tensor", dtype) for name, dtype in _TENSOR_TYPES.items()},
    }
