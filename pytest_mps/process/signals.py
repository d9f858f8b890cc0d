"""The guard's share of job control. Tests run in a process group of their own, which the terminal does not reach."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Sequence
from types import FrameType

from pytest_mps.process.children import Watcher
from pytest_mps.system.posix import CAN_GUARD


class Signals:
    """Passes on Ctrl-C, SIGTERM and Ctrl-Z, and lends the terminal to a process that wants to read from it."""

    def __init__(self, for_pytest: bool = True) -> None:
        """Without `for_pytest`, pass each signal on as it came, and allow any time to react to it."""
        self._for_pytest = for_pytest
        # The signal that has asked the run to end, if one has; SIGTERM if both have.
        self.ending_by = 0
        # When the current process was asked to end.
        self.asked_at: float | None = None
        self._waiting: list[int] = []
        self._deferring = False
        self._terminal: int | None = None

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        """Install our handlers. Outside `deferred`, both Ctrl-C and SIGTERM then raise KeyboardInterrupt."""
        previous = {}
        with contextlib.suppress(ValueError):  # Not the main thread.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGTSTP) if CAN_GUARD else ():
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    previous[number] = signal.signal(number, self._hear)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Queue signals for `attend`, instead of raising."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False

    def _hear(self, number: int, frame: FrameType | None) -> None:
        if number != signal.SIGTSTP and self.ending_by != signal.SIGTERM:
            self.ending_by = number
        if self._deferring:
            self._waiting.append(number)
        elif number == signal.SIGTSTP:
            _suspend_self()
        else:
            raise KeyboardInterrupt

    def take_request_to_end(self) -> bool:
        """Return whether Ctrl-C or SIGTERM was waiting for `attend`, which will then not pass it on."""
        requests = [number for number in self._waiting if number != signal.SIGTSTP]
        for number in requests:
            self._waiting.remove(number)
        return bool(requests)

    def attend(self, groups: Sequence[Watcher]) -> None:
        """Pass the queued signals on, and lend the terminal if it is wanted. Blocks while the run is suspended."""
        while self._waiting:
            number = self._waiting.pop(0)
            if number == signal.SIGTSTP:
                _signal_all(groups, number)
                self.take_terminal_back()
                _suspend_self()
                _signal_all(groups, signal.SIGCONT)
            elif self._for_pytest:
                _signal_all(groups, signal.SIGINT)  # pytest ends in good order only on this one.
                self.asked_at = self.asked_at or time.monotonic()
            else:
                _signal_all(groups, number)
        for group in groups:
            number = group.stopped_by()
            if number in (signal.SIGTTIN, signal.SIGTTOU):
                self._lend_terminal(group, number)
            elif number == signal.SIGTSTP and self._terminal is not None:
                # Ctrl-Z has reached only the borrower, and the shell waits for our group.
                self.take_terminal_back()
                os.killpg(os.getpgrp(), signal.SIGTSTP)

    def _lend_terminal(self, group: Watcher, number: int) -> None:
        self.take_terminal_back()
        with contextlib.suppress(OSError):
            terminal = os.open("/dev/tty", os.O_RDWR)
            if os.tcgetpgrp(terminal) == os.getpgrp():
                os.tcsetpgrp(terminal, group.pid)
                self._terminal = terminal
            else:
                os.close(terminal)
                os.killpg(os.getpgrp(), number)  # As for any background job that reads.
        group.signal_group(signal.SIGCONT)

    def take_terminal_back(self) -> None:
        """Take the terminal back, so that Ctrl-C reaches us again. The borrower gets it anew at its next read."""
        terminal, self._terminal = self._terminal, None
        if terminal is not None:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            with contextlib.suppress(OSError):
                os.tcsetpgrp(terminal, os.getpgrp())
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(terminal)


def _signal_all(groups: Sequence[Watcher], number: int) -> None:
    for group in groups:
        group.signal_group(number)


def _suspend_self() -> None:
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)
