"""Framed messages over a pair of pipes."""

import io
import os
import pickle
import select
import struct
from collections import deque

# Bound now, because tests replace attributes of `os`.
from os import fstat, getpid, read, write
from typing import Any

from pytest_mps.isolation import messages
from pytest_mps.isolation.blackbox import move_high
from pytest_mps.isolation.process import close_private, private_descriptors

_HEADER = struct.Struct("!4sI")
_MAGIC = b"\xf0mps"
# A message travels as its class's name and its fields, which pickle handles without calling into Python.
_CLASSES: dict[str, Any] = vars(messages)


class LinkLost(Exception):
    """The other side is gone, or a test closed or replaced the pipe."""


class _Pickler(pickle.Pickler):
    """Sends a test's own objects as text: loading one could run its code, or touch the device, in the parent."""

    def reducer_override(self, obj: Any) -> Any:
        if obj is str or getattr(obj if isinstance(obj, type) else type(obj), "__module__", "") == messages.__name__:
            return NotImplemented
        for plain in (dict, list, tuple):
            if obj is plain:
                return NotImplemented
            if isinstance(obj, plain):
                return plain, (plain(obj),)
        try:
            return str, (str.__str__(str(obj)),)
        except Exception:
            return str, (object.__repr__(obj),)


def make_pipe() -> tuple[int, int]:
    read_end, write_end = os.pipe()
    return move_high(read_end), move_high(write_end)


class Link:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        private_descriptors.update((incoming, outgoing))
        os.set_blocking(outgoing, False)
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(incoming, select.POLLIN)
        self._writable.register(outgoing, select.POLLOUT)
        self._identity = self._identify()
        self._received = bytearray()
        self._inbox: deque[object] = deque()
        self._outbox: list[tuple[object, ...]] = []

    def _identify(self) -> tuple[int, int]:
        return getpid(), fstat(self._outgoing).st_ino

    def queue(self, message: tuple[object, ...]) -> None:
        """Travels with the next `send`."""
        self._outbox.append((type(message).__name__, *message))

    def send(self, message: tuple[object, ...], patience: float | None = None) -> None:
        self.queue(message)
        batch, self._outbox = self._outbox, []
        buffer = io.BytesIO()
        _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(batch)
        unsent = memoryview(_HEADER.pack(_MAGIC, buffer.tell()) + buffer.getvalue())
        try:
            if self._identify() != self._identity:
                raise LinkLost
            while unsent:
                try:
                    unsent = unsent[write(self._outgoing, unsent) :]
                except BlockingIOError:
                    if not self._writable.poll(None if patience is None else patience * 1000):
                        raise LinkLost from None
        except OSError:
            raise LinkLost from None

    def receive(self, seconds: float | None = None) -> object | None:
        """The next message, or None if the other side has been silent for `seconds`."""
        while not self._inbox:
            if not self._readable.poll(None if seconds is None else seconds * 1000):
                return None
            try:
                chunk = read(self._incoming, 2**16)
            except OSError:
                raise LinkLost from None
            if not chunk:
                raise LinkLost
            self._received += chunk
            self._unpack()
        message = self._inbox.popleft()
        if message is LinkLost:
            raise LinkLost
        return message

    def _unpack(self) -> None:
        received = self._received
        while len(received) >= _HEADER.size:
            magic, size = _HEADER.unpack_from(received)
            if magic != _MAGIC:
                # A test wrote to a descriptor that is not its own. The next message is whole all the same.
                start = received.find(_MAGIC)
                del received[: start if start > 0 else 1 - len(_MAGIC)]
                continue
            if len(received) < (end := _HEADER.size + size):
                return
            try:
                batch = pickle.loads(received[_HEADER.size : end])
                self._inbox.extend(_CLASSES[name](*fields) for name, *fields in batch)
            except Exception:
                self._inbox.append(LinkLost)
            del received[:end]

    def close(self) -> None:
        close_private(self._incoming)
        close_private(self._outgoing)
