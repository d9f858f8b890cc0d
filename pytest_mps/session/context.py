"""What the parts of a pytest process share."""

from dataclasses import dataclass

import pytest

from pytest_mps.compat.pytest import worker_input
from pytest_mps.config.selection import Selection
from pytest_mps.devices.machine import Machine
from pytest_mps.manifest.matching import Expectations
from pytest_mps.model.device_names import Device
from pytest_mps.protocol.settings import Settings
from pytest_mps.session.console import Console
from pytest_mps.session.guard_link import GuardLink


@dataclass(frozen=True)
class Context:
    """The settings and shared objects of one process, made when pytest is configured."""

    config: pytest.Config
    settings: Settings
    selection: Selection
    machine: Machine
    manifest_text: str
    expectations: Expectations
    link: GuardLink
    console: Console
    # How long after the run's first process this one was configured.
    seconds_late: float

    @property
    def devices(self) -> list[Device]:
        return self.selection.devices

    @property
    def in_worker(self) -> bool:
        return worker_input(self.config) is not None

    @property
    def reports_run(self) -> bool:
        """Whether this process gives pytest's reporting the whole run, which an xdist worker or a rerun does not."""
        return not self.in_worker and not self.link.launch.has_one_job
