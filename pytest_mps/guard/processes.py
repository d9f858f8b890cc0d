"""The two ways in which the guard gets a pytest process."""

import contextlib
import os
import select
import signal
import socket

from pytest_mps.process.children import KILL_SECONDS, Child, Watcher, flush_streams, python_command
from pytest_mps.protocol.control import CHANNEL_DESCRIPTOR, CONTROL_DESCRIPTOR, ENDED, FORKED, START, receive_note
from pytest_mps.protocol.invocation import Invocation
from pytest_mps.protocol.run_dir import RunDir

_BOOTSTRAP = "pytest_mps.bootstrap"


class PytestProcess(Child):
    """A process that runs tests, or is about to."""

    # In an xdist worker, our end of the socket for xdist's messages.
    channel: socket.socket | None = None


class Spawned(PytestProcess):
    """A new interpreter, which waits for `release`. It is spawned, because even fork and exec can break Metal."""

    def __init__(self, run_dir: RunDir, invocation: Invocation, with_channel: bool) -> None:
        self.group = Watcher(run_dir)
        self.control, theirs = socket.socketpair()
        passed = {CONTROL_DESCRIPTOR: theirs}
        if with_channel:
            self.channel, passed[CHANNEL_DESCRIPTOR] = socket.socketpair()
        command = python_command(_BOOTSTRAP, "main", str(run_dir.folder), path=invocation.path)
        environ = {**invocation.environ, "PYTHONHASHSEED": invocation.hash_seed}
        actions = [(os.POSIX_SPAWN_DUP2, end.fileno(), number) for number, end in passed.items()]
        flush_streams()
        try:
            self.pid = os.posix_spawn(command[0], command, environ, file_actions=actions, setpgroup=self.group.pid)
        except OSError:
            self.close()
            raise
        finally:
            for end in passed.values():
                end.close()

    def release(self) -> None:
        with contextlib.suppress(ConnectionError):  # It has crashed, which shows soon enough.
            self.control.sendall(START)

    def fork_server(self) -> int | None:
        """Return the id of the fork server that this process has left behind, if any."""
        note = receive_note(self.control) if _readable(self.control) else None
        return note[1] if note else None

    def dismiss_fork_server(self) -> None:
        """Wait for the server to end. It may have exit handlers to run, and hold a lock that the suite took."""
        with contextlib.suppress(OSError):
            self.control.shutdown(socket.SHUT_WR)
        _readable(self.control, KILL_SECONDS)

    def close(self) -> None:
        self.group.close()
        self.control.close()
        if self.channel:
            self.channel.close()


class Forked(PytestProcess):
    """A successor from a fork server. Until the server has forked, it is the server that is watched."""

    def __init__(self, control: socket.socket, server: int, with_channel: bool) -> None:
        self.pid, self.news = server, control.fileno()
        self._control = control
        self.server_lives = True
        passed = []
        if with_channel:
            self.channel, theirs = socket.socketpair()
            passed.append(theirs)
        with contextlib.suppress(ConnectionError):
            socket.send_fds(control, [START], [end.fileno() for end in passed])
        for end in passed:
            end.close()

    def has_ended(self) -> bool:
        while self.status is None and _readable(self._control):
            match receive_note(self._control):
                case (kind, pid) if kind == FORKED:
                    self.pid = pid
                case (kind, status) if kind == ENDED:
                    self.status = status
                case _:
                    self.status, self.server_lives = signal.SIGKILL, False
        return self.status is not None


def _readable(end: socket.socket, seconds: float = 0) -> bool:
    return bool(select.select([end], [], [], seconds)[0])
