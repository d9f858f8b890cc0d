"""pytest-xdist. Each worker has a guard of its own, so the controller never sees one die."""

import pickle
import shutil
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_mps import compat
from pytest_mps.devices.probe import Finding
from pytest_mps.model.device_names import Device
from pytest_mps.model.findings import Fault, Findings
from pytest_mps.process import disk
from pytest_mps.process.blackbox import Blackbox
from pytest_mps.process.journal import Journal
from pytest_mps.process.status import Stage
from pytest_mps.session import events as e
from pytest_mps.session.context import Context
from pytest_mps.session.history import History
from pytest_mps.session.orders import XDIST_KEY
from pytest_mps.session.recorder import Recorder


class Briefing(NamedTuple):
    """What all workers must agree on."""

    manifest_text: str
    hash_seed: str
    # The run's temporary folder, which outlives a worker's own.
    folder: str
    # Empty for workers on other hosts, which try their own devices.
    probed: dict[Device, Finding]
    # Whether the workers share the known crashes and isolated tests among them, and run those first.
    runs_ahead: bool


def briefing_in(workerinput: dict[str, Any] | None) -> Briefing | None:
    return pickle.loads(workerinput[XDIST_KEY]) if workerinput and XDIST_KEY in workerinput else None


class Controller:
    """Briefs the workers, and gathers their results and findings."""

    def __init__(self, context: Context, history: History, recorder: Recorder) -> None:
        self._context = context
        self._history = history
        self._recorder = recorder
        self._findings = Findings()
        self._each_runs_all = context.config.option.dist == "each"
        self._selections_to_come = 1

    def findings(self) -> Findings:
        return self._findings

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """Workers can hand each other results only through a folder that all of them see."""
        local = all(spec.popen and not spec.via for spec in specs)
        self._findings = Findings(runs_ahead=local and not self._each_runs_all)
        self._selections_to_come = len(specs) if self._each_runs_all else 1

    def pytest_configure_node(self, node: Any) -> None:
        context, handoff = self._context, self._context.handoff
        probed = context.machine.findings if node.gateway.spec.popen else {}
        seed, folder = handoff.invocation.hash_seed, str(handoff.box.folder)
        briefing = Briefing(context.manifest_text, seed, folder, probed, self._findings.runs_ahead)
        node.workerinput[XDIST_KEY] = pickle.dumps(briefing)

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if self._selections_to_come:
            self._selections_to_come -= 1
            self._history.write(e.Selected(dict(enumerate(ids))))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """The workers' guards keep the time."""
        self._context.handoff.status.enter(Stage.BETWEEN_TESTS, 0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if data := vars(report).pop(XDIST_KEY, None):
            result = pickle.loads(data)
            self._history.write(e.Finished(result))
            self._recorder.add(result)

    @pytest.hookimpl(trylast=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if not hasattr(node, "workeroutput"):
            self._history.add(Fault(f"<session>::<worker {node.gateway.id}>", "crash", f"crash of the worker: {error}"))
        if (data := getattr(node, "workeroutput", {}).get(XDIST_KEY)) is None:
            return
        findings, events = pickle.loads(data)
        for event in events:
            self._history.write(event)
            if fault := event.fault if isinstance(event, e.Died) else event:
                self._history.faults.setdefault(fault.identity, fault)
        self._findings = self._findings.merged(findings)
        if self._findings.unseen_snapshots:
            compat.keep_unseen_snapshots(self._context.config, of_syrupy=True)
        if (stop := self._findings.stop) and stop.code == pytest.ExitCode.USAGE_ERROR:
            raise pytest.UsageError(stop.message)


class Worker:
    """Sends a worker's findings and faults along with its other output."""

    def __init__(self, findings: Callable[[], Findings], history: History) -> None:
        self._findings = findings
        self._history = history

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        output = self._findings(), list(self._history.faults.values())
        compat.worker_output(session.config)[XDIST_KEY] = pickle.dumps(output)


class Outbox:
    """In a worker, keeps a teardown report back until its test is over, so that the result can travel with it."""

    def __init__(self, config: pytest.Config) -> None:
        self._waiting: list[tuple[str, dict[str, Any]]] = []
        self._send = compat.intercept_worker_events(config, self._hear)

    def _hear(self, name: str, **arguments: Any) -> None:
        if name in ("logstart", "testreport"):
            self._flush()
        is_teardown = name == "testreport" and arguments["data"]["when"] == "teardown"
        if is_teardown or (self._waiting and name in ("logfinish", "warning_recorded")):
            self._waiting.append((name, arguments))
        else:
            self._send(name, **arguments)

    def add(self, result: e.Result) -> None:
        if self._waiting:
            self._waiting[0][1]["data"][XDIST_KEY] = pickle.dumps(result)
        self._flush()

    def _flush(self) -> None:
        while self._waiting:
            name, arguments = self._waiting.pop(0)
            self._send(name, **arguments)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._flush()


class SharedAhead:
    """In a worker, its share of the tests that run ahead, and the exchange of their attempts with the other workers.

    No worker is given a test before all have published: each one's guard keeps its collection back until then.
    """

    def __init__(self, context: Context, history: History, folder: str) -> None:
        workerinput = compat.worker_input(context.config) or {}
        self._name, self._count = str(workerinput["workerid"]), int(workerinput["workercount"])
        self._own_journal = context.handoff.box.folder / context.handoff.order.journal
        self._history = history
        self._folder = Path(folder)
        self._adopted = False

    def share(self, tests: dict[int, pytest.Item]) -> list[int]:
        """Return this worker's part of `tests`. Those of one file or `xdist_group` never run at the same time."""
        marks = {test: item.get_closest_marker("xdist_group") for test, item in tests.items()}
        groups = {test: f"{mark.args}{mark.kwargs}" if mark else str(tests[test].path) for test, mark in marks.items()}
        owners = {group: f"gw{n % self._count}" for n, group in enumerate(dict.fromkeys(groups.values()))}
        return [test for test, group in groups.items() if owners[group] == self._name]

    def publish(self) -> None:
        copy = self._folder / f"ahead-{self._name}"
        if not copy.exists():
            with disk.writing_temporary_files():
                shutil.copyfile(self._own_journal, copy)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        if not self._adopted:
            self._adopted = True
            shared = Blackbox(self._folder)
            for copy in sorted(self._folder.glob("ahead-*")):
                if copy.name != f"ahead-{self._name}":
                    self._history.adopt_attempts(Journal(shared, copy.name).read())
        return (yield)
