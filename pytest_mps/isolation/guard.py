"""The outermost process. It imports nothing of the suite, and collects again without a file that kills the run."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from pytest_mps.invocation import Invocation
from pytest_mps.isolation import imports
from pytest_mps.isolation.blackbox import Blackbox
from pytest_mps.isolation.process import Watcher, flush_streams, fork
from pytest_mps.isolation.relaunch import Handoff, relaunch_command

_INTERRUPT_SECONDS = 3


def fork_under_guard(import_seconds: float) -> Handoff:
    """Returns only in a forked copy of this process, which carries on as the run."""
    result = _guard(lambda handoff: fork(), import_seconds)
    if isinstance(result, Handoff):
        return result
    flush_streams()
    os._exit(result)


def spawn_under_guard(invocation: Invocation, import_seconds: float) -> int:
    """Runs the whole of pytest in a new interpreter, and gives its exit code."""

    def spawn(handoff: Handoff) -> int:
        command, environ = relaunch_command(invocation, handoff)
        flush_streams()
        return os.posix_spawn(command[0], command, environ)

    result = _guard(spawn, import_seconds)
    assert isinstance(result, int)
    return result


def _guard(start: Callable[[Handoff], int], import_seconds: float) -> int | Handoff:
    dead_files: dict[str, list[Any]] = {}
    while True:
        box = Blackbox.create()
        handoff = Handoff("guarded", str(box.folder), dead_files)
        pid = start(handoff)
        if pid == 0:
            return handoff
        watcher = Watcher(box, pid)
        try:
            with _passing_interrupts(pid, box) as interrupts:
                status = os.waitpid(pid, 0)[1]
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        else:
            stage, death = box.stage(), imports.death_in_import(box, status, import_seconds)
        finally:
            watcher.close()
            box.remove()
        kind, _, name = stage.partition(" ")
        if not stage and os.WIFEXITED(status):
            return os.WEXITSTATUS(status)
        if interrupts or death.signal == "SIGINT":
            return pytest.ExitCode.INTERRUPTED
        if not stage:
            print(
                f"\npytest-mps: the process that supervises the tests ended in {death.ending}.",
                file=sys.stderr,
            )
            return pytest.ExitCode.INTERNAL_ERROR
        if kind != imports.FILE or name in dead_files:
            print(f"\nERROR: {imports.describe_fatal(stage, death)}", file=sys.stderr)
            return pytest.ExitCode.USAGE_ERROR
        dead_files[name] = list(death)
        print(f"\npytest-mps: {death.outcome} while importing {name} ({death.ending}); collecting without it.")


@contextlib.contextmanager
def _passing_interrupts(pid: int, box: Blackbox) -> Iterator[list[int]]:
    heard: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        heard.append(number)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
        signal.alarm(_INTERRUPT_SECONDS)

    def end_stuck_import(number: int, frame: object) -> None:
        if box.stage():
            os.kill(pid, signal.SIGKILL)

    previous = {}
    with contextlib.suppress(ValueError):  # Not the main thread.
        for number, handler in ((signal.SIGINT, pass_on), (signal.SIGALRM, end_stuck_import)):
            previous[number] = signal.signal(number, handler)
    try:
        yield heard
    finally:
        if heard:
            signal.alarm(0)
        for number, old in previous.items():
            signal.signal(number, old)
