"""Starts pytest processes, one at a time, and ends those that pass their time limit."""

import contextlib
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from pytest_mps.guard.alarm import Alarm
from pytest_mps.guard.processes import Forked, PytestProcess, Spawned
from pytest_mps.guard.signals import Signals
from pytest_mps.guard.worker_link import WorkerLink
from pytest_mps.model.death import Death, waits_in_debugger
from pytest_mps.process.blackbox import Blackbox
from pytest_mps.process.children import Watcher, dump_stack
from pytest_mps.process.status import Counter, Reading, Stage, Status
from pytest_mps.process.stderr import pass_on_stderr
from pytest_mps.session.handoff import INVOCATION, ORDER
from pytest_mps.session.invocation import Invocation
from pytest_mps.session.orders import Order
from pytest_mps.session.settings import Settings

_TICK_SECONDS, _SLOW_TICK_SECONDS = 0.01, 0.05
_TICKS_IN_A_LIMIT = 100
# A longer gap between ticks means that the guard itself was stopped, or the machine asleep.
_LONGEST_TICK = 0.25
# For a process to react to Ctrl-C, and after SIGTERM for its fixtures too: CI kills a cancelled job soon.
_INTERRUPT_SECONDS, _TERMINATE_SECONDS = 3.0, 5.0
_MOST_SPARES = 2


class End(NamedTuple):
    """How a process ended, in good order or not."""

    death: Death
    # As from `waitpid`.
    status: int
    stage: Stage
    name: str
    # Spent in that stage.
    seconds: float
    ran_tests: bool
    # What pytest returned, if it got that far.
    exit_code: int | None


class Launcher:
    """Two of its processes never run the suite's code at once: spares have loaded none, and a fork server sleeps."""

    def __init__(
        self, box: Blackbox, invocation: Invocation, settings: Settings, signals: Signals, link: WorkerLink | None
    ) -> None:
        self._box = box
        self._invocation = invocation
        self._settings = settings
        self._signals = signals
        self._link = link
        self._alarm = Alarm()
        self._spares: deque[Spawned] = deque()
        # The process that left the fork server behind, and the server's id.
        self._server: tuple[Spawned, int] | None = None
        self.started = 0
        # Of the environment, only what we add for the interpreter's start has to be undone.
        undone = {name: value for name, value in invocation.environ.items() if name == "PYTHONHASHSEED"}
        box.save(INVOCATION, invocation._replace(environ=undone))

    @cached_property
    def _status(self) -> Status:
        return Status(self._box)

    @property
    def has_fork_server(self) -> bool:
        return self._server is not None

    def run(self, order: Order, on_tick: Callable[[], None] = lambda: None, may_fork: bool = True) -> End:
        """Raises OSError if no process can be started."""
        with contextlib.ExitStack() as cleanup:
            groups = [Watcher(self._box)] if may_fork and self._settings.start != "spawn" else []
            for group in groups:
                cleanup.callback(group.close)
            self._box.clear()
            self._box.save(ORDER, order._replace(number=self.started, group=groups[0].pid if groups else 0))
            self._status.reset(self._settings.finish_timeout)
            self._signals.asked_at = None
            cleanup.enter_context(self._alarm.set())
            process, family = self._start()
            cleanup.callback(self._part_with, process, family)
            cleanup.callback(self._signals.take_terminal_back)
            cleanup.callback(process.kill)
            self.started += 1
            if self._link and process.channel:
                self._link.connect(process.channel)
                cleanup.callback(self._link.disconnect)
            limit, seconds = self._watch(process, [family.group, *groups], on_tick, is_rerun=bool(order.rerun))
            status = process.kill()
        reading = self._status.read()
        if not order.rerun and reading.stage >= Stage.BETWEEN_TESTS:
            pass_on_stderr(self._box, self._status, 2)
        death = self._box.death(status, limit, self._status[Counter.STDERR_BEFORE_TEST])
        ran_tests, code = self._status[Counter.TESTS] > 0, self._status[Counter.EXIT_CODE] - 1
        return End(death, status, reading.stage, reading.name, seconds, ran_tests, None if code < 0 else code)

    def _start(self) -> tuple[PytestProcess, Spawned]:
        """The process, and the spawned one that it is or that it descends from."""
        if self._server:
            family, server = self._server
            return Forked(family.control, server, self._link is not None), family
        process = self._spares.popleft() if self._spares else self._spawn()
        process.release()
        return process, process

    def _spawn(self) -> Spawned:
        return Spawned(self._box, self._invocation, self._link is not None)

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
        """More processes will be needed. xdist's workers already fill the cores and the memory."""
        wanted = 0 if self._server or self._link else 1 + min(max((os.cpu_count() or 1) - 1, 1), _MOST_SPARES)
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

    def _watch(
        self, process: PytestProcess, groups: list[Watcher], on_tick: Callable[[], None], is_rerun: bool
    ) -> tuple[float | None, float]:
        """Returns once the process has ended or has to: the limit if it passed one, and the seconds in its stage."""
        seen, on_clock, in_stage = self._status.read(), 0.0, 0.0
        debugged_clock = None
        while not process.has_ended():
            began = time.monotonic()
            self._wait(process, seen.seconds)
            on_tick()
            tick = min(time.monotonic() - began, _LONGEST_TICK)
            if self._status.read().stage is Stage.BOOT and self._signals.take_request_to_end():
                break  # It has nothing to finish, and Python would answer Ctrl-C with a traceback.
            self._signals.attend(groups)
            now = self._status.read()
            if now.clock != seen.clock:
                on_clock = 0.0
                self._signals.take_terminal_back()
            elif on_clock < _TICK_SECONDS or not _is_stopped(process.pid):
                on_clock += tick
            in_stage = in_stage + tick if now[::2] == seen[::2] else 0.0
            seen = now
            if not is_rerun and now.stage >= Stage.BETWEEN_TESTS:
                pass_on_stderr(self._box, self._status, 2, wait=False)
            if not is_rerun and now.stage is Stage.EXIT:
                process.is_exiting()
            if self._ignores_interrupt(now):
                break
            is_late = now.seconds and on_clock > now.seconds and now.clock != debugged_clock
            if is_late and not process.has_ended() and self._status.expire(now.clock):
                dump_stack(self._box, process.send)
                if not waits_in_debugger(self._box.tail("stack")):
                    return now.seconds, in_stage
                debugged_clock, self._status[Counter.EXPIRED] = now.clock, 0
                self._box.clear("stack")
        return None, in_stage if self._status.read()[::2] == seen[::2] else 0.0

    def _wait(self, process: PytestProcess, limit: float) -> None:
        if self._link:
            self._link.pass_messages(_TICK_SECONDS)
        else:
            slowest = _SLOW_TICK_SECONDS if self._alarm.is_set else _TICK_SECONDS
            self._alarm.sleep(min(max(limit / _TICKS_IN_A_LIMIT or slowest, _TICK_SECONDS), slowest), process.news)

    def _ignores_interrupt(self, now: Reading) -> bool:
        if self._signals.asked_at is None:
            return False
        waited = time.monotonic() - self._signals.asked_at
        if now.stage < Stage.FINISH:
            return waited > _INTERRUPT_SECONDS
        return self._signals.ending_by == signal.SIGTERM and bool(now.name) and waited > _TERMINATE_SECONDS


def _is_stopped(pid: int) -> bool:
    """By a signal, or by a native debugger."""
    import psutil

    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except psutil.Error:
        return False
