"""Puts the emulated device in place as torch is imported. Every Python that an emulated run starts imports this."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from pytest_mps.devices.variables import EMULATED_VARIABLE
from pytest_mps.model.errors import InputError
from pytest_mps.system.torch_import import around_torch_import

if TYPE_CHECKING:
    from ctypes import CDLL

    from pytest_mps.emulation.build import Shim


_installed = False


class TooLate(InputError):
    """torch has loaded, and has settled that there is no MPS."""


def is_installed() -> bool:
    return _installed


def _built_shim() -> "Shim":
    from pytest_mps.emulation.build import ensure_built

    return ensure_built()


def start(find_shim: Callable[[], "Shim"] = _built_shim) -> None:
    """Add the device now if torch is loaded, and otherwise when it is imported, which most processes never do."""
    global _installed
    torch = sys.modules.get("torch")
    if not _installed and torch is not None and not _joins_late(torch, find_shim()):
        raise TooLate(
            "--mps-emulate: a plugin has loaded torch before the device could be added. "
            "Load that plugin from a conftest's pytest_plugins instead."
        )
    if not _installed and torch is None:
        around_torch_import(lambda: _adding_the_device(find_shim()))
    _installed = True
    # A Mac has no CUDA, and torch cannot run a backward pass with two accelerators.
    os.environ.update({"CUDA_VISIBLE_DEVICES": "", EMULATED_VARIABLE: "1"})


def _joins_late(torch: ModuleType, shim: "Shim") -> bool:
    """Add the device to a loaded torch, if it is a CPU build and nothing has asked about MPS yet."""
    from pytest_mps.compat.torch import mps_is_available_now

    if torch.version.cuda or torch.version.hip:
        return False
    library = _before_import(shim)
    if not mps_is_available_now():
        return False
    _after_import(library, shim)
    return True


def _before_import(shim: "Shim") -> "CDLL":
    import ctypes

    # By their real paths, or the system's older libstdc++ would win over conda's.
    for name in ("libtorch_global_deps.so", "libc10.so", "libtorch_cpu.so"):
        mode = ctypes.RTLD_GLOBAL if "global" in name else ctypes.DEFAULT_MODE
        ctypes.CDLL(str((shim.torch_folder / "lib" / name).resolve()), mode=mode)
    library = ctypes.CDLL(str(shim.library))
    library.pytest_mps_hide_cuda()
    return library


def _after_import(library: "CDLL", shim: "Shim") -> None:
    from pytest_mps.emulation import operators, runtime
    from pytest_mps.emulation.limits.row import INSTALLED, RELEASES
    from pytest_mps.emulation.table import Table

    runtime.complete()
    table = Table.read(shim.table)
    operators.register(library, table if set(RELEASES) == {INSTALLED} else table.for_releases(RELEASES))


@contextlib.contextmanager
def _adding_the_device(shim: "Shim") -> Iterator[None]:
    library = _before_import(shim)
    yield
    _after_import(library, shim)
