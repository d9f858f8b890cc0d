"""In an xdist worker's guard: passes xdist's messages on, so that the controller sees one worker that never crashes.

xdist's own restart would not do. It cannot restart a socket worker, it counts restarts against a limit, and under
`loadfile` and `loadgroup` it runs the crashed test again.
"""

import contextlib
import pickle
import socket
import time
from collections import deque
from typing import Any

from pytest_mps.guard.launcher import Launcher
from pytest_mps.guard.ledger import JournalLedger
from pytest_mps.guard.main import run_folder
from pytest_mps.guard.restart import Restarter
from pytest_mps.integrations.xdist import LISTENING
from pytest_mps.model.run_info import RunInfo, Stop
from pytest_mps.process.signals import Signals
from pytest_mps.protocol.invocation import Invocation
from pytest_mps.protocol.launch import XDIST_KEY, read_worker_input
from pytest_mps.protocol.run_dir import WORKER_SETUP
from pytest_mps.protocol.settings import Settings


class WorkerLink:
    """Keeps track of the tests that the controller has sent, so that a successor can be given the rest."""

    def __init__(self, channel: Any) -> None:
        self._controller = channel
        self._worker: Any = None
        self._listening = False
        # Filled by execnet's thread. None says that the controller has gone.
        self._commands: deque[Any] = deque()
        self._sent_once: set[str] = set()
        self._collected = 0
        self._pending: list[int] = []
        self._first_has_result = self._shut_down = False
        self._steal: Any = None
        self._collection: dict[str, Any] | None = None
        self._output: dict[str, Any] | None = None
        channel.setcallback(self._commands.append, endmarker=None)

    def connect(self, end: socket.socket) -> None:
        from multiprocessing.connection import Connection

        self._worker, self._listening = Connection(end.detach()), False

    def pass_messages(self, seconds: float) -> None:
        if not self._receive(seconds):
            time.sleep(seconds / 10)
        while self._listening and self._commands:
            self._command(self._commands.popleft())

    def _receive(self, seconds: float) -> bool:
        """Pass on one message from the worker. Return whether its end is still open."""
        import execnet

        try:
            if self._worker.poll(seconds):
                self._event(*execnet.loads(self._worker.recv_bytes()))
        except (EOFError, OSError):
            return False
        return True

    def disconnect(self) -> None:
        while self._worker.poll() and self._receive(0):
            pass
        self._worker.close()
        self._listening = False
        if self._first_has_result:
            self._event("runtest_protocol_complete", {"item_index": self._pending[0], "duration": 0.0})
        if self._steal is not None:
            self._event("unscheduled", {"indices": []})

    def _command(self, command: Any) -> None:
        name = command[0] if command else "shutdown"
        arguments: dict[str, Any] = command[1] if command else {}
        if name == "runtests":
            self._pending += arguments["indices"]
        elif name == "runtests_all":
            self._pending += range(self._collected)
        elif name == "shutdown":
            self._shut_down = True
        elif name == "steal":
            # The first may have crashed in an earlier process, which only this worker's journal knows.
            if self._pending and self._pending[0] in arguments["indices"]:
                self._to_controller("unscheduled", {"indices": []})
                return
            self._steal = command
        self._to_worker(command)

    def _event(self, name: str, arguments: dict[str, Any]) -> None:
        if name == LISTENING:
            self._listening = True
            self._announce_collection()
            self._to_worker(("runtests", {"indices": self._pending}))
            if self._shut_down:
                self._to_worker(("shutdown", {}))
        elif name == "workerfinished":
            self._output = arguments["workeroutput"]  # Kept until the process has ended, which can fail or crash too.
        elif not self._is_repeat(name):
            self._note(name, arguments)
            if name == "collectionfinish":
                self._collection = arguments
            else:
                self._to_controller(name, arguments)

    def _announce_collection(self) -> None:
        """Tell the controller that this worker has collected. It deals no test until all workers have."""
        collection, self._collection = self._collection, None
        if collection is not None:
            self._to_controller("collectionfinish", collection)

    def _is_repeat(self, name: str) -> bool:
        """Return whether an earlier process has sent this. A spawned successor starts and collects again."""
        about_collection = not self._listening and name in ("collectreport", "warning_recorded")
        return name in self._sent_once or (about_collection and "collectionfinish" in self._sent_once)

    def _note(self, name: str, arguments: dict[str, Any]) -> None:
        if name in ("workerready", "collectionstart", "collectionfinish"):
            self._sent_once.add(name)
            self._collected = len(arguments.get("ids", ()))
        elif name == "testreport":
            self._first_has_result = XDIST_KEY in arguments["data"]
        elif name == "runtest_protocol_complete":
            self._pending.remove(arguments["item_index"])
            self._first_has_result = False
        elif name == "unscheduled":
            stolen, self._steal = set(arguments["indices"]), None
            self._pending = [index for index in self._pending if index not in stolen]
        elif name == "internal_error":
            self._sent_once.add("workerfinished")

    def _to_worker(self, command: Any) -> None:
        import execnet

        with contextlib.suppress(OSError):  # It has crashed, and its successor is given what is pending.
            self._worker.send_bytes(execnet.dumps(command))

    def _to_controller(self, name: str, arguments: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):  # It has gone, and its guard ends us.
            self._controller.send((name, arguments))

    def finish(self, stop: Stop | None, events: list[object], exit_code: int) -> None:
        """End the worker. `events` are its crashes and faults, for the controller's journal."""
        self._announce_collection()
        output = self._output or {"exitstatus": exit_code, "shouldfail": False, "shouldstop": "pytest-mps stopped"}
        info = pickle.loads(output[XDIST_KEY]) if XDIST_KEY in output else RunInfo()
        data = pickle.dumps((info.merged(RunInfo(stop=stop)), events))
        self._to_controller("workerfinished", {"workeroutput": {**output, XDIST_KEY: data}})


def guard_worker(invocation: Invocation, settings: Settings, worker: dict[str, Any]) -> int:
    """Guard an xdist worker, and return its exit code.

    `worker` holds the variables of the xdist worker that this process was to be.
    """
    if shared_input := read_worker_input(worker["workerinput"]):
        invocation = invocation._replace(hash_seed=shared_input.hash_seed)
    signals, link = Signals(), WorkerLink(worker["channel"])
    with run_folder() as run_dir, signals.handled():
        run_dir.save(WORKER_SETUP, (worker["workerinput"], invocation.args, worker["option_dict"], invocation.path))
        ledger = JournalLedger(run_dir)
        with contextlib.closing(Launcher(run_dir, invocation, settings, signals, link)) as launcher:
            code, stop = Restarter(run_dir, ledger, launcher, signals, say=lambda line: None).run(lambda: None)
    link.finish(stop, [*ledger.crashes, *ledger.faults.values()], code)
    return code
