"""Watching a process that runs tests or a script: its time limits, Ctrl-C, Ctrl-Z and the terminal."""

import signal
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_mps.process.children import Child, Watcher, dump_stack
from pytest_mps.process.signals import Signals
from pytest_mps.process.wakeup import WakeupFd
from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.protocol.status import Reading, Stage, Status
from pytest_mps.system.stack_dumps import waits_in_debugger

_TICK_SECONDS, _SLOW_TICK_SECONDS = 0.01, 0.05
_TICKS_IN_A_LIMIT = 100
# A longer gap between ticks means that the guard itself was stopped, or the machine asleep.
_LONGEST_TICK = 0.25
# For a process to react to Ctrl-C, and after SIGTERM for its fixtures too: CI kills a cancelled job soon.
_INTERRUPT_SECONDS, _TERMINATE_SECONDS = 3.0, 5.0


class Watched(NamedTuple):
    """How the watch over a process has ended."""

    # The time limit that it has passed, if any.
    limit: float | None
    seconds_in_stage: float


class Supervisor:
    """Watches one process at a time, by the status that the two share."""

    def __init__(self, run_dir: RunDir, signals: Signals) -> None:
        self._run_dir = run_dir
        self._signals = signals
        self._wakeup = WakeupFd()
        self.status = Status(run_dir)

    def watch(
        self,
        process: Child,
        groups: Sequence[Watcher],
        on_tick: Callable[[], None],
        wait: Callable[[float], None] | None = None,
    ) -> Watched:
        """Return once the process has ended or must be killed. Signals go to `groups`; `wait` replaces our sleep."""
        self._signals.asked_at = None
        seen, on_clock, in_stage = self.status.read(), 0.0, 0.0
        debugged_clock = None
        with self._wakeup.set():
            while not process.has_ended():
                began = time.monotonic()
                wait(_TICK_SECONDS) if wait else self._sleep(process, seen.seconds)
                on_tick()
                tick = min(time.monotonic() - began, _LONGEST_TICK)
                if self.status.read().stage is Stage.BOOT and self._signals.take_request_to_end():
                    break  # It has nothing to finish, and Python would answer Ctrl-C with a traceback.
                self._signals.attend(groups)
                now = self.status.read()
                if now.clock != seen.clock:
                    on_clock = 0.0
                    self._signals.take_terminal_back()
                elif now.seconds and not _is_stopped(process.pid):
                    on_clock += tick
                in_stage = in_stage + tick if _in_one_stage(now, seen) else 0.0
                seen = now
                if self._ignores_interrupt(now):
                    break
                is_late = now.seconds and on_clock > now.seconds and now.clock != debugged_clock
                if is_late and not process.has_ended() and self.status.expire(now.clock):
                    if not self._is_being_debugged(process):
                        return Watched(now.seconds, in_stage)
                    debugged_clock = now.clock
        return Watched(None, in_stage if _in_one_stage(self.status.read(), seen) else 0.0)

    def _sleep(self, process: Child, limit: float) -> None:
        slowest = _SLOW_TICK_SECONDS if self._wakeup.is_set else _TICK_SECONDS
        self._wakeup.sleep(min(max(limit / _TICKS_IN_A_LIMIT or slowest, _TICK_SECONDS), slowest), process.news)

    def _is_being_debugged(self, process: Child) -> bool:
        """Dump the stack of a process that has passed its limit, and let it go on if it waits in a debugger."""
        dump_stack(self._run_dir, process.send)
        if not waits_in_debugger(self._run_dir.tail("stack")):
            return False
        self.status.shared.expired = -1
        self._run_dir.clear("stack")
        return True

    def _ignores_interrupt(self, now: Reading) -> bool:
        if self._signals.asked_at is None:
            return False
        waited = time.monotonic() - self._signals.asked_at
        if now.stage < Stage.FINISH:
            return waited > _INTERRUPT_SECONDS
        return self._signals.ending_by == signal.SIGTERM and bool(now.name) and waited > _TERMINATE_SECONDS


def _in_one_stage(one: Reading, other: Reading) -> bool:
    return (one.clock, one.stage) == (other.clock, other.stage)


def _is_stopped(pid: int) -> bool:
    """Return whether a signal or a native debugger has stopped the process."""
    import psutil

    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except psutil.Error:
        return False
