"""Starts pytest processes, one at a time."""

import contextlib
import os
import socket
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

from pytest_mps.guard.processes import Forked, PytestProcess, Spawned
from pytest_mps.model.crash import Crash
from pytest_mps.process.children import Watcher
from pytest_mps.process.signals import Signals
from pytest_mps.process.stderr import pass_on_stderr
from pytest_mps.process.supervisor import Supervisor
from pytest_mps.protocol.invocation import Invocation
from pytest_mps.protocol.launch import Launch
from pytest_mps.protocol.run_dir import INVOCATION, LAUNCH, RunDir
from pytest_mps.protocol.settings import Settings
from pytest_mps.protocol.status import Stage

_MOST_EXTRA_SPARES = 2


class ProcessEnd(NamedTuple):
    """How a process ended, in good order or not."""

    crash: Crash
    # As from `waitpid`.
    status: int
    stage: Stage
    name: str
    # Spent in that stage.
    seconds: float
    ran_tests: bool
    # What pytest returned, if it got that far.
    exit_code: int | None

    @property
    def was_recycled(self) -> bool:
        """Whether it has exited in good order, for another to take over."""
        return self.stage is Stage.RECYCLING and self.status == 0


class MessageRelay(Protocol):
    """Passes messages between a process and whoever has asked for its tests, as xdist's controller does."""

    def connect(self, end: socket.socket) -> None: ...
    def pass_messages(self, seconds: float) -> None: ...
    def disconnect(self) -> None: ...


class Launcher:
    """Starts each process by spawn or fork, and has the supervisor watch it.

    Two never run the suite's code at once: spares have loaded none, and a fork server sleeps.
    """

    def __init__(
        self, run_dir: RunDir, invocation: Invocation, settings: Settings, signals: Signals, relay: MessageRelay | None
    ) -> None:
        self._run_dir = run_dir
        self._invocation = invocation
        self._settings = settings
        self._signals = signals
        self._relay = relay
        self._spares: deque[Spawned] = deque()
        # The process that left the fork server behind, and the server's id.
        self._server: tuple[Spawned, int] | None = None
        self.started = 0
        # Of the environment, only what we add for the interpreter's start has to be undone.
        undone = {name: value for name, value in invocation.environ.items() if name == "PYTHONHASHSEED"}
        run_dir.save(INVOCATION, invocation._replace(environ=undone))

    @cached_property
    def _supervisor(self) -> Supervisor:
        return Supervisor(self._run_dir, self._signals)

    @property
    def has_fork_server(self) -> bool:
        return self._server is not None

    def run(self, launch: Launch, on_tick: Callable[[], None] = lambda: None, may_fork: bool = True) -> ProcessEnd:
        """Start a process, and return once it has ended. Raises OSError if none can be started."""
        status = self._supervisor.status

        def tick() -> None:
            on_tick()
            if not launch.rerun and status.read().stage >= Stage.BETWEEN_TESTS:
                pass_on_stderr(self._run_dir, status, 2, wait=False)

        with contextlib.ExitStack() as cleanup:
            groups = [Watcher(self._run_dir)] if may_fork and self._settings.start != "spawn" else []
            for group in groups:
                cleanup.callback(group.close)
            self._run_dir.clear()
            self._run_dir.save(LAUNCH, launch._replace(number=self.started, group=groups[0].pid if groups else 0))
            status.reset(self._settings.finish_timeout)
            process, family = self._start()
            cleanup.callback(self._part_with, process, family)
            cleanup.callback(self._signals.take_terminal_back)
            cleanup.callback(process.kill)
            self.started += 1
            if self._relay and process.channel:
                self._relay.connect(process.channel)
                cleanup.callback(self._relay.disconnect)
            wait = self._relay.pass_messages if self._relay else None
            limit, seconds = self._supervisor.watch(process, [family.group, *groups], tick, wait)
            wait_status = process.kill()
        last, shared = status.read(), status.shared
        if not launch.rerun and last.stage >= Stage.BETWEEN_TESTS:
            pass_on_stderr(self._run_dir, status, 2)
        crash = self._run_dir.crash(wait_status, limit, shared.stderr_before_test)
        code = None if shared.exit_code < 0 else shared.exit_code
        return ProcessEnd(crash, wait_status, last.stage, last.name, seconds, shared.tests_started > 0, code)

    def _start(self) -> tuple[PytestProcess, Spawned]:
        """Start a process. Return it, and the spawned one that it is or that it descends from."""
        if self._server:
            family, server = self._server
            return Forked(family.control, server, self._relay is not None), family
        process = self._spares.popleft() if self._spares else self._spawn()
        process.release()
        return process, process

    def _spawn(self) -> Spawned:
        return Spawned(self._run_dir, self._invocation, self._relay is not None)

    def _part_with(self, process: PytestProcess, family: Spawned) -> None:
        if isinstance(process, Forked):
            if not (process.server_lives and process.has_ended()):
                self._server = None
                family.close()
        elif server := family.fork_server():
            self._server = family, server
        else:
            family.close()

    def warm(self) -> None:
        """Start spare processes, since more will be needed. Not under xdist, whose workers fill the cores already."""
        wanted = 0 if self._server or self._relay else 1 + min(max((os.cpu_count() or 1) - 1, 1), _MOST_EXTRA_SPARES)
        while len(self._spares) < wanted:
            self._spares.append(self._spawn())

    def dismiss_fork_server(self) -> None:
        server, self._server = self._server, None
        if server:
            server[0].dismiss_fork_server()
            server[0].close()

    def close(self) -> None:
        self.dismiss_fork_server()
        while self._spares:
            spare = self._spares.pop()
            spare.close()
            spare.kill()
