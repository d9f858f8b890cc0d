"""An append-only file of events, which stays readable when its writer is killed in the middle of one."""

import errno
import io
import pickle
import struct
from collections.abc import Iterator
from typing import Any

from pytest_mps.process.blackbox import Blackbox
from pytest_mps.process.disk import write_all
from pytest_mps.process.system import real_os

# Each event is its size, and then its pickle.
_SIZE = struct.Struct("Q")


class _Pickler(pickle.Pickler):
    """Writes a test's own objects as text: loading one could run its code, or touch the device."""

    def reducer_override(self, obj: Any) -> Any:
        is_class = isinstance(obj, type)
        ours = (obj if is_class else type(obj)).__module__.startswith("pytest_mps.")
        if ours or (is_class and obj in (str, dict, list, tuple)):
            return NotImplemented
        for plain in (dict, list, tuple):
            if isinstance(obj, plain):
                return plain, (plain(obj),)
        try:
            return str, (str.__str__(str(obj)),)
        except Exception:
            return str, (object.__repr__(obj),)


class Journal:
    """One process at a time writes. Each reader keeps its own position."""

    def __init__(self, box: Blackbox, name: str = "journal") -> None:
        self._descriptor = box.open(name)
        self._inode = real_os.fstat(self._descriptor).st_ino
        self._position = 0

    def write(self, event: object) -> None:
        """Append an event. Raises OSError if there is no room, or if a test has closed or replaced the descriptor."""
        body = io.BytesIO()
        _Pickler(body).dump(event)
        end = self._size()
        try:
            write_all(self._descriptor, _SIZE.pack(body.tell()) + body.getvalue())
        except OSError:
            real_os.ftruncate(self._descriptor, end)
            raise

    def read(self) -> Iterator[Any]:
        """Yield the complete events that are new."""
        real_os.lseek(self._descriptor, self._position, io.SEEK_SET)
        with io.FileIO(self._descriptor, closefd=False) as file:
            data = io.BytesIO(file.readall())
        while len(header := data.read(_SIZE.size)) == _SIZE.size:
            (size,) = _SIZE.unpack(header)
            if len(body := data.read(size)) < size:
                return
            self._position += _SIZE.size + size
            yield pickle.loads(body)

    def drop_unread(self) -> None:
        """Cut the file off after the last event read. That removes the half of an event that a killed writer left."""
        real_os.ftruncate(self._descriptor, self._position)

    def skip_to_end(self) -> None:
        self._position = self._size()

    def _size(self) -> int:
        stat = real_os.fstat(self._descriptor)
        if stat.st_ino != self._inode:
            raise OSError(errno.EBADF, "the journal's descriptor was replaced")
        return stat.st_size
