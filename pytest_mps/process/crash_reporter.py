"""Keeps the system's crash reporter away from crashes that we repeat on purpose.

On a Mac each death by a signal writes a report, and can open a dialog. A plain exit does neither.
"""

import contextlib
import ctypes
import faulthandler
import os
import signal
from collections.abc import Iterator
from functools import cache

from pytest_mps.model.crash import FATAL_SIGNALS
from pytest_mps.protocol.run_dir import RunDir

# Holds the run's folder while our handlers are in place.
_in_effect: list[RunDir] = []


@contextlib.contextmanager
def crash_reporter_avoided(run_dir: RunDir, wanted: bool = True) -> Iterator[None]:
    """Meanwhile, answer a fatal signal by dumping the stack and exiting with the signal's number.

    `Crash.of` reads that as the signal. A suite that has its own handler for one of them is left alone.
    """
    if wanted and all(signal.getsignal(signal.Signals[name]) == signal.SIG_DFL for name in FATAL_SIGNALS):
        _set_last_handler(run_dir, _libc()._exit)
        _in_effect.append(run_dir)
    try:
        yield
    finally:
        if wanted:
            _restore()


def _restore() -> None:
    if _in_effect:
        _set_last_handler(_in_effect.pop(), ctypes.c_void_p(signal.SIG_DFL))


@cache
def _libc() -> ctypes.CDLL:
    os.register_at_fork(after_in_child=_restore)  # A test may check by which signal its own child has died.
    return ctypes.CDLL(None)


def _set_last_handler(run_dir: RunDir, handler: object) -> None:
    """Set the handler to which faulthandler passes a signal on."""
    faulthandler.disable()
    faulthandler.unregister(signal.SIGTRAP)
    for name in FATAL_SIGNALS:
        _libc().signal(signal.Signals[name], handler)
    run_dir.record_stacks()
