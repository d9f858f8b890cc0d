"""What the guard tells a process as it starts it."""

import socket
import struct
from collections.abc import Mapping
from typing import NamedTuple

from pytest_mps.model.death import Death
from pytest_mps.model.findings import Stop

# Where a spawned process finds its socket to the guard, and in an xdist worker the one for xdist's messages.
CONTROL_DESCRIPTOR, CHANNEL_DESCRIPTOR = 200, 201
# Our key in xdist's `workerinput`, `workeroutput` and reports. Its values are pickled, as xdist sends only plain types.
XDIST_KEY = "mps"
# The one message that we add to xdist's: a worker is ready for its tests.
LISTENING = "mps-listening"
_NOTE = struct.Struct("ci")
# From a fork server: that it waits, that it has forked (each with a process id), and a child's wait status.
READY, FORKED, ENDED = b"r", b"f", b"e"


class TestKey(NamedTuple):
    """Finds a test in another process, even if its id is another there."""

    nodeid: str
    # The id without parameters, the position among that function's tests, and how many those are.
    function: str
    ordinal: int
    siblings: int
    # A checksum of the parameter values that the id may not show; 0 if there are none.
    values: int


class Rerun(NamedTuple):
    """Tests to run again after the run, unreported."""

    keys: tuple[TestKey, ...]
    # Positions in `keys`.
    turns: tuple[int, ...]
    # Collect nothing but this file.
    only_file: str | None = None
    # End the process after a test that leaves global state changed.
    until_leak: bool = False
    # The tracer's folder, and the operator whose inputs it saves.
    trace: tuple[str, str] | None = None


class Order(NamedTuple):
    """One process's part in the run."""

    # How many processes came before it.
    number: int = 0
    # Files whose import killed an earlier one.
    dead_files: Mapping[str, Death] = {}
    # The process group to join after leaving a fork server behind; 0 if there is to be none.
    group: int = 0
    # If given, it runs no test and only reports those that have run.
    stop: Stop | None = None
    rerun: Rerun | None = None

    @property
    def journal(self) -> str:
        return "rerun-journal" if self.rerun else "journal"


def send_note(control: socket.socket, kind: bytes, number: int) -> None:
    control.sendall(_NOTE.pack(kind, number))


def receive_note(control: socket.socket) -> tuple[bytes, int] | None:
    """None if the other side has closed the socket."""
    try:
        data = control.recv(_NOTE.size, socket.MSG_WAITALL)
    except ConnectionError:
        return None
    return _NOTE.unpack(data) if len(data) == _NOTE.size else None
