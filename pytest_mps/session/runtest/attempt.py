"""What came of running a test once."""

from dataclasses import dataclass, field

import pytest

from pytest_mps.model.crash import Crash
from pytest_mps.model.outcomes import Phase
from pytest_mps.protocol.events import JunitProperty, ReportData, Warned


@dataclass(slots=True)
class Step:
    """A pytest report, and the `ReportData` that we have detached from it."""

    report: pytest.TestReport
    data: ReportData = ReportData()  # noqa: RUF009 - immutable
    # Whether pytest's reporting has been given it.
    logged: bool = False
    # For a `pytest_exception_interact` that was held back with it.
    call: pytest.CallInfo[None] | None = None
    # The object that was logged, if `report` is a copy that was held back.
    original: pytest.TestReport | None = None

    @property
    def announces_retry(self) -> bool:
        """Whether a plugin has set the report aside to run the test again, with an outcome such as "rerun"."""
        return self.report.outcome not in ("passed", "failed", "skipped")

    @property
    def is_own_failure(self) -> bool:
        """pytest reports a scoped fixture's teardown error under whichever test came last. It is not that test's."""
        error = self.data.error
        return self.report.failed and not (error and error.of_scoped_fixture)


@dataclass(slots=True)
class Attempt:
    """The reports that a test lived to make, and its crash if it had one."""

    steps: list[Step] = field(default_factory=list)
    process: str = ""
    unreported: bool = False
    in_own_file: bool = False
    # Of an unreported attempt, for the process that reports it.
    side_effects: list[Warned | JunitProperty] = field(default_factory=list)
    crash: Crash | None = None
    # The phase of the crash, and the seconds spent in it.
    phase: Phase = Phase.SETUP
    seconds: float = 0.0


def final_steps(steps: list[Step]) -> list[Step]:
    """Return the reports that decide a test's outcome: those after the last one that announces a retry."""
    start = max((position + 1 for position, step in enumerate(steps) if step.announces_retry), default=0)
    return steps[start:]
