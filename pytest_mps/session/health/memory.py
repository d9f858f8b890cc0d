"""Keeps a process's memory in bounds: frees the device's cache under pressure, and applies `--mps-max-memory`."""

from collections.abc import Iterator, Sequence

import pytest

from pytest_mps.compat.pytest import worker_input
from pytest_mps.devices import kernels
from pytest_mps.model.device_names import Device
from pytest_mps.protocol.events import MemoryExceeded
from pytest_mps.session.resume.state import RunState
from pytest_mps.system.memory import host_memory, in_words

# What cannot be freed may grow by this factor before the next try.
_HEADROOM = 1.25
# The share of a device's memory above which its cache is freed.
_PRESSURE = 0.4


class DeviceCache:
    """Frees what torch has cached on a device, once the process holds much of that device's memory."""

    def __init__(self, config: pytest.Config) -> None:
        self._workers = int((worker_input(config) or {}).get("workercount", 1))
        self._thresholds: dict[Device, float] = {}

    def free_under_pressure(self, devices: Sequence[Device]) -> None:
        for device in devices:
            if (held := kernels.memory_held(device)) and held > self._thresholds.get(device, 0):
                pressure = _PRESSURE * kernels.memory_capacity(device) / self._workers
                if held > pressure:
                    kernels.empty_cache(device)
                    pressure = max(pressure, kernels.memory_held(device) * _HEADROOM)
                self._thresholds[device] = pressure


class MemoryLimit:
    """`--mps-max-memory`, for one process."""

    def __init__(self, limit: int, state: RunState) -> None:
        self._limit = self._asked = limit
        self._state = state

    def note_first_test(self, devices: Sequence[Device]) -> None:
        """Raise the limit if a new process has not helped, as when a session fixture needs this much."""
        if self._state.memory_exceeded and (size := self._excess(devices)):
            self._state.add(MemoryExceeded(size, kept=True))
            self._limit = int(size * _HEADROOM)

    def is_exceeded(self, devices: Sequence[Device]) -> bool:
        """Return whether the process must be replaced, and if so journal that."""
        if size := self._excess(devices):
            self._state.add(MemoryExceeded(size, kept=False))
        return bool(size)

    def _excess(self, devices: Sequence[Device]) -> int:
        """Return the bytes held if they are over the limit even without the devices' caches, and otherwise 0."""
        if not self._limit or _held(devices) <= self._limit:
            return 0
        for device in filter(kernels.memory_held, devices):
            kernels.empty_cache(device)
        return size if (size := _held(devices)) > self._limit else 0

    def notices(self) -> Iterator[str]:
        memory_exceeded = self._state.memory_exceeded
        if replaced := sum(not event.kept for event in memory_exceeded):
            times = "once" if replaced == 1 else f"{replaced:,} times"
            yield f"The process was replaced {times} for holding over {in_words(self._asked)} (--mps-max-memory)."
        if needed := max((event.size for event in memory_exceeded if event.kept), default=0):
            yield f"A new process held {in_words(needed)} after one test, so it was kept until it grew further."


def _held(devices: Sequence[Device]) -> int:
    return max([host_memory(), *map(kernels.memory_held, devices)])
