"""The parts of `torch.mps` and of storages that only a macOS build of torch has."""

import importlib
import itertools
import os
import platform
import sys
import threading
import time
from functools import partial
from typing import Any

import torch

from pytest_mps.compat.torch import native
from pytest_mps.emulation.gaps import gap
from pytest_mps.system.memory import machine_memory

GPU_NAME = "Emulated by pytest-mps"


def complete() -> None:
    native._has_mps = True
    # Nothing here minds a fork, and a child that thinks so would leave the device unseeded.
    native._mps_is_in_bad_fork = lambda: False
    native._mps_get_name = lambda: GPU_NAME
    native._mps_get_core_count = lambda: os.cpu_count() or 1
    native._mps_recommendedMaxMemory = machine_memory
    native._accelerator_isAllocatorInitialized = lambda: False
    for name in ("_mps_compileShader", "_mps_loadMetalllib", "_mps_loadMetallibFromPath"):
        setattr(native, name, partial(_lacks, "Metal shaders, which torch.compile also needs"))
    native._mps_isCaptureEnabled = native._mps_isCapturing = lambda: False
    native._mps_startCapture = partial(_lacks, "Metal's capture")
    native._mps_stopCapture = lambda: None
    native._mps_host_alias_storage = _host_alias
    native._mps_maxBufferLength = machine_memory
    # Lightning and others take MPS for absent unless the processor is a Mac's.
    platform.processor = lambda: "arm"
    native._mps_has_mpp = lambda: False
    native._mps_sleep = lambda cycles: None
    _add_events()
    _add_streams()
    _add_storages()
    backend: Any = torch.backends.mps
    backend.is_available.cache_clear()
    # Some releases register MPS kernels from Python here, but only if MPS was built when torch loaded.
    if hasattr(backend, "_init"):
        backend._init()


def _lacks(what: str, *args: object) -> None:
    __tracebackhide__ = True
    gap(what)


def _host_alias(storage: Any) -> Any:
    if storage.device.type != "mps":
        raise RuntimeError(f"getHostAliasStorage: expected an MPS storage, got device={storage.device}")
    alias = native._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
    vars(alias)["owner"] = storage
    return alias


def _add_events() -> None:
    recorded: dict[int, float] = {}
    numbers = itertools.count(1)
    native._mps_acquireEvent = lambda enable_timing: next(numbers)
    native._mps_releaseEvent = lambda event: recorded.pop(event, None)
    native._mps_recordEvent = lambda event, stream=0: recorded.update({event: time.perf_counter()})
    native._mps_waitForEvent = lambda event, stream=0: None
    native._mps_synchronizeEvent = lambda event: native._mps_deviceSynchronize()
    native._mps_queryEvent = lambda event: event in recorded
    native._mps_elapsedTimeOfEvents = lambda start, end: (recorded[end] - recorded[start]) * 1000


class _Stream:
    """Stands in for the native class behind `torch.mps.Stream`. All streams share the CPU, so their work is done."""

    _numbers = itertools.count(1)
    _number = 0
    device = torch.device("mps", 0)

    def __new__(cls, stream_id: int | None = None) -> "_Stream":
        stream = super().__new__(cls)
        stream._number = next(cls._numbers) if stream_id is None else stream_id
        return stream

    @property
    def stream_id(self) -> int:
        return self._number

    def synchronize(self) -> None:
        native._mps_deviceSynchronize()

    def query(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Stream) and other._number == self._number

    def __hash__(self) -> int:
        return self._number


def _add_streams() -> None:
    """Give torch 2.15 and later their streams. Without MPS, torch has made its class from a base that only raises."""
    if streams := sys.modules.get("torch.mps.streams"):
        current = threading.local()
        native._MPSStreamBase = _Stream
        native._mps_getCurrentStream = lambda: getattr(current, "stream", _Stream(0))
        native._mps_setStream = partial(setattr, current, "stream")
        importlib.reload(streams)
        vars(torch.mps).update({name: vars(streams)[name] for name in torch.mps.__all__ if name in vars(streams)})


def _add_storages() -> None:
    """Let storages be made on the device directly, as copying, pickling and loading do."""
    storage: Any = torch.UntypedStorage
    native_new, native_resize = storage.__new__, storage.resize_

    def new(cls: type, *args: Any, device: Any = None, **options: Any) -> Any:
        if device is None:
            return native_new(cls, *args, **options)
        if isinstance(device, int) or torch.device(device).type != "mps":
            return native_new(cls, *args, device=device, **options)
        content = args[0] if args else 0
        make = torch.empty if isinstance(content, int) else torch.tensor
        return make(content, dtype=torch.uint8, device=device).untyped_storage()

    def resize_(self: Any, size: int) -> Any:
        __tracebackhide__ = True
        if self.device.type != "mps":
            return native_resize(self, size)
        if size < self.nbytes():
            gap("shrinking a storage")
        torch.empty(0, dtype=torch.uint8, device=self.device).set_(self).resize_(size)
        return self

    storage.__new__, storage.resize_ = staticmethod(new), resize_
