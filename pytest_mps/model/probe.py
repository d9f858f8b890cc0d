"""What trying a device has shown."""

from typing import NamedTuple

from pytest_mps.model.crash import Crash


class ProbeResult(NamedTuple):
    """What trying one device showed."""

    # Empty if the device is usable.
    problem: str = ""
    gpu_name: str = ""
    torch: str = ""


def fatal_problem(crash: Crash) -> str:
    return ". ".join([f"trying it ended in {crash.ending}", *crash.native[-1:]])
