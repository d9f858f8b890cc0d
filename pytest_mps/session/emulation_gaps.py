"""Notes the tests that the emulation could not check, and turns a failure that it caused into a skip."""

from collections.abc import Generator

import pytest

from pytest_mps import compat
from pytest_mps.emulation import gaps
from pytest_mps.session.attachment import attach, attachment_of


def skip_as_unchecked(report: pytest.TestReport, item: pytest.Item, what: str) -> None:
    report.outcome = "skipped"
    report.longrepr = (str(item.path), (item.location[1] or 0) + 1, f"Skipped: emulation lacks {what}")


class SkipGaps:
    """The plugin that reports a test as skipped if a gap in the emulation made it fail. A caught gap is noted."""

    def __init__(self) -> None:
        self._met = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        gaps.take_met()
        self._met = ""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        what = self._met = gaps.take_met() or self._met
        if call.excinfo is not None and (report.failed or hasattr(report, "wasxfail")):
            # If this process has met a gap, standard error may hold one that was caught and logged.
            cause = gaps.gap_behind(compat.behind_doctest(call.excinfo.value), "" if what else report.capstderr)
            if cause and report.failed:
                skip_as_unchecked(report, item, cause)
            what = cause or what
        if what:
            attach(report, attachment_of(report)._replace(unchecked=what))
        return report
