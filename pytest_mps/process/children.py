"""A child process that cannot outlive its parent, and that takes its own children along."""

import contextlib
import os
import random
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytest_mps.compat.cpython import forget_exit_handlers, interpreter_flags
from pytest_mps.model.crash import Crash
from pytest_mps.protocol.run_dir import STACK_SIGNAL, RunDir
from pytest_mps.system.posix import CAN_GUARD, disable_core_dumps

# The exit status of a child whose own machinery failed (EX_SOFTWARE).
BROKEN = 70
_DUMP_SECONDS = 1.0
# A process that waits for a hung GPU may outlive even SIGKILL.
KILL_SECONDS = 10.0
_WATCHER = 'trap "" HUP INT TERM; read line; /bin/rm -rf -- "$1"; kill -s KILL 0'
# Descriptors that only this process may hold: the end of a pipe in a forked child would keep the pipe open.
private_descriptors: set[int] = set()


def close_private(descriptor: int) -> None:
    if descriptor in private_descriptors:
        private_descriptors.remove(descriptor)
        with contextlib.suppress(OSError):
            os.close(descriptor)


def _close_private_in_child() -> None:
    for descriptor in list(private_descriptors):
        close_private(descriptor)


if CAN_GUARD:
    os.register_at_fork(after_in_child=_close_private_in_child)


class Watcher:
    """A shell that waits for this process to end, however it ends, then removes `run_dir` and kills its own group.

    A thread could not: it needs the GIL, which a hung test may hold. The shell leads a new process group.
    """

    def __init__(self, run_dir: RunDir) -> None:
        self._closed = False
        read, self._lifeline = os.pipe()
        private_descriptors.add(self._lifeline)
        quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
        self.pid = os.posix_spawn(
            "/bin/sh",
            ["pytest-mps-watcher", "-c", _WATCHER, "watcher", str(run_dir.folder)],
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, read, 0), *quiet],
            setpgroup=0,
        )
        os.close(read)

    def signal_group(self, number: int) -> None:
        # macOS answers EPERM when only zombies are left.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def stopped_by(self) -> int:
        """Return the signal that has just stopped the group, as when it reads from a terminal that it lacks, or 0."""
        try:
            status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED)[1]
        except ChildProcessError:
            return 0
        return os.WSTOPSIG(status) if os.WIFSTOPPED(status) else 0

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self.signal_group(signal.SIGKILL)
        close_private(self._lifeline)
        with contextlib.suppress(ChildProcessError):
            soon(lambda: os.waitpid(self.pid, os.WNOHANG)[0] != 0, KILL_SECONDS)


def python_command(module: str, function: str, *args: str, path: Sequence[str] = ()) -> list[str]:
    """Return the command that runs `module.function(*args)` in a new interpreter like this one."""
    path = [str(entry) for entry in path or sys.path]
    code = f"import sys; sys.path[:] = {path!r}; from {module} import {function} as f; f(*sys.argv[1:])"
    return [sys.executable, *interpreter_flags(), "-c", code, *args]


def fork() -> int:
    """Fork without copying buffered output, and with the random state that a conftest may have seeded."""
    flush_streams()
    state = random.getstate()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # About threads; the fork trial decides.
        pid = os.fork()
    if pid == 0:
        random.setstate(state)
    return pid


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream is not None:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()


class Child:
    """A process that we have started."""

    pid = 0
    # As from `waitpid`, once it has ended.
    status: int | None = None
    # A descriptor that becomes readable when there is something to attend to.
    news: int | None = None

    def has_ended(self) -> bool:
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.status = status if pid else None
        return self.status is not None

    def wait(self, seconds: float) -> bool:
        return soon(self.has_ended, seconds)

    def send(self, number: int) -> None:
        if not self.has_ended():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> int:
        """End it by SIGKILL, since a suite may catch anything else, and return its status. It may outlive even that."""
        self.send(signal.SIGKILL)
        self.wait(KILL_SECONDS)
        self.status = signal.SIGKILL if self.status is None else self.status
        return self.status


class Process(Child):
    """A script, or a helper such as a probe or a compiler, with a folder and a process group of its own."""

    def __init__(self, run_dir: RunDir | None = None) -> None:
        self.run_dir = run_dir or RunDir.create()
        self.group = Watcher(self.run_dir)

    @classmethod
    def fork(cls, main: Callable[["Process"], object]) -> "Process":
        """Run `main` in a forked child."""
        process = cls()
        process.pid = fork()
        if process.pid == 0:
            status = BROKEN
            try:
                os.setpgid(0, process.group.pid)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                disable_core_dumps()
                forget_exit_handlers()
                process.run_dir.record_stacks()
                main(process)
                status = 0
            except BaseException:
                os.write(process.run_dir.open("console.err"), traceback.format_exc().encode(errors="replace"))
            finally:
                os._exit(status)
        # Both sides set the group, so that neither depends on which runs first.
        with contextlib.suppress(OSError):
            os.setpgid(process.pid, process.group.pid)
        return process

    @classmethod
    def spawn(
        cls,
        command: Sequence[str],
        environ: Mapping[str, str],
        run_dir: RunDir | None = None,
        descriptors: Mapping[int, int] | None = None,
    ) -> "Process":
        """Start `command` by `posix_spawn`, since even fork and exec can break Metal.

        `descriptors` maps the child's numbers to ours.
        """
        process = cls(run_dir)
        passed = {
            1: process.run_dir.open("console.out"),
            2: process.run_dir.open("console.err"),
            **(descriptors or {}),
        }
        actions: list[tuple[Any, ...]] = [] if 0 in passed else [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
        actions += [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in passed.items() if ours != theirs]
        process.pid = os.posix_spawn(
            command[0],
            list(command),
            environ,
            file_actions=actions,
            setpgroup=process.group.pid,
        )
        return process

    def crash(self, limit: float | None = None) -> Crash:
        """End the process and its group, and say how it ended. `limit` is the time limit that it passed."""
        if limit is not None:
            dump_stack(self.run_dir, self.send)
        status = self.kill()
        self.group.close()
        return self.run_dir.crash(status, limit)

    def close(self) -> None:
        self.kill()
        self.group.close()
        self.run_dir.remove()


def dump_stack(run_dir: RunDir, send: Callable[[int], None]) -> None:
    """Make a process write its Python stacks to the run's folder. `send` sends it a signal."""
    before = run_dir.size("stack")
    send(STACK_SIGNAL)
    if soon(lambda: run_dir.size("stack") > before, _DUMP_SECONDS):
        time.sleep(0.05)  # The dump is many small writes.


def soon(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll `condition`, and return whether it became true within `seconds`."""
    deadline = time.monotonic() + seconds
    pause = 0.0002
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 1.5, 0.01)
    return True
