"""What comes back from running a test once."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from pytest_mps import compat
from pytest_mps.isolation import messages as m
from pytest_mps.isolation.death import Death
from pytest_mps.isolation.warning_classes import rebuilt


class Fault(NamedTuple):
    """Something that went wrong outside any one test."""

    nodeid: str
    outcome: str
    text: str


class RunStopped(Exception):
    """No further test can get a true outcome."""


class DeviceLost(RunStopped):
    pass


@dataclass
class Attempt:
    reports: list[pytest.TestReport] = field(default_factory=list)
    side_effects: list[m.Warned | m.JunitProperty] = field(default_factory=list)
    death: Death | None = None
    # The last phase that began, and for a death the seconds spent in it.
    phase: str = "setup"
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    # How many tests the same process had run before.
    predecessors: int = 0
    exited: m.Exited | None = None
    should_fail: str = ""
    should_stop: str = ""
    # The bytes that the process held afterwards, if they passed its limit.
    memory: int = 0

    def replay_side_effects(self, item: pytest.Item) -> None:
        for effect in self.side_effects:
            if isinstance(effect, m.Warned):
                item.ihook.pytest_warning_recorded.call_historic(
                    kwargs={
                        "warning_message": rebuilt(effect),
                        "when": effect.when,
                        "nodeid": item.nodeid,
                        "location": None,
                    }
                )
            elif effect.of_suite:
                compat.junit_writer(item.config).add_global_property(effect.name, effect.value)
            else:
                compat.junit_writer(item.config).node_reporter(item.nodeid).add_attribute(effect.name, effect.value)
