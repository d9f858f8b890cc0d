"""Tells the guard what this process is about to do, and for how long it may, before it does it."""

import contextlib
import sys
from collections.abc import Generator, Iterator, Sequence
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import pytest

from pytest_mps.compat.pytest import capture_into, fixture_value, on_captured_log, replace_fixture_value
from pytest_mps.protocol.settings import Settings
from pytest_mps.protocol.status import Stage
from pytest_mps.session.guard_link import GuardLink
from pytest_mps.session.runtest.report_data import project_of
from pytest_mps.session.runtest.time_limits import Limits
from pytest_mps.system.posix import real_os
from pytest_mps.system.torch_import import around_torch_import


class LoadingProgress:
    """Reports the stages outside the test loop: conftests, collection, and the end of the session."""

    def __init__(self, config: pytest.Config, link: GuardLink, settings: Settings) -> None:
        self._config = config
        self._run_dir, self._status = link.run_dir, link.status
        self._settings = settings

    def begin(self) -> None:
        """Call once pytest's capture has begun."""
        self._run_dir.record_stacks()
        capture_into(self._config, self._run_dir.open("capture.out"), self._run_dir.open("capture.err"))
        self._start_up()
        sys.meta_path.insert(0, self)

    def _start_up(self) -> None:
        self._status.enter(Stage.STARTUP, self._settings.hook_timeout)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """Note that a conftest is about to load, for which pytest has no hook. This import hook finds nothing."""
        if name.rpartition(".")[2] == "conftest" and self._status.stage in (Stage.STARTUP, Stage.CONFTEST):
            spec = PathFinder.find_spec(name, path)
            file = spec.origin if spec and spec.origin else f"{name}.py"
            self._status.enter(Stage.CONFTEST, self._settings.import_timeout, file)

    def pytest_plugin_registered(self, plugin: object) -> None:
        if self._status.stage is Stage.CONFTEST and isinstance(plugin, ModuleType):
            self._start_up()

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self) -> None:
        self._run_dir.record_stacks()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if self._status.stage > Stage.FILE:
            return (yield)
        if file := next((node for node in collector.listchain() if isinstance(node, pytest.File)), None):
            self._status.enter(Stage.FILE, self._settings.import_timeout, file.nodeid)
        try:
            return (yield)
        finally:
            self._start_up()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self.stop_watching_imports()
        try:
            return (yield)
        finally:
            self._status.enter(Stage.FINISH, self._settings.finish_timeout)

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self._status.enter(Stage.FINISH, self._settings.finish_timeout)

    def stop_watching_imports(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)


class RunningProgress:
    """Reports the phases of tests, and the teardown of session-, module- and class-scoped fixtures."""

    def __init__(self, config: pytest.Config, link: GuardLink, settings: Settings) -> None:
        self._config = config
        self._run_dir, self._status = link.run_dir, link.status
        self._settings = settings
        self._pid = link.pid
        self._limits = Limits(settings.test_timeout)
        self._tearing_down: object = None
        self._item: pytest.Item | None = None
        # Values of such fixtures that the running test still refers to, each with the fixture's id.
        self._unreleased: list[tuple[str, object]] = []
        self._log_is_empty = True
        # The id of the last such fixture to be torn down.
        self.last_fixture = ""
        if link.guarded:
            on_captured_log(config, self._keep_log)
            if "torch" not in sys.modules:
                around_torch_import(self._importing_torch)

    @contextlib.contextmanager
    def _importing_torch(self) -> Iterator[None]:
        """Give torch's import a limit of its own. Whichever test came first would pay for it, and be listed."""
        if real_os.getpid() != self._pid:  # A process that a test has forked shares the status.
            yield
            return
        before = self._status.read()
        self._status.enter(before.stage, before.seconds and self._settings.import_timeout, before.name)
        try:
            yield
        finally:
            self._status.enter(before.stage, before.seconds, before.name)

    def _keep_log(self, text: str) -> None:
        self._log_is_empty = False
        with contextlib.suppress(OSError):  # The journal's next write meets the same trouble.
            real_os.write(self._run_dir.open("capture.log"), text.encode(errors="replace"))

    def _enter(self, stage: Stage, seconds: float | None) -> None:
        if not self._log_is_empty:
            self._log_is_empty = True
            with contextlib.suppress(OSError):
                self._run_dir.clear("capture.log")
        self._status.enter(stage, seconds)

    def start_test(self, limits: Limits) -> None:
        self._limits = limits
        self._enter(Stage.SETUP, limits.total)

    def between_tests(self, waits: bool = False) -> None:
        """Enter the stage between tests. With `waits` it has no limit: an xdist worker may wait long for a test."""
        self._limits = Limits(self._settings.test_timeout)
        self._enter(Stage.BETWEEN_TESTS, 0 if waits else self._settings.finish_timeout)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item = item
        if self._status.stage is not Stage.SETUP:  # A plugin is running the test again.
            self._enter(Stage.SETUP, None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None]:
        __tracebackhide__ = True
        self._enter(Stage.CALL, self._limits.call or None)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        __tracebackhide__ = True
        self._enter(Stage.TEARDOWN, self._limits.total if self._limits.call else None)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        __tracebackhide__ = True
        try:
            return (yield)
        finally:
            if request.scope != "function":
                # Finalizers run last to first, so this one runs just before the fixture's own.
                request.addfinalizer(lambda: self._enter_teardown(fixturedef))

    def _enter_teardown(self, fixturedef: Any) -> None:
        code = getattr(getattr(fixturedef.func, "__wrapped__", fixturedef.func), "__code__", None)
        file, project = code.co_filename if code else "", project_of(self._config)
        owner = project.shown(file) if project.is_own(file) else fixturedef.baseid
        self.last_fixture = f"{owner}::<fixture {fixturedef.argname}>"
        self._tearing_down = fixturedef
        # Its time is not the test's.
        self._status.enter(self._status.stage, self._limits.total, self.last_fixture)

    @pytest.hookimpl(trylast=True)
    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef is self._tearing_down:
            self._tearing_down = None
            self._release_value(fixturedef)
            in_test = Stage.SETUP <= self._status.stage <= Stage.TEARDOWN
            self._status.enter(self._status.stage, self._limits.total if in_test else self._settings.finish_timeout)

    def _release_value(self, fixturedef: Any) -> None:
        """Drop a fixture's value just before pytest would, so that a crash in its destructor is that fixture's."""
        if (value := fixture_value(fixturedef)) is None:
            return
        if any(value is argument for argument in (getattr(self._item, "funcargs", None) or {}).values()):
            self._unreleased.append((self.last_fixture, value))
        replace_fixture_value(fixturedef, None)

    def release_fixture_values(self) -> None:
        """Once a test is over, drop the values of the wider fixtures that were torn down after it."""
        while self._unreleased:
            self._status.enter(Stage.BETWEEN_TESTS, self._settings.test_timeout, self._unreleased[0][0])
            del self._unreleased[0]

    @pytest.hookimpl(optionalhook=True)
    def pytest_enter_pdb(self) -> None:
        self._limits = Limits()
        self._status.enter(self._status.stage, 0)
