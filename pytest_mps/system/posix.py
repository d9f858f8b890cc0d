"""What the operating system offers. Windows lacks what a guard needs, so only unguarded runs work there."""

import importlib
import os
from typing import TYPE_CHECKING

from pytest_mps.model.errors import InputError

try:
    import fcntl
    import resource
except ImportError:
    CAN_GUARD = False
else:
    CAN_GUARD = True

# The built-in module behind `os`, for code that runs during tests: suites replace the functions of `os` with mocks.
if TYPE_CHECKING:
    import posix as real_os
else:
    real_os = importlib.import_module(os.name)

__all__ = ["CAN_GUARD", "disable_core_dumps", "fcntl", "move_high", "real_os", "require_guard"]


def require_guard(feature: str) -> None:
    """Raise InputError if `feature`, which starts and watches processes, cannot work on this system."""
    if not CAN_GUARD:
        raise InputError(f"{feature} does not work on Windows. Use Linux or WSL.")


def move_high(descriptor: int) -> int:
    """Renumber a descriptor, out of the way of tests that close or reuse low ones."""
    if not CAN_GUARD:
        return descriptor
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 100)
    os.close(descriptor)
    return moved


def disable_core_dumps() -> None:
    """Set the core size limit to 0. One core dump can take ten seconds on macOS."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
