"""A folder of files that a process writes and its parent can still read after it crashes."""

import faulthandler
import os
import pickle
import shutil
import signal
import tempfile
from pathlib import Path
from typing import Any

from pytest_mps.model.crash import Crash
from pytest_mps.system.disk import writing_temporary_files
from pytest_mps.system.posix import move_high, real_os
from pytest_mps.system.stack_dumps import own_frames

# Asks for a stack dump. faulthandler needs no GIL for it, and suites leave this signal alone.
STACK_SIGNAL: int = getattr(signal, "SIGVTALRM", 0)
_OPEN_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
# The names under which values are saved. The docstring of this package says who writes and reads each.
INVOCATION, LAUNCH, RUN_STARTED, RUN_FINISHED = "invocation", "launch", "run-started", "run-finished"
COLLECTION, TORCH_IMPORT, WORKER_SETUP = "collection", "torch-import", "worker-setup"
_TAIL_BYTES = 64 * 1024
# Behind pytest's capture, outside it, and in place of the terminal while a process must not be heard.
_OUTPUTS = ("stack", "capture.out", "capture.err", "capture.log", "console.out", "console.err", "mute.out", "mute.err")


class RunDir:
    """The folder, as one process sees it."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        # The temporary folder that holds it.
        self.disk = str(self.folder.parent)
        self._descriptors: dict[str, int] = {}

    @classmethod
    def create(cls) -> "RunDir":
        with writing_temporary_files():
            return cls(tempfile.mkdtemp(prefix="pytest-mps-"))

    def open(self, name: str) -> int:
        if name not in self._descriptors:
            # pytest seeks in its capture files. The others have several writers.
            append = 0 if name in ("capture.out", "capture.err") else os.O_APPEND
            with writing_temporary_files():
                descriptor = os.open(self.folder / name, _OPEN_FLAGS | append, 0o600)
            self._descriptors[name] = move_high(descriptor)
        return self._descriptors[name]

    def open_outputs(self) -> None:
        """Open the files that a crash writes to, before a test can put a fake file system in the way."""
        for name in _OUTPUTS:
            self.open(name)

    def save(self, name: str, value: object) -> None:
        draft = self.folder / f"{name}.draft"
        with writing_temporary_files():
            draft.write_bytes(pickle.dumps(value))
            draft.replace(self.folder / name)

    def load(self, name: str) -> Any:
        """Return what `save` stored under `name`, or None."""
        try:
            return pickle.loads((self.folder / name).read_bytes())
        except FileNotFoundError:
            return None

    def clear(self, *names: str) -> None:
        """Empty the named files, or all that a process leaves as it crashes."""
        for name in names or _OUTPUTS:
            real_os.ftruncate(self.open(name), 0)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def remove(self) -> None:
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def record_stacks(self) -> None:
        """Call again after anything else enables faulthandler, as pytest does."""
        faulthandler.enable(self.open("stack"), all_threads=True)
        faulthandler.register(STACK_SIGNAL, self.open("stack"), all_threads=True)
        # Apple's libraries trap on arm64, and faulthandler leaves that signal out of its fatal ones.
        faulthandler.register(signal.SIGTRAP, self.open("stack"), all_threads=True, chain=True)

    def size(self, name: str) -> int:
        return real_os.fstat(self.open(name)).st_size

    def tail(self, name: str, since: int = 0) -> str:
        """Return the last 64 KiB of a file, from `since` at the earliest."""
        start = max(since, self.size(name) - _TAIL_BYTES)
        return real_os.pread(self.open(name), _TAIL_BYTES, start).decode(errors="replace")

    def crash(self, status: int, limit: float | None = None, console_since: int = 0) -> Crash:
        """Describe the end of a process from its wait status and the output that it left here."""
        stderr = self.tail("mute.err") + self.tail("console.err", console_since) + self.tail("capture.err")
        dump = self.tail("stack")
        crash = Crash.of(status, limit, dump, own_frames(dump), self.tail("capture.out"), stderr)
        return crash._replace(log=self.tail("capture.log").strip())
