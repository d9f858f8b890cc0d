"""Puts the emulated device in place as torch is imported, so that a conftest can still set variables first."""

import ctypes
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from pytest_mps.emulate.build import Shim, ensure_built
from pytest_mps.errors import InputError

_installed: Shim | None = None


def install(shim: Shim) -> None:
    global _installed
    if _installed is not None:
        return
    # A Mac has no CUDA, and torch cannot run a backward pass with two accelerators.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch = sys.modules.get("torch")
    if torch is None:
        sys.meta_path.insert(0, _TorchImport(shim))
    elif not _joins_late(torch, shim):
        raise InputError(
            "--mps-emulate: a plugin has loaded torch before the device could be added. "
            "Load that plugin from a conftest's pytest_plugins instead."
        )
    _installed = shim


def start() -> None:
    """For a new interpreter, before it imports anything else."""
    install(ensure_built())


def _joins_late(torch: ModuleType, shim: Shim) -> bool:
    """Works on a CPU build, if nothing has asked about MPS yet: torch keeps its first answer."""
    if torch.version.cuda or torch.version.hip:
        return False
    _after_import(_before_import(shim), shim)
    return bool(torch.backends.mps.is_available())


def _before_import(shim: Shim) -> ctypes.CDLL:
    # By their real paths, or the system's older libstdc++ would win over conda's.
    for name in ("libtorch_global_deps.so", "libc10.so", "libtorch_cpu.so"):
        mode = ctypes.RTLD_GLOBAL if "global" in name else ctypes.DEFAULT_MODE
        ctypes.CDLL(str((shim.torch_folder / "lib" / name).resolve()), mode=mode)
    library = ctypes.CDLL(str(shim.library))
    library.pytest_mps_hide_cuda()
    return library


def _after_import(library: ctypes.CDLL, shim: Shim) -> None:
    from pytest_mps.emulate import operators, runtime
    from pytest_mps.emulate.table import Table

    runtime.complete()
    operators.register(library, Table.read(shim.table))


class _TorchImport(Loader):
    def __init__(self, shim: Shim) -> None:
        self._shim = shim
        self._finding = False
        self._real: Any = None

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._finding:
            return None
        self._finding = True
        try:
            spec = find_spec(name)
        finally:
            self._finding = False
        if spec is not None:
            self._real, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        sys.meta_path.remove(self)
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._real
        library = _before_import(self._shim)
        self._real.exec_module(module)
        _after_import(library, self._shim)
