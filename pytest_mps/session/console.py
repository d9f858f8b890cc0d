"""The terminal of a guarded process: hidden while it repeats what an earlier one has printed, and never lost."""

import contextlib
import io
import os
import sys

from pytest_mps.process.children import flush_streams
from pytest_mps.process.stderr import pass_on_stderr
from pytest_mps.session.guard_link import GuardLink
from pytest_mps.system.posix import move_high

_SINKS = ("mute.out", "mute.err")


class Console:
    """Hides and shows output. It works on descriptors, so that it holds for every plugin that prints."""

    def __init__(self, link: GuardLink) -> None:
        self._run_dir, self._status = link.run_dir, link.status
        # The real standard output and error, while they are hidden.
        self._hidden: list[int] = []
        # Where the real standard error is.
        self._stderr = 2
        self._stderr_read = 0

    @property
    def muted(self) -> bool:
        return bool(self._hidden)

    def mute(self) -> None:
        if self.muted:
            return
        flush_streams()
        for descriptor, sink in zip((1, self._stderr), _SINKS, strict=True):
            self._hidden.append(move_high(os.dup(descriptor)))
            os.dup2(self._run_dir.open(sink), descriptor, os.get_inheritable(descriptor))

    def unmute(self) -> None:
        """Show output again, also on the copies of the descriptors that were made meanwhile, as by pytest's capture."""
        if not self.muted:
            return
        flush_streams()
        self._status.shared.stderr_shown = self._run_dir.size("console.err")
        descriptors = list(map(int, os.listdir("/dev/fd")))
        for real, sink in zip(self._hidden, map(self._run_dir.open, _SINKS), strict=True):
            for descriptor in descriptors:
                with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
                    if descriptor != sink and os.path.sameopenfile(descriptor, sink):
                        os.dup2(real, descriptor, os.get_inheritable(descriptor))
            os.close(real)
        self._hidden.clear()
        self._run_dir.clear(*_SINKS)

    def keep_native_stderr(self) -> None:
        """Route native standard error through a file, so that a crash's last words survive -s."""
        flush_streams()
        self._stderr = os.dup(2)
        if isinstance(sys.stderr, io.TextIOWrapper) and sys.stderr is sys.__stderr__:
            raw = io.FileIO(self._stderr, "w", closefd=False)
            stream = io.TextIOWrapper(raw, sys.stderr.encoding, sys.stderr.errors, write_through=True)
            self._replaced = sys.stderr
            vars(sys).update(stderr=stream, __stderr__=stream)
        if isinstance(sys.__stdout__, io.TextIOWrapper):
            sys.__stdout__.reconfigure(line_buffering=True)  # A crash must not swallow prints.
        os.dup2(self._run_dir.open("console.err"), 2)

    def start_test(self) -> None:
        if self._stderr != 2:
            self._stderr_read = self._status.shared.stderr_before_test = self._run_dir.size("console.err")

    def new_stderr(self) -> str:
        """Pass on, and return, what native code has written outside pytest's capture since the last call."""
        if self._stderr == 2:
            return ""
        pass_on_stderr(self._run_dir, self._status, self._stderr)
        since, self._stderr_read = self._stderr_read, self._run_dir.size("console.err")
        return self._run_dir.tail("console.err", since) if self._stderr_read > since else ""
