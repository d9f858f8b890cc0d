"""The child's side: run the tests that the supervisor asks for, and say what is about to happen before it does."""

import contextlib
import io
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from os import _exit, getpid
from pathlib import Path
from time import process_time
from typing import Any, NoReturn

import pytest

from pytest_mps import compat
from pytest_mps.isolation import messages as m
from pytest_mps.isolation.blackbox import Blackbox
from pytest_mps.isolation.catalog import Catalog
from pytest_mps.isolation.interrupts import restore_interrupts
from pytest_mps.isolation.observer import Observer
from pytest_mps.isolation.process import BROKEN, flush_streams
from pytest_mps.isolation.wire import Link, LinkLost


@dataclass(frozen=True)
class Duties:
    """What a child is handed by the rest of the plugin."""

    catalog: Catalog
    # Says why the process cannot run tests, or None.
    health_check: Callable[[], str | None]
    # Is given a reader of the standard error that pytest did not capture.
    follow_stderr: Callable[[Callable[[], str]], None]
    prepare: Callable[..., None]
    # Is given a limit in bytes, and answers with the bytes in use if they pass it, or else 0.
    memory_over: Callable[[int], int]


class Child:
    def __init__(
        self,
        session: pytest.Session,
        link: Link,
        box: Blackbox,
        duties: Duties,
        observer: Observer | None = None,
    ) -> None:
        self._session = session
        self._config = session.config
        self._link = link
        self._box = box
        self._duties = duties
        self._observer = observer or Observer(session)
        self._pid = getpid()
        self._prepared_for: pytest.Item | None = None
        self._last_fixture = ""
        self._tearing_down: object = None
        self._stderr_read = 0
        self._serving = self._set_up = False

    def serve(self) -> NoReturn:
        status = 0
        try:
            self._settle_in()
            with self._observer.running_tests(self._forward_report):
                try:
                    self._work()
                except KeyboardInterrupt:
                    self._send(m.Exited(None))
                except pytest.exit.Exception as error:
                    self._send(m.Exited(error.msg, error.returncode))
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                self._tear_down_for(None)
            compat.run_exit_handlers()
            compat.flush_coverage()
            flush_streams()
            self._send(m.Closed())
        except BaseException:
            # The test broke pytest itself, say by closing its files. That counts as the test's crash.
            status = BROKEN
            with contextlib.suppress(OSError):
                if getpid() == self._pid:
                    os.write(self._box.open("console.err"), traceback.format_exc().encode(errors="replace"))
        finally:
            _exit(status)

    def _settle_in(self) -> None:
        config = self._config
        restore_interrupts()
        self._box.record_stacks()
        for stream in (sys.__stdout__, sys.__stderr__):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(line_buffering=True)  # With -s, a crash must not swallow prints.
        self._send(m.Collected())
        begin = self._link.receive()
        assert isinstance(begin, m.Begin)
        if begin.base_temp:
            Path(begin.base_temp).mkdir(mode=0o700, exist_ok=True)
            compat.use_base_temp(config, Path(begin.base_temp))
        if begin.log_file:
            compat.log_file_handler(config).setStream(open(begin.log_file, "a", encoding="utf-8"))  # noqa: SIM115
        if begin.junit_family:
            compat.set_junit_writer(config, _JunitRelay(self._link, begin.junit_family))
        compat.hook_implementations(config, "pytest_warning_recorded").clear()
        config.pluginmanager.register(self)
        self._serving = True
        self._stderr_read = self._box.size("console.err")
        self._duties.follow_stderr(self._new_stderr)

    def _work(self) -> None:
        while isinstance(order := self._link.receive(), m.Run):
            if order.check_health and (problem := self._duties.health_check()):
                self._send(m.Unhealthy(problem))
                return
            console = self._console()
            for job in order.jobs:
                self._send(m.Started(console))
                done = self._run(job, order, last=job is order.jobs[-1])
                console = done.console
                if done.paused:
                    self._send(done)
                    break
                self._link.queue(done)

    def _run(self, job: m.Job, order: m.Run, last: bool) -> m.Done:
        catalog, observer, session = self._duties.catalog, self._observer, self._session
        item, began = catalog.find(job.key), process_time()
        if item is not None:
            if item is not self._prepared_for:
                self._tear_down_for(item)
            self._prepared_for = catalog.find(job.next_key) if job.next_key else None
            self._set_up = False
            if job.preparation:
                self._duties.prepare(*job.preparation)
            if job.fixtures_only:
                self._config.option.setuponly = True
            observer.run(item, self._prepared_for, 0 if job.excused else order.failures_left)
            compat.flush_coverage()
        troubled = item is None or observer.troubled
        spoiled = troubled and (observer.spoiled or self._duties.health_check() is not None)
        stops = str(session.shouldfail or ""), str(session.shouldstop or "")
        memory = self._duties.memory_over(order.max_memory) if order.max_memory else 0
        paused = last or troubled or job.pause_after or any(stops) or bool(memory)
        return m.Done(self._console(), paused, spoiled, memory, process_time() - began, *stops)

    def _tear_down_for(self, item: pytest.Item | None) -> None:
        try:
            compat.tear_down_for(self._session, item)
        except (KeyboardInterrupt, LinkLost):
            raise
        except BaseException:
            self._send(m.TeardownError(self._last_fixture, traceback.format_exc()))

    def _send(self, message: tuple[object, ...]) -> None:
        if getpid() != self._pid:
            _exit(0)  # A process that a test forked has returned into pytest.
        try:
            self._link.send(message)
        except LinkLost:
            # Raising would only fail the phase, and the tests after it would run unreported.
            with contextlib.suppress(OSError):
                os.write(self._box.open("console.err"), b"pytest-mps: the pipe to the supervisor was closed.\n")
            _exit(BROKEN)

    def _console(self) -> tuple[int, int]:
        flush_streams()
        return self._box.size("console.out"), self._box.size("console.err")

    def _new_stderr(self) -> str:
        since, self._stderr_read = self._stderr_read, self._box.size("console.err")
        return self._box.tail("console.err", since) if self._stderr_read > since else ""

    def _forward_report(self, report: pytest.TestReport) -> None:
        message = m.Report(self._config.hook.pytest_report_to_serializable(config=self._config, report=report))
        # More of the test runs after a subtest; every other report leaves with the next message.
        if compat.is_subtest(report):
            self._send(message)
        else:
            self._link.queue(message)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self._set_up:  # A plugin is running the test again.
            self._send(m.Phase("setup"))
        self._set_up = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None]:
        __tracebackhide__ = True
        self._send(m.Phase("call"))
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        __tracebackhide__ = True
        self._send(m.Phase("teardown"))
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
        file = Path(code.co_filename) if code else None
        inside = file is not None and file.is_relative_to(self._config.rootpath) and "site-packages" not in file.parts
        owner = file.relative_to(self._config.rootpath).as_posix() if file and inside else fixturedef.baseid
        self._last_fixture = f"{owner}::<fixture {fixturedef.argname}>"
        self._tearing_down = fixturedef
        self._send(m.FixtureTeardown(self._last_fixture))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef is self._tearing_down:
            self._tearing_down = None
            self._send(m.FixtureTeardown(""))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        # The hook is historic: registering replays what the supervisor has already seen.
        if self._serving:
            w = warning_message
            self._link.queue(
                m.Warned(str(w.message), w.category.__module__, w.category.__qualname__, w.filename, w.lineno, when)
            )

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        return True


class _JunitRelay:
    """Stands in for the JUnit writer, for the fixtures `record_testsuite_property` and `record_xml_attribute`."""

    def __init__(self, link: Link, family: str) -> None:
        self._link = link
        self.family = family

    def node_reporter(self, nodeid: object) -> "_JunitRelay":
        return self

    def add_attribute(self, name: str, value: object) -> None:
        self._link.queue(m.JunitProperty(False, name, value))

    def add_global_property(self, name: str, value: object) -> None:
        self._link.queue(m.JunitProperty(True, name, value))
