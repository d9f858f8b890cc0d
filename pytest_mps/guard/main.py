"""The guard's entry points: for a guarded run, and for the end of one that had no guard."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_mps.guard.finish import Finisher
from pytest_mps.guard.launcher import Launcher
from pytest_mps.guard.restart import INTERRUPTED, Restarter
from pytest_mps.model.run_info import Stop
from pytest_mps.process.children import Watcher, flush_streams
from pytest_mps.process.signals import Signals
from pytest_mps.protocol.invocation import Invocation
from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.protocol.settings import Settings
from pytest_mps.system.posix import CAN_GUARD


@contextlib.contextmanager
def run_folder() -> Iterator[RunDir]:
    """Make the run's folder, which is removed when this process ends, however it ends."""
    run_dir = RunDir.create()
    try:
        with contextlib.closing(Watcher(run_dir)) if CAN_GUARD else contextlib.nullcontext():
            yield run_dir
    finally:
        run_dir.remove()


def guard_run(invocation: Invocation, settings: Settings, terminal: Any, at_end: Callable[[Path], None]) -> int:
    """Guard a run, and return its exit code. `at_end` gets the run's folder before it is removed."""
    signals = Signals()
    with run_folder() as run_dir, signals.handled():
        finisher = Finisher(run_dir, invocation.folder, terminal)
        with contextlib.closing(Launcher(run_dir, invocation, settings, signals, None)) as launcher:
            restarter = Restarter(run_dir, finisher.ledger, launcher, signals, say=lambda line: print(line, flush=True))
            code, stop = restarter.run(finisher.follow)
            code = _finished(finisher, code, stop, launcher, signals)
        at_end(run_dir.folder)
    return _ended_as_asked(signals, code)


def finish_unguarded(finisher: Finisher, run_dir: RunDir, invocation: Invocation, settings: Settings, code: int) -> int:
    """Finish a run whose tests this process has run itself. Reruns get new processes all the same."""
    signals = Signals()
    with signals.handled(), contextlib.closing(Launcher(run_dir, invocation, settings, signals, None)) as launcher:
        launcher.started = 1
        code = _finished(finisher, code, None, launcher, signals)
    return _ended_as_asked(signals, code)


def _finished(finisher: Finisher, code: int, stop: Stop | None, launcher: Launcher, signals: Signals) -> int:
    try:
        return finisher.finish(code, stop, launcher, signals)
    except KeyboardInterrupt:
        return INTERRUPTED.code


def _ended_as_asked(signals: Signals, code: int) -> int:
    """Return `code`, or end by SIGTERM if that has ended the run: its sender expects to see it."""
    if signals.ending_by == signal.SIGTERM:
        flush_streams()
        signal.raise_signal(signal.SIGTERM)
    return code
