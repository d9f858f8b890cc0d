"""Keeps children coming, so that every job gets exactly one attempt."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import TypeVar

import pytest

from pytest_mps import compat
from pytest_mps.isolation import disk
from pytest_mps.isolation import messages as m
from pytest_mps.isolation.attempt import Attempt, DeviceLost, Fault, RunStopped
from pytest_mps.isolation.handle import Handle, NotRun
from pytest_mps.isolation.memory import MemoryLimit
from pytest_mps.isolation.starters import Starter

# Fresh children in a row that may fail to reach a test before the run gives up.
_FALSE_STARTS = 3
_Result = TypeVar("_Result")


class Supervisor:
    def __init__(self, config: pytest.Config, starter: Starter, teardown_seconds: float, max_memory: int) -> None:
        self.memory = MemoryLimit(max_memory)
        self._config = config
        self._starter = starter
        self._teardown_seconds = teardown_seconds
        self._shared: Handle | None = None
        self._live: list[Handle] = []
        self._others_ran = False
        self._log_file = _share_log_file(config)
        # The tests that the latest shared child ran, in order.
        self.history: list[m.Job] = []
        self.children = 0
        self.faults: list[Fault] = []
        self.notices: list[str] = []

    def run_shared(self, jobs: Callable[[], list[m.Job]], failures_left: int) -> Attempt:
        """Runs the first of `jobs`. The others are sure to follow, so the child may start them meanwhile."""

        def attempt() -> Attempt:
            if self._shared is None:
                self._shared = self._fresh()
                self.history = self._shared.history
                self.memory.start_afresh()
            child = self._shared
            try:
                if not child.busy:
                    child.order(jobs(), failures_left, self._others_ran, self.memory.bytes)
                    self._others_ran = False
                result = child.next_attempt()
            except NotRun as error:
                if child.history and not (error.unhealthy or error.fixture_fault):
                    self.notices.append(f"A child ended after {child.history[-1].nodeid}: {error}")
                self.retire_shared()
                raise
            if not child.usable or (result.memory and self.memory.wants_new_child(result)):
                self.retire_shared()
            return result

        return self._persist(attempt)

    def run_alone(self, jobs: Sequence[m.Job], failures_left: int = 0, quiet: bool = False) -> Attempt | None:
        """Run `jobs` in a throwaway child. Gives the last one's attempt, or None if the child did not get there."""
        self._others_ran = True
        followers = [job.key for job in jobs[1:]]
        chained = [job._replace(next_key=key) for job, key in zip(jobs, [*followers, None], strict=True)]

        def attempt() -> Attempt | None:
            child = self._fresh(quiet)
            result = None
            try:
                for job in chained:
                    result = None
                    if child.usable:
                        child.order([job], failures_left)
                        result = child.next_attempt()
            except NotRun:
                if not child.history:
                    self._retire(child)
                    raise
            self._retire(child)
            return result

        return self._persist(attempt)

    def _persist(self, attempt: Callable[[], _Result]) -> _Result:
        for _ in range(_FALSE_STARTS):
            try:
                return attempt()
            except NotRun as error:
                last = error
            except OSError as error:
                if error.errno in disk.NO_ROOM:
                    raise disk.full_disk(tempfile.gettempdir()) from None
                raise RunStopped(f"Cannot start a child: {error}. Free some memory, or raise that limit.") from None
        disk.require_room(tempfile.gettempdir())
        if last.unhealthy:
            raise DeviceLost(f"Fresh children can no longer use the device ({last}).")
        raise RunStopped(f"{_FALSE_STARTS} children in a row ended before they could run a test.\n{last}")

    def _fresh(self, quiet: bool = False) -> Handle:
        child = self._starter.start()
        child.quiet = quiet
        self._live.append(child)
        base = compat.base_temp(self._config)
        # A session fixture may make a folder of a fixed name, once in each child.
        base_temp = base / f"child-{self.children}" if base and self.children else base
        junit = compat.junit_writer(self._config)
        self.children += 1
        # A suite that needs no second child pays for no spare. This child may still be loading; the two overlap.
        if self.children > 1:
            self.expect_another_child()
        try:
            child.begin(m.Begin(str(base_temp or ""), "" if quiet else self._log_file, junit.family if junit else ""))
        except NotRun:
            self._retire(child)
            raise
        return child

    def expect_another_child(self) -> None:
        self._starter.warm()

    def retire_shared(self) -> None:
        child, self._shared = self._shared, None
        if child is not None:
            self._retire(child)

    def _retire(self, child: Handle) -> None:
        child.finish(self._teardown_seconds)
        self._live.remove(child)
        if not child.quiet:
            self.faults += [fault for fault in child.faults if fault.nodeid not in {f.nodeid for f in self.faults}]

    def close(self, interrupted: bool) -> None:
        try:
            self._starter.close()
            for child in list(self._live):
                if interrupted:
                    child.interrupt()
                else:
                    self._retire(child)
        finally:
            while self._live:
                self._live.pop().kill()


def _share_log_file(config: pytest.Config) -> str:
    """Make pytest's --log-file safe for several writers, and give its path."""
    handler = compat.log_file_handler(config)
    if handler is None or handler.baseFilename == os.devnull or handler.stream is None:
        return ""
    fcntl.fcntl(handler.stream, fcntl.F_SETFL, fcntl.fcntl(handler.stream, fcntl.F_GETFL) | os.O_APPEND)
    return str(handler.baseFilename)
