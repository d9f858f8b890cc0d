"""Collection in an active run: a test that stands for a file's import, and notes on what was left out."""

import os
from collections.abc import Collection, Generator, Mapping
from pathlib import Path

import pytest

from pytest_mps.compat.pytest import collection_error, with_args_files
from pytest_mps.config.selection import device_taken_key, selection_of
from pytest_mps.manifest.entries import IMPORT, Entry
from pytest_mps.manifest.matching import Expectation, file_id
from pytest_mps.model.crash import Crash
from pytest_mps.model.finding import TEST
from pytest_mps.model.run_info import Fault, Scope
from pytest_mps.process.crash_reporter import crash_reporter_avoided
from pytest_mps.session.context import Context
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.report_data import project_of
from pytest_mps.session.sharding import Sharding


class ImportItem(pytest.Item):
    """`tests/test_x.py::<import>`. The runner reports how the import went."""

    crash: Crash | None = None
    # What the import raised, and pytest's account of it.
    error: BaseException | None = None
    error_text = ""
    unread = False

    def runtest(self) -> None:
        """Repeat the import's failure. Only a rerun, or a plugin that has taken the test loop, gets here."""
        if self.error:
            raise self.error
        if self.crash:
            pytest.fail(self.crash.describe("on import"), pytrace=False)

    def reportinfo(self) -> tuple[os.PathLike[str], int, str]:
        return self.path, 0, IMPORT


def relative_to_root(config: pytest.Config, arg: str) -> str:
    return os.path.relpath(config.invocation_params.dir / file_id(arg), config.rootpath).replace(os.sep, "/")


def is_given_whole_suite(config: pytest.Config) -> bool:
    """Return whether the run has no paths, or only the rootdir, its `testpaths` or folders right below it."""
    paths = {(config.invocation_params.dir / path).resolve() for path in config.args}
    configured = {(config.rootpath / path).resolve() for path in config.getini("testpaths")}
    root = config.rootpath.resolve()
    return root in paths or (configured <= paths if configured else all(path.parent == root for path in paths))


def collects_less(config: pytest.Config) -> bool:
    """Return whether an option keeps some of the files or tests under the run's paths from being collected."""
    ignores = any(arg.startswith("--ignore") for arg in with_args_files(config.invocation_params.args))
    return ignores or any(config.getoption(option, False) for option in ("lf", "pyargs"))


class LeaveOut:
    """Collects nothing from `files`, or with `only`, from any other file."""

    def __init__(self, config: pytest.Config, files: Collection[str], only: str | None = None) -> None:
        self._files = files
        self._only = only
        self._config = config

    def _leaves_out(self, file: str) -> bool:
        return file in self._files if self._only is None else file != self._only

    def pytest_sessionstart(self) -> None:
        # pytest stops if an argument names a test that it cannot find.
        args = (
            file_id(arg) if self._leaves_out(relative_to_root(self._config, arg)) else arg for arg in self._config.args
        )
        if self._files or self._only:
            self._config.args = list(dict.fromkeys(args))

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if isinstance(collector, pytest.File) and self._leaves_out(collector.nodeid):
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None


