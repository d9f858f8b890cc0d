"""Copies with `non_blocking=True`, which a Mac has not made yet when the call returns."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from pytest_mps.audit.calls import is_plain
from pytest_mps.audit.collector import Collector, Refusal
from pytest_mps.audit.stack import Place, Stack
from pytest_mps.compat.torch import DisableTorchFunction
from pytest_mps.findings.project import Project

_FIX = "Drop non_blocking=True, or call torch.mps.synchronize() first. See https://github.com/pytorch/pytorch/issues/"
FREED = f"The CPU source is freed before the copy is sure to be made. {_FIX}189690"
CHANGED = f"The CPU source is changed before the copy is sure to be made. {_FIX}189690"
READ = f"The CPU result is read before the copy is sure to be made. {_FIX}140296"
_MOST_PENDING = 1000


class _Upload(NamedTuple):
    place: Place
    storage: "weakref.ref[torch.UntypedStorage]"
    # The bytes of the storage that are copied, and what they held.
    span: slice
    content: torch.Tensor


class Copies:
    """Tracks the non-blocking copies that nothing has waited for yet."""

    def __init__(self, project: Project, collector: Collector, hear_waits: Callable[[bool], None]) -> None:
        self._project = project
        self._collector = collector
        self._hear_waits = hear_waits
        self._uploads: list[_Upload] = []
        self.downloads: list[tuple[Place, weakref.ref[torch.UntypedStorage]]] = []

    def copying(self, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        """Note a copy between the CPU and the device."""
        on_cpu = source if source.is_cpu else target
        if not non_blocking:
            return self.waited()
        if not on_cpu.numel() or not is_plain(on_cpu) or len(self._uploads) + len(self.downloads) > _MOST_PENDING:
            return None
        place, storage = Stack.now(self._project).place, on_cpu.untyped_storage()
        if on_cpu is target:
            self.downloads.append((place, weakref.ref(storage)))
        else:
            span = _span(source)
            alive = weakref.ref(storage, lambda _: self._freed(place))
            self._uploads.append(_Upload(place, alive, span, _bytes(storage)[span].clone()))
        return self._hear_waits(True)

    def _freed(self, place: Place) -> None:
        # What is freed as the test returns can do no more harm.
        if Stack.now(self._project).caller is not None:
            self._report(place, FREED)

    def used(self, tensors: Sequence[torch.Tensor], downloads: Sequence[tuple[Place, Any]]) -> None:
        """Report the downloads whose result is among `tensors`, and so is read too early."""
        storages = [tensor.untyped_storage() for tensor in tensors if tensor.is_cpu and is_plain(tensor)]
        for place, storage in downloads:
            if any(storage() is other for other in storages):
                self._report(place, READ)

    def waited(self) -> None:
        """Report the uploads whose source has changed, now that the device has caught up."""
        uploads = self._uploads
        self.forget()
        with DisableTorchFunction():
            for upload in uploads:
                if (storage := upload.storage()) is not None and not _bytes(storage)[upload.span].equal(upload.content):
                    self._report(upload.place, CHANGED)

    def forget(self) -> None:
        if self._uploads or self.downloads:
            self._uploads, self.downloads = [], []
            self._hear_waits(False)

    def _report(self, place: Place, note: str) -> None:
        self._collector.add(Refusal(place, "wrong-result", "aten::copy_", note))


def _span(tensor: torch.Tensor) -> slice:
    first = int(tensor.storage_offset())
    last = first + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return slice(first * tensor.itemsize, (last + 1) * tensor.itemsize)


def _bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
