"""When a child has grown enough to be replaced."""

import os
import resource
import sys
from collections.abc import Iterator

from pytest_mps.isolation.attempt import Attempt

_GIB = 2**30
# On a 7 GB runner that leaves room for as much again on the device, the supervisor and a spare child.
_SHARE = 0.4
_HEADROOM = 1.25
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def default_limit(supervisors: int) -> int:
    return max(int(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * _SHARE / supervisors), _GIB)


def host_memory_over(limit: int) -> int:
    """This process's resident bytes if they pass `limit`, or else 0."""
    # The peak costs next to nothing to read, and rules most tests out.
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT <= limit:
        return 0
    import psutil

    try:
        resident = int(psutil.Process().memory_info().rss)
    except (psutil.Error, OSError):
        return 0
    return resident if resident > limit else 0


class MemoryLimit:
    def __init__(self, limit: int) -> None:
        self.bytes = self._asked = limit
        self._replaced = 0
        self._needed = 0

    def wants_new_child(self, attempt: Attempt) -> bool:
        """For an attempt that left its child over the limit."""
        if attempt.predecessors == 0 and self._replaced and self.bytes == self._asked:
            # A new child did not help, as when a session fixture needs this much. It may stay until it grows.
            self._needed = max(self._needed, attempt.memory)
            self.bytes = int(attempt.memory * _HEADROOM)
            return False
        self._replaced += 1
        return True

    def start_afresh(self) -> None:
        self.bytes = self._asked

    def notices(self) -> Iterator[str]:
        if self._replaced:
            times = "once" if self._replaced == 1 else f"{self._replaced:,} times"
            yield f"The child was replaced {times} for holding over {_in_words(self._asked)} (--mps-max-memory)."
        if self._needed:
            yield f"A new child held {_in_words(self._needed)} after one test, so it was kept until it grew further."


def _in_words(size: int) -> str:
    return f"{size / _GIB:.1f} GiB" if size >= _GIB else f"{size / 2**20:.0f} MiB"
