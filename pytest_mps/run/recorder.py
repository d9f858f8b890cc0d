"""In the process that the user sees: the result file, the manifest update, the exit code and the summary."""

from collections import defaultdict
from collections.abc import Callable, Generator
from typing import Any

import pytest

from pytest_mps import compat, files
from pytest_mps.errors import InputError
from pytest_mps.manifest import store, update
from pytest_mps.manifest.environment import Environment
from pytest_mps.manifest.matching import lies_under
from pytest_mps.records import Record
from pytest_mps.report import publishing, terminal
from pytest_mps.report.digest import Digest
from pytest_mps.report.results import ResultWriter, current_commit
from pytest_mps.run.context import Context
from pytest_mps.run.tally import Tally

_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


class Recorder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.settings
        self._summary = terminal.Summary(context, Tally(context.expectations))
        self._writer: ResultWriter | None = None
        self._writes_results = context.settings.results is not None and not context.config.getoption("collectonly")
        self._for_update: dict[Environment, list[Record]] = defaultdict(list)
        self._test_failures = 0
        self._digest = Digest() if context.settings.report or publishing.step_summary_path() else None
        self._session: pytest.Session

    def pytest_report_header(self) -> str:
        return terminal.header(self._context)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        if self._settings.emulate and (junit := compat.junit_writer(session.config)):
            junit.add_global_property("mps", "emulated")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            for fault in self._context.findings.faults:
                self._report_fault(*fault)

    def _report_fault(self, nodeid: str, outcome: str, text: str) -> None:
        path, _, name = nodeid.partition("::")
        location = (path, None, name)
        self._session.testscollected += 1
        hook = self._context.config.hook
        hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "failed", text, "teardown"))
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
        self._write(lambda writer: writer.fault(nodeid, outcome, text))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (data := vars(report).pop("mps_record", None)) is None:
            return
        record = data if isinstance(data, Record) else Record.from_json(data)
        self._test_failures += vars(report).pop("mps_failures")
        self._summary.tally.add(record)
        if self._digest:
            self._digest.add(record)
        if self._settings.update:
            self._for_update[record.environment].append(record)
        self._write(lambda writer: writer.test(record))

    def _write(self, write: Callable[[ResultWriter], None]) -> None:
        path, context = self._settings.results, self._context
        if path is None or not self._writes_results:
            return
        try:
            if self._writer is None:
                devices = dict.fromkeys([context.selection.main_device, *context.devices])
                environments = [context.machine.environment(device) for device in devices]
                self._writer = ResultWriter(path, environments, **self._about_run())
                context.config.add_cleanup(self._writer.close)
            write(self._writer)
        except OSError as error:
            self._writes_results = False
            self._session.shouldstop = "pytest-mps stopped the run"
            self._fail(files.unwritable(path, "the results", error))

    def _about_run(self) -> dict[str, Any]:
        return {"commit": current_commit(self._context.config.rootpath), "shard": self._settings.shard}

    def _fail(self, error: InputError) -> None:
        findings = self._context.findings
        findings.stopped, findings.stop_code = str(error), int(pytest.ExitCode.INTERNAL_ERROR)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        findings, summary = self._context.findings, self._summary
        if session.config.getoption("collectonly") or exitstatus == pytest.ExitCode.USAGE_ERROR:
            summary.silent = True
            return
        if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and findings.dealing:
            session.exitstatus = exitstatus = pytest.ExitCode.OK  # There are more shards than files.
        # xdist ends a run that --maxfail stopped as if it had been interrupted.
        maxfail = session.config.getoption("maxfail")
        cut_short = bool(maxfail) and session.testsfailed >= maxfail and summary.tally.tests > 0
        ran_all = exitstatus in _FINISHED and summary.tally.tests + len(findings.faults) >= session.testscollected
        finished = ran_all and not findings.stopped
        whole = finished and not findings.narrowed and self._covers_the_suite()
        summary.complete = finished and not findings.narrowed and not self._settings.shard
        if self._settings.update and (ran_all or cut_short) and not findings.stopped:
            self._update(session, whole and not self._settings.shard)
        self._publish(finished)
        status = findings.stop_code or int(session.exitstatus)
        self._write(
            lambda writer: writer.end(exit_code=status, finished=finished, whole=whole, dealing=findings.dealing)
        )
        if findings.stop_code:
            session.exitstatus = pytest.ExitCode(findings.stop_code)

    def _covers_the_suite(self) -> bool:
        """Whether the run was given folders only, and they hold every test that the manifest knows of."""
        roots, rootdir = self._context.findings.roots, self._context.config.rootpath
        entries = self._context.expectations.manifest.entries
        return all((rootdir / root).is_dir() for root in roots) and all(lies_under(entry, roots) for entry in entries)

    def _publish(self, finished: bool) -> None:
        if (digest := self._digest) is None:
            return
        digest.commits.update(filter(None, [current_commit(self._context.config.rootpath)]))
        digest.faults = self._context.findings.faults
        digest.warnings = [] if finished else ["the run did not finish"]
        try:
            if self._settings.report:
                publishing.write_report(digest, self._settings.report)
            publishing.append_step_summary(digest)
        except InputError as error:
            self._fail(error)

    def _update(self, session: pytest.Session, whole: bool) -> None:
        if session.config.getoption("setuponly", False):
            return
        devices = tuple(device.type for device in self._context.devices)
        runs = [update.Run(environment, records, whole, devices) for environment, records in self._for_update.items()]
        try:
            change = store.edit(self._settings.manifest, lambda old: update.update(old, runs, self._settings.keep_envs))
        except InputError as error:
            self._fail(error)
            return
        self._summary.change = change
        self._summary.unexplained = update.unexplained(change.after, runs)
        # Anything else that failed the run, such as a fixture or a coverage threshold, still does.
        explained = not self._summary.unexplained and session.testsfailed <= self._test_failures
        session.exitstatus = pytest.ExitCode.OK if explained else pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        self._summary.write(terminalreporter)
