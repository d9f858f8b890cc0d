"""A process's ties to its guard."""

import contextlib
import os
import socket
from typing import NoReturn, Protocol

from pytest_mps.process.children import BROKEN
from pytest_mps.protocol.invocation import Invocation
from pytest_mps.protocol.launch import Launch
from pytest_mps.protocol.run_dir import LAUNCH, RunDir
from pytest_mps.protocol.status import Status
from pytest_mps.system.posix import real_os


class Channel(Protocol):
    """A second socket to the guard, for messages that it passes on to xdist's controller."""

    def connect(self, descriptor: int) -> None: ...


class GuardLink:
    """The run's folder, the shared status and this process's launch. An unguarded run has one too, for its journal."""

    def __init__(self, run_dir: RunDir, invocation: Invocation, control: socket.socket | None = None) -> None:
        self.run_dir = run_dir
        self.invocation = invocation
        self.control = control
        self.guarded = control is not None
        self.status = Status(run_dir if self.guarded else None)
        run_dir.open_outputs()
        self.channel: Channel | None = None
        self.launch = Launch()
        self.pid = os.getpid()
        # Whether a fork server still needs what the suite's start-up hooks did.
        self.shares_start_up = False

    def read_launch(self) -> None:
        self.launch, self.pid = self.run_dir.load(LAUNCH), os.getpid()

    def give_up(self, reason: str) -> NoReturn:
        """End this process at once. The guard takes that for a crash, with `reason` as its last words."""
        with contextlib.suppress(OSError), open(self.run_dir.folder / "console.err", "ab") as file:
            file.write(f"{reason}\n".encode(errors="replace"))
        real_os._exit(BROKEN)