class ImportStandIns:
    """Adds an ImportItem to each file that is listed, is left out, or raises what may be listed."""

    def __init__(self, context: Context, state: RunState, crashed_files: Mapping[str, Crash]) -> None:
        self._context = context
        self._state = state
        self._stood_in: set[str] = set()
        self._crashed = crashed_files
        self._listed: set[str] = set()
        # Those for the import of a file that is gone, which may be one of these under another name.
        self._of_gone_files: list[Entry] = []
        self.left_out = set(self._crashed)
        self._read_manifest()

    def _read_manifest(self) -> None:
        context, settings = self._context, self._context.settings
        for entry in context.expectations.manifest.entries:
            if entry.target.endswith(f"::{IMPORT}"):
                expected = self._expected(entry.target)
                if expected.entry is not None and not expected.covers_several:
                    self._listed.add(file_id(entry.target))
                    if not (context.config.rootpath / file_id(entry.target)).exists():
                        self._of_gone_files.append(expected.entry)
                    if settings.leaves_unrun(expected.entry):
                        self.left_out.add(file_id(entry.target))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        file, link = collector.nodeid, self._context.link
        with crash_reporter_avoided(link.run_dir, link.guarded and file in self._listed):
            report = yield
        if not isinstance(collector, pytest.File):
            return report
        if report.passed and (file in self.left_out or file in self._listed):
            item = ImportItem.from_parent(collector, name=IMPORT)
            item.crash, item.unread = self._crashed.get(file), file in self.left_out
            report.result.insert(0, item)
            self._stood_in.add(file)
        elif report.failed and (error := collection_error(report)) and self._stands_in_for(file, error):
            item = ImportItem.from_parent(collector, name=IMPORT)
            item.error, item.error_text, item.unread = error, report.longreprtext, True
            return pytest.CollectReport(file, "passed", None, [item], report.sections)
        return report

    def pytest_collection_finish(self) -> None:
        """Report the crashes on import for which no stand-in will run."""
        for file, crash in () if self._context.link.launch.has_one_job else self._crashed.items():
            entry = self._expected(f"{file}::{IMPORT}").entry
            listed = entry is not None and (entry.is_instruction or entry.allows(crash.outcome))
            if file not in self._stood_in or (self._context.config.option.collectonly and not listed):
                self._state.add(Fault(f"{file}::{IMPORT}", crash.outcome.value, crash.describe("on import")))

    def _stands_in_for(self, file: str, error: BaseException) -> bool:
        """Return whether an import's error is reported as a test's, and not as a collection error.

        An update does not list a missing package or a syntax error.
        """
        entry = self._expected(f"{file}::{IMPORT}").entry
        entries = filter(None, (entry, *self._of_gone_files))
        if file in self._listed or any(entry.allows(f"fail:{type(error).__name__}") for entry in entries):
            return True
        if self._context.config.hook.pytest_mps_import_skip_reason(error=error):
            return True
        return self._context.settings.confirm and not isinstance(error, ImportError | SyntaxError)

    def _expected(self, nodeid: str) -> Expectation:
        context = self._context
        environment = context.machine.environment(context.selection.main_device)
        return context.expectations.of(nodeid, environment, context.selection.dtypes[0])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Keep `-k` and `-m` from dropping a stand-in: nobody knows whether its file holds a matching test."""
        stand_ins = {item.nodeid: item for item in items if isinstance(item, ImportItem)}
        items[:] = [item for item in items if not isinstance(item, ImportItem)]
        try:
            return (yield)
        finally:
            items[:0] = stand_ins.values()


class CollectionNotes:
    """Notes how much of the suite the run takes in."""

    def __init__(self, config: pytest.Config, sharding: Sharding | None) -> None:
        self._config = config
        self._sharding = sharding
        self._roots = tuple(relative_to_root(config, arg) for arg in config.args)
        self._narrowed = (
            any("::" in arg for arg in config.args)
            or any(config.getoption(option, False) for option in ("stepwise", "setuponly"))
            or collects_less(config)
        )
        self._deselected = 0
        self._has_device_parameters = False
        self._unread: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path) -> None:
        if module_path.name != "__init__.py":
            project_of(self._config)[str(module_path)] = TEST

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._deselected += len(items)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._unread.append(report.nodeid)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._unread += [file_id(i.nodeid) for i in session.items if isinstance(i, ImportItem) and i.unread]
        self._has_device_parameters = any(map(selection_of(self._config).is_named_by, session.items))

    def scope(self) -> Scope:
        in_other_shards, dealing = (
            (self._sharding.left_to_others, self._sharding.dealing) if self._sharding else (0, "")
        )
        narrowed = self._narrowed or self._deselected > in_other_shards
        takes_device = self._has_device_parameters or self._config.stash.get(device_taken_key, False)
        return Scope(self._roots, narrowed, tuple(self._unread), takes_device, dealing)
