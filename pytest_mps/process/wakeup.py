"""Lets the guard sleep. Whenever it wakes, it takes a core from torch's threads, and all of them wait for that one."""

import contextlib
import select
import signal
import socket
from collections.abc import Iterator


class WakeupFd:
    """Ends a sleep as soon as a signal comes, or a child ends or stops."""

    def __init__(self) -> None:
        self._reader: socket.socket | None = None

    @property
    def is_set(self) -> bool:
        return self._reader is not None

    @contextlib.contextmanager
    def set(self) -> Iterator[None]:
        """Listen for signals, unless this is not the main thread or a caller of `pytest.main()` handles SIGCHLD."""
        with contextlib.ExitStack() as cleanup:
            if signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL:
                with contextlib.suppress(ValueError):
                    self._listen(cleanup)
            try:
                yield
            finally:
                self._reader = None

    def _listen(self, cleanup: contextlib.ExitStack) -> None:
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        cleanup.callback(signal.signal, signal.SIGCHLD, signal.SIG_DFL)
        reader, writer = map(cleanup.enter_context, socket.socketpair())
        writer.setblocking(False)
        cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False))
        self._reader = reader

    def sleep(self, seconds: float, news: int | None) -> None:
        """Sleep until a signal comes, `news` is readable, or `seconds` have passed."""
        readable = select.select([end for end in (self._reader, news) if end is not None], [], [], seconds)[0]
        if self._reader and self._reader in readable:
            self._reader.recv(4096)
