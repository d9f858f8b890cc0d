"""The three kinds of outer process: a run's guard, an xdist worker's, and a pytest that runs its tests unguarded."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from pytest_mps import compat
from pytest_mps.guard.conclusion import Conclusion
from pytest_mps.guard.guard import INTERRUPTED, Guard
from pytest_mps.guard.launcher import Launcher
from pytest_mps.guard.ledger import JournalLedger
from pytest_mps.guard.signals import Signals
from pytest_mps.guard.worker_link import WorkerLink
from pytest_mps.model.findings import Stop
from pytest_mps.process.blackbox import Blackbox
from pytest_mps.process.children import Watcher, flush_streams
from pytest_mps.process.system import CAN_GUARD
from pytest_mps.session.handoff import WORKER_SETUP
from pytest_mps.session.invocation import Invocation
from pytest_mps.session.settings import Settings


@contextlib.contextmanager
def run_folder() -> Iterator[Blackbox]:
    """It goes with this process, however that ends."""
    box = Blackbox.create()
    try:
        with contextlib.closing(Watcher(box)) if CAN_GUARD else contextlib.nullcontext():
            yield box
    finally:
        box.remove()


def guard_run(invocation: Invocation, settings: Settings, terminal: Any) -> int:
    signals = Signals()
    with run_folder() as box, signals.handled(), _holding_vscode_pipe():
        conclusion = Conclusion(box, invocation.folder, terminal)
        with contextlib.closing(Launcher(box, invocation, settings, signals, None)) as launcher:
            guard = Guard(box, conclusion.ledger, launcher, signals, say=lambda line: print(line, flush=True))
            code, stop = guard.run(conclusion.follow)
            code = _concluded(conclusion, code, stop, launcher, signals)
        if invocation.coverage:
            compat.add_coverage([file for file in box.folder.glob("coverage.*") if not file.name.endswith("-journal")])
    return _ended_as_asked(signals, code)


def guard_worker(invocation: Invocation, settings: Settings, worker: dict[str, Any]) -> int:
    """`worker` holds the variables of the xdist worker that this process was to be."""
    signals, link = Signals(), WorkerLink(worker["channel"])
    with run_folder() as box, signals.handled():
        box.save(WORKER_SETUP, (worker["workerinput"], invocation.args, worker["option_dict"], invocation.path))
        ledger = JournalLedger(box)
        with contextlib.closing(Launcher(box, invocation, settings, signals, link)) as launcher:
            code, stop = Guard(box, ledger, launcher, signals, say=lambda line: None).run(lambda: None)
    link.finish(stop, [*ledger.deaths, *ledger.faults.values()], code)
    return code


def conclude_unguarded(
    conclusion: Conclusion, box: Blackbox, invocation: Invocation, settings: Settings, code: int
) -> int:
    """This process has run the tests itself. Reruns get new processes all the same."""
    signals = Signals()
    with signals.handled(), contextlib.closing(Launcher(box, invocation, settings, signals, None)) as launcher:
        launcher.started = 1
        code = _concluded(conclusion, code, None, launcher, signals)
    return _ended_as_asked(signals, code)


def _concluded(conclusion: Conclusion, code: int, stop: Stop | None, launcher: Launcher, signals: Signals) -> int:
    try:
        return conclusion.finish(code, stop, launcher, signals)
    except KeyboardInterrupt:
        return INTERRUPTED.code


def _ended_as_asked(signals: Signals, code: int) -> int:
    """Whoever sent SIGTERM expects to see it in the exit status, now that the reports are written."""
    if signals.ending_by == signal.SIGTERM:
        flush_streams()
        signal.raise_signal(signal.SIGTERM)
    return code


@contextlib.contextmanager
def _holding_vscode_pipe() -> Iterator[None]:
    """VS Code stops reading results once their pipe has no writer, as it would after a crash."""
    with contextlib.ExitStack() as cleanup:
        if "vscode_pytest" in sys.modules:
            with contextlib.suppress(OSError):
                pipe = os.open(os.environ.get("TEST_RUN_PIPE", ""), os.O_WRONLY | os.O_NONBLOCK)
                cleanup.callback(os.close, pipe)
        yield
