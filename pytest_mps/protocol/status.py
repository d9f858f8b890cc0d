"""What a process is doing and how long that may take, in memory that it shares with its guard.

Writing costs no system call and no room on the disk, and the last words outlive the writer.
"""

import ctypes
import mmap
import os
import time
from enum import IntEnum
from typing import NamedTuple

from pytest_mps.model.outcomes import Phase
from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.system.disk import write_all, writing_temporary_files


class Stage(IntEnum):
    """The life of a pytest process, in order. Some stages come with a name."""

    # Python and pytest load.
    BOOT = 0
    # A hook or plugin is at work before the tests.
    STARTUP = 1
    # The named conftest or test file is imported.
    CONFTEST = 2
    FILE = 3
    # The named device is tried.
    DEVICE = 4
    # From here to FINISH, a name is that of a fixture whose scope is wider than a test and that is being torn down.
    BETWEEN_TESTS = 5
    SETUP = 6
    CALL = 7
    TEARDOWN = 8
    # The process is replaced: it runs its exit handlers and exits.
    RECYCLING = 9
    # The tests are over, and pytest writes its reports.
    FINISH = 10
    # pytest has written them.
    EXIT = 11


PHASES = {Stage.SETUP: Phase.SETUP, Stage.CALL: Phase.CALL, Stage.TEARDOWN: Phase.TEARDOWN}
_NAME_BYTES = 4096


class Shared(ctypes.Structure):
    """The fields of the shared memory."""

    _fields_ = (
        # Changes whenever the time limit starts anew, and that limit; 0 for none.
        ("clock", ctypes.c_int64),
        ("seconds", ctypes.c_double),
        # Set by the guard: the `clock` whose limit has passed, or -1.
        ("expired", ctypes.c_int64),
        ("tests_started", ctypes.c_int64),
        # Bytes of uncaptured standard error that were passed on, and that came before the current test.
        ("stderr_shown", ctypes.c_int64),
        ("stderr_before_test", ctypes.c_int64),
        # What pytest has returned, or -1. A crash at the exit of the interpreter would hide it.
        ("exit_code", ctypes.c_int64),
        ("stage", ctypes.c_int64),
        ("name", ctypes.c_char * _NAME_BYTES),
    )


class Reading(NamedTuple):
    """A process's status at one moment."""

    # Changes whenever the time limit starts anew.
    clock: int
    # The limit; 0 for none.
    seconds: float
    stage: Stage
    name: str


class Status:
    """Either side's view of the shared memory."""

    def __init__(self, run_dir: RunDir | None) -> None:
        """Without `run_dir` nobody else can read it, as in a run with no guard."""
        size = ctypes.sizeof(Shared)
        if run_dir and not run_dir.size("status"):
            with writing_temporary_files():
                write_all(run_dir.open("status"), bytes(Shared(expired=-1)))  # A hole would be a SIGBUS on a full disk.
        self.shared = Shared.from_buffer(mmap.mmap(run_dir.open("status"), size)) if run_dir else Shared(expired=-1)
        # The last stage that this very process has entered.
        self.stage = Stage.BOOT

    def reset(self, seconds: float) -> None:
        """Prepare for a new process, which gets `seconds` to enter its first stage."""
        ctypes.pointer(self.shared)[0] = Shared(seconds=seconds, expired=-1, exit_code=-1)

    def enter(self, stage: Stage, seconds: float | None = None, name: str = "") -> None:
        """Tell the guard of a new stage. With `seconds` the time limit starts anew; without, it runs on."""
        self.wait_if_expired()
        self.shared.name = os.fsencode(name)[:_NAME_BYTES]
        self.shared.stage = self.stage = stage
        if seconds is not None:
            self.shared.clock += 1
            self.shared.seconds = seconds

    def wait_if_expired(self) -> None:
        """Wait to be killed if the time limit has passed. The guard's signal for a stack dump may end a hang."""
        while self.shared.expired == self.shared.clock:
            time.sleep(0.01)

    def expire(self, clock: int) -> bool:
        """Keep the process from going on. Return False if it has meanwhile started another time limit."""
        self.shared.expired = clock
        return bool(self.shared.clock == clock)

    def read(self) -> Reading:
        shared = self.shared
        return Reading(shared.clock, shared.seconds, Stage(shared.stage), os.fsdecode(shared.name))
