"""Ctrl-C in a guarded process, which hears it twice: from the terminal and from its guard."""

import contextlib
import signal
import time
from types import FrameType

_ECHO_SECONDS = 0.5


class _OnceOnly:
    def __init__(self) -> None:
        self._last = -_ECHO_SECONDS

    def __call__(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if time.monotonic() - self._last >= _ECHO_SECONDS:
            self._last = time.monotonic()
            raise KeyboardInterrupt


def ignore_echoed_interrupts() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with contextlib.suppress(ValueError):  # Not the main thread.
            signal.signal(signal.SIGINT, _OnceOnly())


def restore_interrupts() -> None:
    """Tests get Python's own handler, which asyncio and others look for."""
    if isinstance(signal.getsignal(signal.SIGINT), _OnceOnly):
        signal.signal(signal.SIGINT, signal.default_int_handler)
