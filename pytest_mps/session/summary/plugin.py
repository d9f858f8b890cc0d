"""In the process that reports the run: the summary, the faults, and the `RunFinished` that the guard reads."""

import contextlib
from collections.abc import Generator
from typing import Any

import pytest

from pytest_mps.compat.pytest import junit_writer
from pytest_mps.manifest.entries import Entry
from pytest_mps.manifest.matching import lies_under
from pytest_mps.manifest.pruning import is_for
from pytest_mps.model.errors import InputError
from pytest_mps.model.run_info import Fault, RunInfo
from pytest_mps.protocol import events as e
from pytest_mps.protocol.run_dir import RUN_FINISHED
from pytest_mps.session.collection import is_given_whole_suite
from pytest_mps.session.context import Context
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.verdict import skip_reason
from pytest_mps.session.summary import terminal
from pytest_mps.session.summary.notes import notes_of
from pytest_mps.session.summary.tally import Tally

_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


class SummaryPlugin:
    """Hears every test's result, whichever process ran it, and sums the run up."""

    def __init__(self, context: Context, state: RunState) -> None:
        self._context = context
        self._state = state
        self._tally = Tally(context.expectations, context.settings.audit)
        self._failed_reports = self._missing = 0
        self._has_written_environments = False
        self._summary: terminal.Summary | None = None

    def pytest_report_header(self) -> str:
        return terminal.header(self._context)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if self._context.settings.emulate and (junit := junit_writer(session.config)):
            junit.add_global_property("mps", "emulated")

    def pytest_mps_test_finished(self, result: e.Result) -> None:
        self._tally.add(result.record)
        self._write_environments()

    def pytest_mps_planned(self) -> None:
        self._write_environments()

    def pytest_runtest_logstart(self) -> None:
        self._write_environments()

    def _write_environments(self) -> None:
        """Let the guard start the result file, before a test can hang the machine."""
        context = self._context
        if context.settings.results and not self._has_written_environments:
            self._has_written_environments = True
            devices = dict.fromkeys([context.selection.main_device, *context.devices])
            self._state.write(e.Environments([context.machine.environment(device) for device in devices]))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.failed and not hasattr(report, "wasxfail"):
            self._failed_reports += 1
            text = e.Failed.shorten(report.longreprtext)
            self._state.write(e.Failed(report.nodeid or e.SESSION_START, str(report.when), text))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.pytest_runtest_logreport(report)
        if report.skipped:
            self._tally.skipped_files[report.nodeid] = skip_reason(report)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._state.write(e.EndedEarly(on_request=not isinstance(excinfo.value, pytest.Session.Interrupted)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if self._context.settings.isolate == "off" and not session.config.option.collectonly:
            terminal.warn_of_no_guard(self._context)
        try:
            return (yield)
        except BaseException:
            self._state.write(e.EndedEarly(on_request=False))
            raise
        finally:
            for fault in self._state.faults.values():
                _report_fault(session, fault)
            for entry in self._missing_tests(session):
                self._missing += 1
                text = "This test is listed, but was not collected. If it is gone, run: pytest-mps prune"
                _report_fault(session, Fault(entry.target, "fail", text))

    def _missing_tests(self, session: pytest.Session) -> list[Entry]:
        """Return the entries that a complete run under --mps-strict=exact must have matched, and did not."""
        context, tally, info = self._context, self._tally, session.config.hook.pytest_mps_run_info()
        complete = 0 < session.testscollected <= tally.tests + len(self._state.faults) and not info.stop
        if not (context.settings.exact and complete) or info.scope.narrowed or context.settings.shard:
            return []
        if not all(context.expectations.view(environment).strict for environment in tally.environments):
            return []
        devices, dtypes = {device.type for device in context.devices}, set(context.selection.dtypes)
        unmatched = tally.unmatched_entries(info.scope.roots, info.scope.unread)
        return [entry for entry in unmatched if not entry.is_instruction and is_for(entry, devices, dtypes)]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        if not session.config.getoption("collectonly") and exitstatus != pytest.ExitCode.USAGE_ERROR:
            self._end(session, exitstatus)
        if (review := self._tally.sites.review) and review.fails and exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        return (yield)

    def _end(self, session: pytest.Session, exitstatus: int) -> None:
        info, tests = session.config.hook.pytest_mps_run_info(), self._tally.tests
        reported = tests + len(self._state.faults) + self._missing
        # A shard has no tests if there are more shards than files.
        empty_shard = exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and bool(info.scope.dealing)
        ran_all = empty_shard or (exitstatus in _FINISHED and reported >= session.testscollected)
        complete = ran_all and not info.stop and not info.scope.narrowed
        # xdist ends a run that --maxfail stopped as if it had been interrupted.
        maxfail = session.config.getoption("maxfail")
        run_finished = e.RunFinished(
            info,
            ran_all,
            cut_short=not ran_all and bool(maxfail) and session.testsfailed >= maxfail and tests > 0,
            whole=complete and self._covers_the_suite(info),
            setup_only=bool(session.config.getoption("setuponly", False)),
            reports_failed=self._failed_reports > 0,
            others_failed=session.testsfailed > self._failed_reports,
            notes=notes_of(self._context, self._tally, info.scope, complete),
        )
        if tests and not run_finished.setup_only:
            self._review(run_finished)
        self._summary = terminal.Summary(
            self._context,
            self._tally,
            info,
            run_finished.notes,
            list(self._state.faults.values()),
            finished=ran_all and not info.stop,
            complete=complete and not self._context.settings.shard,
        )
        self._write_environments()
        with contextlib.suppress(InputError):  # The disk is full, and the summary says so.
            self._context.link.run_dir.save(RUN_FINISHED, run_finished)

    def _review(self, finished: e.RunFinished) -> None:
        settings, hook = self._context.settings, self._context.config.hook
        whole = finished.whole and not settings.shard and is_given_whole_suite(self._context.config)
        try:
            review = hook.pytest_mps_review(whole=whole, update=settings.update_baseline and finished.ran_all)
        except InputError as error:
            self._state.add(Fault(e.SESSION_END, "fail", str(error)))
            return
        if review:
            self._tally.sites.apply(review)
            self._state.write(review)

    def _covers_the_suite(self, info: RunInfo) -> bool:
        """Return whether the run was given folders only, and they hold every test that the manifest knows of."""
        roots, rootdir = info.scope.roots, self._context.config.rootpath
        entries = self._context.expectations.manifest.entries
        return all((rootdir / root).is_dir() for root in roots) and all(lies_under(entry, roots) for entry in entries)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            self._summary.write(terminalreporter)


def _report_fault(session: pytest.Session, fault: Fault) -> None:
    path, _, name = fault.nodeid.partition("::")
    location, hook = (path, None, name), session.config.hook
    session.testscollected += 1
    hook.pytest_runtest_logstart(nodeid=fault.nodeid, location=location)
    report = pytest.TestReport(fault.nodeid, location, {}, "failed", fault.text, "teardown")
    hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=fault.nodeid, location=location)
