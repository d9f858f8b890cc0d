"""How much memory this process holds, and how much the machine has."""

import ctypes
import os
import sys

from pytest_mps.system.posix import real_os

_GIB = 2**30
# Tests of portable code replace `sys.platform`.
_ON_MACOS = sys.platform == "darwin"


class _RusageInfoV0(ctypes.Structure):
    """`struct rusage_info_v0` of macOS's <sys/resource.h>."""

    _fields_ = (
        ("uuid", ctypes.c_uint8 * 16),
        ("times_wakeups_and_pageins", ctypes.c_uint64 * 5),
        ("wired_size", ctypes.c_uint64),
        ("resident_size", ctypes.c_uint64),
        ("phys_footprint", ctypes.c_uint64),
        ("start_and_exit_times", ctypes.c_uint64 * 2),
    )


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def host_memory() -> int:
    """Return the bytes that this process holds."""
    if _ON_MACOS:
        return footprint(ctypes.CDLL(None))
    import psutil

    try:
        return int(psutil.Process().memory_info().rss)
    except (psutil.Error, OSError):
        return 0


def footprint(system: ctypes.CDLL) -> int:
    """Return what macOS counts against a process. Its resident size leaves out compressed pages and Metal's buffers."""
    usage = _RusageInfoV0()
    failed = system.proc_pid_rusage(real_os.getpid(), 0, ctypes.byref(usage))
    return 0 if failed else int(usage.phys_footprint)


def in_words(size: int) -> str:
    return f"{size / _GIB:.1f} GiB" if size >= _GIB else f"{size / 2**20:.0f} MiB"
