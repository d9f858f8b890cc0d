"""An append-only file of events, which stays readable when its writer is killed in the middle of one."""

import errno
import io
import pickle
from collections.abc import Iterator
from typing import Any

from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.system.disk import write_all
from pytest_mps.system.posix import real_os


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
    """One reader's or writer's view of a journal. Only one process at a time writes."""

    def __init__(self, run_dir: RunDir, name: str = "journal") -> None:
        self._descriptor = run_dir.open(name)
        self._inode = real_os.fstat(self._descriptor).st_ino
        self._position = 0

    def write(self, event: object) -> None:
        """Append an event. Raises OSError if there is no room, or if a test has closed or replaced the descriptor."""
        body = io.BytesIO()
        _Pickler(body).dump(event)
        end = self._size()
        try:
            write_all(self._descriptor, body.getvalue())
        except OSError:
            real_os.ftruncate(self._descriptor, end)
            raise

    def read(self) -> Iterator[Any]:
        """Yield the complete events that are new."""
        start = self._position
        with io.FileIO(self._descriptor, closefd=False) as file:
            file.seek(start)
            data = io.BytesIO(file.readall())
        while True:
            try:
                event = pickle.load(data)
            except (EOFError, pickle.UnpicklingError):  # There is no more, or only the start of one.
                return
            self._position = start + data.tell()
            yield event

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
