"""Collection in an active run: a test that stands for a file's import, and notes on what was left out."""

import os
from collections.abc import Collection, Generator
from typing import Any

import pytest

from pytest_mps.devices.fixtures import device_taken_key
from pytest_mps.isolation.death import Death
from pytest_mps.manifest.entries import IMPORT
from pytest_mps.manifest.matching import file_id
from pytest_mps.run.context import Context


class ImportItem(pytest.Item):
    """`tests/test_x.py::<import>`. It never runs: the driver reports how the import went."""

    death: Death | None = None
    unread = False

    def runtest(self) -> None:
        """Reached only if another plugin has taken the test loop, and then it must not pass."""
        if self.death:
            pytest.fail(self.death.describe("on import"), pytrace=False)

    def reportinfo(self) -> tuple[os.PathLike[str], int, str]:
        return self.path, 0, IMPORT


def relative_to_root(config: pytest.Config, arg: str) -> str:
    return os.path.relpath(config.invocation_params.dir / file_id(arg), config.rootpath)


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
    def __init__(self, context: Context, dead_files: dict[str, list[Any]]) -> None:
        self._context = context
        self._dead = {file: Death(*death)._replace(frames=tuple(death[-1])) for file, death in dead_files.items()}
        self._listed: set[str] = set()
        self.left_out = set(self._dead)
        self._read_manifest()
        context.config.pluginmanager.register(LeaveOut(context.config, self.left_out), "mps-leave-out")

    def _read_manifest(self) -> None:
        context, settings = self._context, self._context.settings
        for entry in context.expectations.manifest.entries:
            if entry.target.endswith(f"::{IMPORT}"):
                environment = context.machine.environment(context.selection.main_device)
                expected = context.expectations.of(entry.target, environment, context.selection.dtypes[0])
                if expected.entry is not None and not expected.wide:
                    self._listed.add(file_id(entry.target))
                    if settings.leaves_unrun(expected.entry):
                        self.left_out.add(file_id(entry.target))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        file = collector.nodeid
        if isinstance(collector, pytest.File) and report.passed and (file in self.left_out or file in self._listed):
            item = ImportItem.from_parent(collector, name=IMPORT)
            item.death, item.unread = self._dead.get(file), file in self.left_out
            report.result.insert(0, item)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """No `-k` or `-m` may drop a stand-in: nobody knows whether its file holds a matching test."""
        stand_ins = {item.nodeid: item for item in items if isinstance(item, ImportItem)}
        items[:] = [item for item in items if not isinstance(item, ImportItem)]
        try:
            return (yield)
        finally:
            items[:0] = stand_ins.values()


class CollectionNotes:
    def __init__(self, context: Context) -> None:
        self._findings = context.findings
        config = context.config
        self._findings.roots = [relative_to_root(config, arg) for arg in config.args]
        typed = config.invocation_params.args
        self._findings.narrowed = (
            any("::" in arg for arg in config.args)
            or any(config.getoption(option, False) for option in ("lf", "stepwise", "pyargs", "setuponly"))
            or any(str(arg).startswith("--ignore") for arg in typed)
        )

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._findings.narrowed |= bool(items)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._findings.unread.append(report.nodeid)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._findings.takes_device = session.config.stash.get(device_taken_key, False)
        self._findings.unread += [
            file_id(item.nodeid) for item in session.items if isinstance(item, ImportItem) and item.unread
        ]
