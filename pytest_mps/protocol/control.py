"""The socket between the guard and a process that it has spawned, or the fork server that this one leaves behind."""

import socket
import struct

# Where a spawned process finds its socket to the guard, and in an xdist worker the one for xdist's messages.
CONTROL_DESCRIPTOR, CHANNEL_DESCRIPTOR = 200, 201
# From the guard, to a process that waits or to a fork server.
START = b"s"
_NOTE = struct.Struct("ci")
# From a fork server: that it waits, that it has forked (each with a process id), and a child's wait status.
READY, FORKED, ENDED = b"r", b"f", b"e"


def send_note(control: socket.socket, kind: bytes, number: int) -> None:
    control.sendall(_NOTE.pack(kind, number))


def receive_note(control: socket.socket) -> tuple[bytes, int] | None:
    """Return a note's kind and number, or None if the other side has closed the socket."""
    try:
        data = control.recv(_NOTE.size, socket.MSG_WAITALL)
    except ConnectionError:
        return None
    return _NOTE.unpack(data) if len(data) == _NOTE.size else None
