"""The hooks of xdist's controller and of its workers."""

import contextlib
import pickle
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_mps.compat.pytest import worker_input
from pytest_mps.manifest import moves
from pytest_mps.model.run_info import Fault, RunInfo
from pytest_mps.protocol import events as e
from pytest_mps.protocol.journal import Journal
from pytest_mps.protocol.launch import XDIST_KEY, WorkerInput, read_worker_input
from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.protocol.status import Stage
from pytest_mps.session.context import Context
from pytest_mps.session.resume.state import RunState
from pytest_mps.system import disk


def pytest_mps_option_overrides(is_rerun: bool) -> dict[str, object]:
    return {"dist": "no", "distload": False, "numprocesses": None, "tx": []} if is_rerun else {}


def pytest_mps_make_loop(context: Context, state: RunState) -> object:
    option = context.config.option
    distributes = getattr(option, "dist", "no") != "no" and option.tx and not option.collectonly
    return Controller(context, state) if distributes and not context.in_worker else None


def pytest_mps_before_loop(context: Context, state: RunState) -> None:
    if context.in_worker:
        context.config.pluginmanager.register(Outbox(context.config))
        context.config.pluginmanager.register(ShareAhead(context, state))


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """Send what a worker has learned along with its other output. Its guard adds the crashes and faults."""
    if (output := getattr(session.config, "workeroutput", None)) is not None:
        output[XDIST_KEY] = pickle.dumps(session.config.hook.pytest_mps_run_info() or RunInfo())


class Controller:
    """Briefs the workers, and gathers their results and findings."""

    def __init__(self, context: Context, state: RunState) -> None:
        self._context = context
        self._state = state
        self._info = RunInfo()
        self._each_runs_all = context.config.option.dist == "each"
        self._selections_to_come = 1

    def pytest_mps_run_info(self) -> RunInfo:
        return self._info

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """Decide whether tests run ahead, which needs a folder that all workers see."""
        local = all(spec.popen and not spec.via for spec in specs)
        self._info = RunInfo(runs_ahead=local and not self._each_runs_all)
        self._selections_to_come = len(specs) if self._each_runs_all else 1

    def pytest_configure_node(self, node: Any) -> None:
        context, link = self._context, self._context.link
        probed = context.machine.probed if node.gateway.spec.popen else {}
        seed, folder = link.invocation.hash_seed, str(link.run_dir.folder)
        shared_input = WorkerInput(context.manifest_text, seed, folder, probed, self._info.runs_ahead)
        node.workerinput[XDIST_KEY] = pickle.dumps(shared_input)

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if self._selections_to_come:
            self._selections_to_come -= 1
            self._state.write(e.Selected(dict(enumerate(ids))))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """Lift this process's time limit. The workers' guards keep the time."""
        self._context.link.status.enter(Stage.BETWEEN_TESTS, 0)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._context.settings.results:
            self._state.write(e.InWorker(nodeid, is_running=True))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if self._context.settings.results:
            self._state.write(e.InWorker(nodeid, is_running=False))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if data := vars(report).pop(XDIST_KEY, None):
            result = pickle.loads(data)
            self._state.write(e.TestFinished(result))
            self._context.config.hook.pytest_mps_test_finished(result=result)

    @pytest.hookimpl(trylast=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if not hasattr(node, "workeroutput"):
            self._state.add(Fault(f"<session>::<worker {node.gateway.id}>", "crash", f"crash of the worker: {error}"))
        if (data := getattr(node, "workeroutput", {}).get(XDIST_KEY)) is None:
            return
        info, events = pickle.loads(data)
        for event in events:
            self._state.write(event)
            if fault := event.fault if isinstance(event, e.Crashed) else event:
                self._state.faults.setdefault(fault.identity, fault)
        self._info = self._info.merged(info)
        moves.follow(self._context.expectations, info.moves)
        if (stop := self._info.stop) and stop.code == pytest.ExitCode.USAGE_ERROR:
            raise pytest.UsageError(stop.message)


class Outbox:
    """In a worker, keeps a teardown report back until its test is over, so that the result can travel with it."""

    def __init__(self, config: pytest.Config) -> None:
        self._waiting: list[tuple[str, dict[str, Any]]] = []
        (interactor,) = (p for p in config.pluginmanager.get_plugins() if type(p).__name__ == "WorkerInteractor")
        self._send = getattr(interactor, "sendevent")  # noqa: B009 - xdist defines the class as the worker starts
        vars(interactor)["sendevent"] = self._hear

    def _hear(self, name: str, **arguments: Any) -> None:
        # The answer to a request to give tests back comes from another thread, at any time.
        if name not in ("logfinish", "warning_recorded", "unscheduled"):
            self._flush()
        is_teardown = name == "testreport" and arguments["data"]["when"] == "teardown"
        if is_teardown or (self._waiting and name in ("logfinish", "warning_recorded")):
            self._waiting.append((name, arguments))
        else:
            self._send(name, **arguments)

    def pytest_mps_test_finished(self, result: e.Result) -> None:
        if self._waiting:
            self._waiting[0][1]["data"][XDIST_KEY] = pickle.dumps(result)
        self._flush()

    def _flush(self) -> None:
        while self._waiting:
            name, arguments = self._waiting.pop(0)
            self._send(name, **arguments)


class ShareAhead:
    """In a worker, picks its share of the tests that run ahead, and exchanges their attempts with the other workers.

    No worker is given a test before all have published: each one's guard keeps its collection back until then.
    """

    def __init__(self, context: Context, state: RunState) -> None:
        workerinput = worker_input(context.config) or {}
        shared_input = read_worker_input(workerinput)
        self._name, self._count = str(workerinput["workerid"]), int(workerinput["workercount"])
        self._own_journal = context.link.run_dir.folder / context.link.launch.journal
        self._state = state
        # None if no test runs ahead.
        self._folder = Path(shared_input.folder) if shared_input and shared_input.runs_ahead else None
        self._to_adopt = False

    def pytest_mps_share_ahead(self, items: Mapping[int, pytest.Item]) -> list[int]:
        """Deal by file or `xdist_group`, so that the tests of one never run at the same time."""
        marks = {test: item.get_closest_marker("xdist_group") for test, item in items.items()}
        groups = {test: f"{mark.args}{mark.kwargs}" if mark else str(items[test].path) for test, mark in marks.items()}
        owners = {group: f"gw{n % self._count}" for n, group in enumerate(dict.fromkeys(groups.values()))}
        return [test for test, group in groups.items() if self._folder and owners[group] == self._name]

    def pytest_mps_ran_ahead(self) -> None:
        self._to_adopt = True
        if self._folder and not (copy := self._folder / f"ahead-{self._name}").exists():
            with disk.writing_temporary_files():
                shutil.copyfile(self._own_journal, copy)

    def pytest_mps_test_is_next(self) -> None:
        if self._folder and self._to_adopt:
            self._to_adopt = False
            with contextlib.closing(RunDir(self._folder)) as shared:
                for copy in sorted(self._folder.glob("ahead-*")):
                    if copy.name != f"ahead-{self._name}":
                        self._state.adopt_attempts(Journal(shared, copy.name).read())
