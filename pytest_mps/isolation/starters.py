"""The two ways to get a child that has collected the same tests."""

import argparse
import os
from collections import deque
from typing import Any, Protocol

import pytest

from pytest_mps import compat
from pytest_mps.invocation import Invocation
from pytest_mps.isolation import messages as m
from pytest_mps.isolation.blackbox import Blackbox, move_high
from pytest_mps.isolation.child import Child, Duties
from pytest_mps.isolation.handle import Handle
from pytest_mps.isolation.observer import Observer
from pytest_mps.isolation.process import Process, disable_core_dumps
from pytest_mps.isolation.relaunch import Handoff, relaunch_command
from pytest_mps.isolation.wire import Link, make_pipe

_CHILD_READS, _CHILD_WRITES = 3, 4
# Options with which a spawned child would write, clear or start something that belongs to the supervisor.
_SUPERVISOR_ONLY: dict[str, object] = {
    "basetemp": None,
    "cacheclear": False,
    "debug": None,
    "log_file": os.devnull,
    "no_header": True,
    "pastebin": None,
    "xmlpath": None,
    # pytest-cov, which would otherwise erase the other processes' data.
    "cov_append": True,
    # pytest-xdist
    "dist": "no",
    "distload": False,
    "numprocesses": None,
    "tx": [],
    # pytest-html, pytest-reportlog, pytest-json-report and allure-pytest
    "htmlpath": None,
    "report_log": None,
    "json_report": False,
    "clean_alluredir": False,
}
# Options that a plugin settles at random as it starts.
_DRAWN_OPTIONS = ("randomly_seed", "random_order_seed")


class Starter(Protocol):
    def start(self) -> Handle: ...

    def warm(self) -> None:
        """Another child will be needed."""

    def close(self) -> None: ...


class Forker:
    def __init__(self, session: pytest.Session, duties: Duties, observer: Observer) -> None:
        self._session = session
        self._duties = duties
        self._observer = observer

    def start(self) -> Handle:
        config = self._session.config
        (child_reads, parent_writes), (parent_reads, child_writes) = make_pipe(), make_pipe()
        link = Link(parent_reads, parent_writes)

        def main(process: Process) -> None:
            box = process.box
            compat.redirect_console(config, box.open("console.out"), box.open("console.err"))
            compat.capture_into(config, box.open("capture.out"), box.open("capture.err"), keep=False)
            Child(self._session, Link(child_reads, child_writes), box, self._duties, self._observer).serve()

        try:
            return Handle(config, Process.fork(main), link)
        finally:
            os.close(child_reads)
            os.close(child_writes)

    def warm(self) -> None:
        """A fork is too quick to need it."""

    def close(self) -> None:
        """Nothing waits."""


class Spawner:
    """Starts pytest anew with the same arguments. The child collects every file, as importing one can affect others."""

    def __init__(self, config: pytest.Config, invocation: Invocation) -> None:
        self._config = config
        self._invocation = invocation
        self._spares: deque[Handle] = deque()
        self._go: m.Go | None = None

    def release(self, shared: dict[str, Any]) -> None:
        """Let children go past their conftests, now that this process has begun its session."""
        option, workerinput = self._config.option, compat.worker_input(self._config)
        drawn = {name: getattr(option, name) for name in _DRAWN_OPTIONS if hasattr(option, name)}
        self._go = m.Go(drawn, workerinput and {k: v for k, v in workerinput.items() if k != "mps"}, shared)
        for spare in self._spares:
            spare.send(self._go)

    def start(self) -> Handle:
        self.warm()
        return self._spares.popleft()

    def start_with(self, **shared: object) -> Handle:
        """A child that is told something else than the others."""
        assert self._go is not None
        handle = self._spawn()
        handle.send(self._go._replace(shared={**self._go.shared, **shared}))
        return handle

    def warm(self) -> None:
        if not self._spares:
            self._spares.append(self._spawn())
            if self._go is not None:
                self._spares[-1].send(self._go)

    def _spawn(self) -> Handle:
        (child_reads, parent_writes), (parent_reads, child_writes) = make_pipe(), make_pipe()
        try:
            box = Blackbox.create()
            command, environ = relaunch_command(self._invocation, Handoff("child", str(box.folder), {}))
            process = Process.spawn(command, environ, box, {_CHILD_READS: child_reads, _CHILD_WRITES: child_writes})
        finally:
            os.close(child_reads)
            os.close(child_writes)
        return Handle(self._config, process, Link(parent_reads, parent_writes))

    def close(self) -> None:
        while self._spares:
            self._spares.pop().kill()


class Spawned:
    """The other end of Spawner: turns a new pytest process into a child."""

    def __init__(self, config: pytest.Config, box: Blackbox) -> None:
        disable_core_dumps()
        self._config = config
        self._box = box
        self._link = Link(move_high(_CHILD_READS), move_high(_CHILD_WRITES))
        self.duties: Duties
        _mute(config.known_args_namespace)

    def wait_for_release(self) -> dict[str, Any]:
        go = self._link.receive()
        assert isinstance(go, m.Go)
        _mute(self._config.option)
        vars(self._config.option).update(go.options)
        if go.workerinput is not None:
            compat.pose_as_worker(self._config, go.workerinput)
        return go.shared

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        Child(session, self._link, self._box, self.duties).serve()


def _mute(options: argparse.Namespace) -> None:
    vars(options).update({name: value for name, value in _SUPERVISOR_ONLY.items() if hasattr(options, name)})
