"""What the parts of an active run share."""

from dataclasses import dataclass, field
from typing import Any

import pytest

from pytest_mps.devices.machine import Machine
from pytest_mps.devices.names import Device
from pytest_mps.devices.selection import Selection
from pytest_mps.manifest.matching import Expectations
from pytest_mps.settings import Settings


@dataclass
class Findings:
    """What a process that runs tests learns besides their outcomes. Plain values, so that xdist can send it."""

    start: str = ""
    faults: list[tuple[str, str, str]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    # Why the run was stopped, and with which exit code.
    stopped: str = ""
    stop_code: int = 0
    takes_device: bool = False
    # Whether tests were deselected or named one by one, and the folders and files that were asked for.
    narrowed: bool = False
    roots: list[str] = field(default_factory=list)
    # Collectors that were skipped or failed, so that nothing is known of the tests under them.
    unread: list[str] = field(default_factory=list)

    # A checksum of how files were dealt to shards.
    dealing: str = ""

    def absorb(self, other: dict[str, Any]) -> None:
        for name, value in other.items():
            mine = getattr(self, name)
            setattr(self, name, list(dict.fromkeys([*mine, *value])) if isinstance(mine, list) else mine or value)


@dataclass
class Context:
    config: pytest.Config
    settings: Settings
    selection: Selection
    machine: Machine
    manifest_text: str
    expectations: Expectations
    # What a new interpreter must call first, and when the run began.
    first_calls: list[str]
    began: float = 0.0
    # Whether this process is one of ours, which ends with the run.
    guarded: bool = False
    findings: Findings = field(default_factory=Findings)

    @property
    def devices(self) -> list[Device]:
        return self.selection.devices
