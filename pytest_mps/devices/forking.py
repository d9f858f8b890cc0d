"""Whether a forked child of this process would work."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

from pytest_mps.devices import kernels
from pytest_mps.devices.threads import suite_thread
from pytest_mps.model.device_names import CPU, Device
from pytest_mps.model.errors import InputError
from pytest_mps.process.children import Process

# The CPU trial takes milliseconds unless it hangs. Under `auto` a false alarm costs only speed.
_CPU_SECONDS = {"auto": 1.0, "fork": 10.0}
_DEVICE_SECONDS = 60.0


def choose_start(asked: str, devices: Sequence[Device]) -> tuple[str, str]:
    """Return the start method for `--mps-start=asked`, and the reason for it."""
    if asked == "spawn":
        return "spawn", "as asked"
    if asked == "auto" and sys.platform == "darwin":
        return "spawn", "Metal does not survive a fork"
    if asked == "auto" and (thread := suite_thread()):
        return "spawn", f"a forked child would lack the running thread {thread!r}"
    problem = _fork_problem(devices, _CPU_SECONDS[asked])
    if problem is None:
        return "fork", "as asked" if asked == "fork" else "a forked child works"
    if asked == "fork":
        raise InputError(f"--mps-start=fork: a forked child does not work here: {problem}. Use --mps-start=spawn.")
    return "spawn", f"a forked child does not work: {problem}"


def _fork_problem(devices: Sequence[Device], cpu_seconds: float) -> str | None:
    if "torch" not in sys.modules:
        return None
    if problem := _trial(kernels.exercise_cpu_after_fork, cpu_seconds):
        return f"on the CPU, {problem}"
    # The suite may use CUDA without the command line naming it.
    if kernels.is_started(Device("cuda")):
        return "CUDA was started before the fork"
    for device in devices:
        if device != CPU and (problem := _trial(partial(kernels.exercise_device_after_fork, device), _DEVICE_SECONDS)):
            return f"on {device.id}, {problem}"
    return None


def _trial(exercise: Callable[[], str | None], seconds: float) -> str | None:
    def attempt(process: Process) -> None:
        os.dup2(process.run_dir.open("console.err"), 2)
        try:
            problem = exercise()
        except Exception as error:
            problem = kernels.first_line(error)
        os.write(process.run_dir.open("console.out"), (problem or "ok").encode(errors="replace"))

    process = Process.fork(attempt)
    try:
        finished = process.wait(seconds)
        answer = process.run_dir.tail("console.out")
        if answer:
            return None if answer == "ok" else answer.rstrip(".")
        return f"it ended in {process.crash().ending}" if finished else f"it hung for {seconds:g} s"
    finally:
        process.close()
