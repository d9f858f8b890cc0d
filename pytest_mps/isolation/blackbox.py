"""A folder of files that a process writes and its parent can still read after it dies."""

import faulthandler
import fcntl
import os
import shutil
import signal
import tempfile
from pathlib import Path

from pytest_mps.isolation.death import Death
from pytest_mps.isolation.disk import writing_temporary_files

# Asks for a stack dump. faulthandler needs no GIL for it, and suites leave this signal alone.
STACK_SIGNAL = signal.SIGVTALRM
_TAIL_BYTES = 64 * 1024
_FILES = ("stack", "stage", "capture.out", "capture.err", "console.out", "console.err")


def move_high(descriptor: int) -> int:
    """Renumber a descriptor, out of the way of tests that close or reuse low ones."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 100)
    os.close(descriptor)
    return moved


class Blackbox:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._descriptors: dict[str, int] = {}

    @classmethod
    def create(cls, inside: Path | None = None) -> "Blackbox":
        with writing_temporary_files():
            box = cls(tempfile.mkdtemp(prefix="pytest-mps-", dir=inside))
        for name in _FILES:
            box.write(name, "\0" if name == "stage" else "")  # Later stages then need no room on the disk.
        return box

    def write(self, name: str, text: str) -> Path:
        """For a box that no process uses yet."""
        try:
            with writing_temporary_files():
                (self.folder / name).write_text(text, encoding="ascii")
        except BaseException:
            self.remove()
            raise
        return self.folder / name

    def open(self, name: str) -> int:
        if name not in self._descriptors:
            append = os.O_APPEND if name.startswith("console") else 0
            self._descriptors[name] = move_high(os.open(self.folder / name, os.O_RDWR | append))
        return self._descriptors[name]

    def remove(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        shutil.rmtree(self.folder, ignore_errors=True)

    def record_stacks(self) -> None:
        """Call again after anything else enables faulthandler, as pytest does."""
        faulthandler.enable(self.open("stack"), all_threads=True)
        faulthandler.register(STACK_SIGNAL, self.open("stack"), all_threads=True)

    def set_stage(self, stage: str) -> None:
        os.pwrite(self.open("stage"), os.fsencode(stage) + b"\0", 0)

    def stage(self) -> str:
        return os.fsdecode(os.pread(self.open("stage"), _TAIL_BYTES, 0).partition(b"\0")[0])

    def size(self, name: str) -> int:
        if name.startswith("console"):
            return os.lseek(self.open(name), 0, os.SEEK_END)  # Quicker, and harmless where every write appends.
        return os.fstat(self.open(name)).st_size

    def tail(self, name: str, since: int = 0) -> str:
        start = max(since, self.size(name) - _TAIL_BYTES)
        return os.pread(self.open(name), _TAIL_BYTES, start).decode(errors="replace")

    def death(self, status: int, limit: float | None = None, console_since: int = 0) -> Death:
        stderr = self.tail("console.err", console_since) + self.tail("capture.err")
        return Death.of(status, limit, self.tail("stack"), self.tail("capture.out"), stderr)
