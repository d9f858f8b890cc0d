"""In an xdist worker: the end of the channel that its guard passes on to the controller."""

import os
import posix
import threading
from collections.abc import Callable
from importlib.util import find_spec
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import execnet
from execnet.gateway_base import get_execmodel

from pytest_mps.integrations.xdist import LISTENING, WORKER_MODULE
from pytest_mps.process.children import private_descriptors


class Channel:
    """As much of an execnet channel as xdist's worker uses."""

    def __init__(self, setup: object, descriptor: int) -> None:
        self.gateway = SimpleNamespace(execmodel=get_execmodel("thread"))
        self._setup = setup
        self._lock = threading.Lock()
        self.connect(descriptor)

    def connect(self, descriptor: int) -> None:
        """Use a new socket, as each forked successor does."""
        private_descriptors.add(descriptor)
        self._connection = _Unowned(descriptor)
        self._pid = posix.getpid()

    def receive(self) -> object:
        return self._setup

    def send(self, event: object) -> None:
        data = execnet.dumps(event)
        if posix.getpid() == self._pid:
            with self._lock:
                self._connection.send_bytes(data)

    def setcallback(self, callback: Callable[[Any], object], endmarker: object) -> None:
        def listen() -> None:
            while True:
                try:
                    command = execnet.loads(self._connection.recv_bytes())
                except (EOFError, OSError):
                    return  # The guard has gone, or a test has closed the socket. Either ends this process.
                callback(endmarker if command is None else command)

        threading.Thread(target=listen, name="pytest-mps channel", daemon=True).start()
        self.send((LISTENING, {}))


class _Unowned(Connection):
    def __del__(self) -> None:
        """Leave the descriptor open. A fork closes it, and its number may then be another file's."""


def run_worker(channel: Channel) -> None:
    """Run xdist's own worker over `channel`. Importing xdist first would make pytest warn."""
    path = os.path.join(os.path.dirname(vars(find_spec("xdist"))["origin"]), "remote.py")
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, {"__name__": WORKER_MODULE, "channel": channel})
