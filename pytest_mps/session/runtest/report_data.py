"""Our data on pytest's reports, which is kept in one attribute."""

import traceback
from collections.abc import Generator, Iterator
from itertools import islice

import pytest

from pytest_mps.compat.pytest import behind_doctest, raised_by_scoped_fixture
from pytest_mps.findings.project import Project, stack_of
from pytest_mps.protocol.events import Error, ReportData

_ATTRIBUTE = "mps_attachment"
NO_DATA = ReportData()
_project_key = pytest.StashKey[Project]()
_MESSAGE_CHARS = 4000
_MOST_FRAMES, _MOST_CAUSES = 30, 3


def data_of(report: pytest.TestReport) -> ReportData:
    data: ReportData = vars(report).get(_ATTRIBUTE, NO_DATA)
    return data


def attach(report: pytest.TestReport, data: ReportData) -> None:
    vars(report)[_ATTRIBUTE] = data


def detach(report: pytest.TestReport) -> ReportData:
    data: ReportData = vars(report).pop(_ATTRIBUTE, NO_DATA)
    return data


def fail_report(report: pytest.TestReport, message: str) -> None:
    """Fail a phase that raised nothing."""
    report.outcome, report.longrepr = "failed", message
    vars(report).pop("wasxfail", None)
    attach(report, data_of(report)._replace(error=Error("", message[:_MESSAGE_CHARS])))


def skip_as_unchecked(report: pytest.TestReport, item: pytest.Item, what: str) -> None:
    """Turn a report into a skip, because the emulation lacks `what`."""
    report.outcome = "skipped"
    report.longrepr = (str(item.path), (item.location[1] or 0) + 1, f"Skipped: emulation lacks {what}")


def project_of(config: pytest.Config) -> Project:
    if _project_key not in config.stash:
        config.stash[_project_key] = Project(config.rootpath, config.getini("python_files"))
    return config.stash[_project_key]


def error_of(raised: BaseException, config: pytest.Config) -> Error:
    project, stack = project_of(config), stack_of(raised)
    causes = tuple(islice(_causes(raised, project), _MOST_CAUSES))
    return Error(type(raised).__name__, _message(raised), False, project.site_in(stack), stack[:_MOST_FRAMES], causes)


def _message(raised: BaseException) -> str:
    return "".join(traceback.format_exception_only(raised)).strip()[:_MESSAGE_CHARS]


def _causes(raised: BaseException, project: Project) -> Iterator[str]:
    """Yield the errors that a traceback would show above this one."""
    while (cause := raised.__cause__ if raised.__suppress_context__ else raised.__context__) is not None:
        site, raised = project.site_in(stack_of(cause)), cause
        yield f"Raised after this error{f' at {site.place}' if site else ''}:\n{_message(cause)}"


class ErrorNotes:
    """Keeps the exception behind each failed or xfailed report, which the report itself only renders."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo is not None and (report.failed or hasattr(report, "wasxfail")):
            raised = behind_doctest(call.excinfo.value)
            scoped = call.when == "teardown" and raised_by_scoped_fixture(raised)
            error = error_of(raised, item.config)._replace(of_scoped_fixture=scoped)
            attach(report, data_of(report)._replace(error=error))
        return report
