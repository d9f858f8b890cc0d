"""What a process is doing and how long that may take, in memory that it shares with its guard.

Writing costs no system call and no room on the disk, and the last words outlive the writer.
"""

import mmap
import os
import struct
import time
from enum import IntEnum
from typing import NamedTuple

from pytest_mps.process.blackbox import Blackbox
from pytest_mps.process.disk import write_all, writing_temporary_files

_SIZE = 8192
_CLOCK, _STAGE = struct.Struct("Qd"), struct.Struct("II")
_CLOCK_AT, _STAGE_AT, _NUMBERS_AT, _NAME_AT = 0, 16, 24, 64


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
    # The process makes way for another: it runs its exit handlers, and then it has done so.
    LEAVING = 9
    LEFT = 10
    # The tests are over, and pytest writes its reports.
    FINISH = 11
    # pytest has written them.
    EXIT = 12


class Counter(IntEnum):
    """The numbers that the two processes share besides."""

    # Tests that this process has begun to run.
    TESTS = 0
    # Bytes of uncaptured standard error that were passed on, and that came before the current test.
    STDERR_SHOWN = 1
    STDERR_BEFORE_TEST = 2
    # What pytest has returned, plus one. A crash at the exit of the interpreter would hide it.
    EXIT_CODE = 3
    # Set by the guard: the `clock` whose time limit has passed, plus one.
    EXPIRED = 4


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

    def __init__(self, box: Blackbox | None) -> None:
        """Without `box` nobody else can read it, as in a run with no guard."""
        if box and not box.size("status"):
            with writing_temporary_files():
                write_all(box.open("status"), bytes(_SIZE))  # A hole would be a SIGBUS on a full disk.
        self._memory = mmap.mmap(box.open("status") if box else -1, _SIZE)
        self._counters = memoryview(self._memory)[_NUMBERS_AT:_NAME_AT].cast("Q")
        self._clock = 0
        self.stage = Stage.BOOT

    def reset(self, seconds: float) -> None:
        """For the guard, before it starts a process."""
        self._memory[:_NAME_AT] = bytes(_NAME_AT)
        _CLOCK.pack_into(self._memory, _CLOCK_AT, 0, seconds)

    def enter(self, stage: Stage, seconds: float | None = None, name: str = "") -> None:
        """With `seconds` the time limit starts anew; without, it runs on."""
        self.wait_if_expired()
        encoded = os.fsencode(name)[: _SIZE - _NAME_AT] if name else b""
        if encoded:
            self._memory[_NAME_AT : _NAME_AT + len(encoded)] = encoded
        self.stage = stage
        _STAGE.pack_into(self._memory, _STAGE_AT, stage, len(encoded))
        if seconds is not None:
            self._clock += 1
            _CLOCK.pack_into(self._memory, _CLOCK_AT, self._clock, seconds)

    def wait_if_expired(self) -> None:
        """Wait to be killed if the time limit has passed. The guard's signal for a stack dump may end a hang."""
        while self._counters[Counter.EXPIRED] == self._clock + 1:
            time.sleep(0.01)

    def expire(self, clock: int) -> bool:
        """For the guard: keep the process from going on. Returns False if it has started another time limit."""
        self[Counter.EXPIRED] = clock + 1
        return self.read().clock == clock

    def read(self) -> Reading:
        stage, length = _STAGE.unpack_from(self._memory, _STAGE_AT)
        clock, seconds = _CLOCK.unpack_from(self._memory, _CLOCK_AT)
        return Reading(clock, seconds, Stage(stage), os.fsdecode(self._memory[_NAME_AT : _NAME_AT + length]))

    def __getitem__(self, counter: Counter) -> int:
        return self._counters[counter]

    def __setitem__(self, counter: Counter, number: int) -> None:
        self._counters[counter] = number
