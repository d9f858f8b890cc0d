"""The test loop of a process that may be the run's first, a successor, or one for a single job."""

from collections.abc import Generator
from itertools import chain, pairwise
from pathlib import Path

import pytest

from pytest_mps.compat.pytest import backdate_session, base_temp, use_base_temp
from pytest_mps.devices.forking import choose_start
from pytest_mps.model.errors import InputError
from pytest_mps.model.run_info import RunInfo, Stop
from pytest_mps.protocol import events as e
from pytest_mps.protocol.launch import Rerun
from pytest_mps.protocol.run_dir import COLLECTION
from pytest_mps.protocol.status import Stage
from pytest_mps.session.collection import CollectionNotes, ImportItem
from pytest_mps.session.context import Context
from pytest_mps.session.health.device_sync import DeviceSync
from pytest_mps.session.health.fatal_fixtures import FatalFixtures
from pytest_mps.session.health.recycle import Recycler
from pytest_mps.session.moved_tests import MovedTests
from pytest_mps.session.resume.fork_server import leave_fork_server
from pytest_mps.session.resume.item_index import ItemIndex, MissingItem
from pytest_mps.session.resume.replay import Replayer, streams_muted
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.ahead import RunAhead
from pytest_mps.session.runtest.report_data import ErrorNotes
from pytest_mps.session.runtest.runner import Runner
from pytest_mps.system.posix import CAN_GUARD


class TestLoop:
    """Takes up the run where the journal ends.

    1. It numbers the tests as the first process did, and replays what has been reported, with the terminal hidden.
    2. If forking works, it leaves a fork server behind. Each of its successors goes on from here.
    3. If a known crash or an isolated test is still to run ahead of the others, it runs that one and ends.
    4. Otherwise the remaining tests run in place. With nothing replayed, that is pytest's own loop.
    """

    def __init__(self, context: Context, state: RunState, notes: CollectionNotes, moved: MovedTests) -> None:
        self._context = context
        self._link = context.link
        self._state = state
        self._notes = notes
        self._moved = moved
        self._collection: e.Collection | None = context.link.run_dir.load(COLLECTION)
        self._refusal: InputError | None = None
        self._recycler: Recycler | None = None
        self._item_index: ItemIndex

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_runtestloop")
    def pytest_runtestloop_around(self, session: pytest.Session) -> Generator[None, object, object]:
        """Prepare for the tests in a wrapper, so that they are journalled even if another plugin takes the loop."""
        config, launch = session.config, self._link.launch
        fatal_errors = session.testsfailed and not config.getoption("continue_on_collection_errors")
        if config.option.collectonly or (
            fatal_errors and not (self._collection or self._context.in_worker or launch.rerun)
        ):
            return (yield)
        runner = self._prepare(session)
        try:
            return (yield)
        finally:
            runner.finish_unannounced_tests()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        return self._run_in_place(session, self._recycler) if self._recycler else None

    def _prepare(self, session: pytest.Session) -> Runner:
        launch = self._link.launch
        if launch.rerun:
            self._start_rerun(session)
        else:
            self._resume(session)
        if self._link.control:
            self._link.control.close()
        runner, recycler = self._register_plugins(session)
        if rerun := self._link.launch.rerun:
            self._rerun(rerun, runner, recycler)
        ahead = RunAhead(self._context, self._state, self._item_index, runner, recycler)
        if crash := self._link.launch.known_crash:
            ahead.run_in_own_file(crash.test)
        self._plan(ahead, recycler)
        ahead.run_next()
        try:
            if not recycler.stopped:
                session.config.hook.pytest_mps_ran_ahead()
        except InputError as error:
            recycler.stop(Stop(str(error)))
        return runner

    def _resume(self, session: pytest.Session) -> None:
        config, state, collection = session.config, self._state, self._collection
        self._link.status.enter(Stage.STARTUP, self._context.settings.finish_timeout)
        item_index = self._item_index = ItemIndex(session, collection.keys if collection else None)
        replayer = Replayer(session, item_index)

        def catch_up(forked: bool) -> None:
            known = len(state.added)
            state.catch_up()
            item_index.adopt(state.added[known:])
            # An xdist worker's earlier reports are with the controller.
            with streams_muted(config, files_are_open=forked):
                replayer.replay(() if self._context.in_worker else state.unreplayed)
            state.unreplayed.clear()

        backdate_session(config, self._context.seconds_late)
        if collection:
            catch_up(forked=False)
            for key in item_index.unnumbered if self._context.reports_run else ():
                state.add(e.Added(key))
                state.write(e.Selected({len(collection.keys) + len(state.added) - 1: key.nodeid}))
            item_index.adopt(state.added[len(item_index.keys) - len(collection.keys) :])
            session.items[:], session.testscollected = item_index.items, len(item_index.items)
        else:
            collection = e.Collection(item_index.keys, self._base_temp(config), self._choose_start(), self._moved.moves)
            self._save(collection)
            if self._context.reports_run:
                state.write(e.Selected({test: item.nodeid for test, item in enumerate(item_index.items)}))
        state.journal.skip_to_end()
        if collection.start[0] == "fork" and self._link.launch.group:
            leave_fork_server(session, self._context, lambda: catch_up(forked=True))
        if state.last_run:
            self._use_own_temp(config, collection.base_temp)
        self._context.console.unmute()

    def _save(self, collection: e.Collection) -> None:
        self._collection = collection
        try:
            self._link.run_dir.save(COLLECTION, collection)
        except InputError as error:
            self._link.launch = self._link.launch._replace(stop=Stop(str(error)))

    def _base_temp(self, config: pytest.Config) -> str:
        try:
            return str(base_temp(config) or "") if self._link.guarded else ""
        except OSError:
            return ""  # The first test that needs the folder says why.

    def _use_own_temp(self, config: pytest.Config, base: str) -> None:
        """Use a temporary folder of this process's own: a session fixture may make one of a fixed name in each."""
        if base:
            folder = Path(base, f"process-{self._link.launch.number}")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            use_base_temp(config, folder)

    def _choose_start(self) -> tuple[str, str]:
        context = self._context
        if context.settings.isolate == "off":
            return "", ""
        self._link.status.enter(Stage.STARTUP, 0)  # The trial has its own limits.
        try:
            return choose_start(context.settings.start, context.devices)
        except InputError as error:
            self._refusal = error  # An unusable device is the better explanation, and is looked for first.
            return "", ""

    def _start_rerun(self, session: pytest.Session) -> None:
        method = self._collection.start[0] if self._collection else self._choose_start()[0]
        if method == "fork" and self._link.launch.group:
            leave_fork_server(session, self._context, lambda: None)
        assert self._link.launch.rerun is not None
        self._item_index = ItemIndex(session, self._link.launch.rerun.keys)
        self._use_own_temp(session.config, self._base_temp(session.config))

    def _register_plugins(self, session: pytest.Session) -> tuple[Runner, Recycler]:
        """Register the plugins that run tests. Being the last, their hooks come before those of every conftest."""
        context, settings, manager = self._context, self._context.settings, session.config.pluginmanager
        device_sync = DeviceSync(context.selection, settings.default_device, context.console.new_stderr)
        recycler = self._recycler = Recycler(session, context, self._state, self._item_index, device_sync)
        runner = Runner(session, context, self._state, self._item_index, recycler)
        manager.register(device_sync)
        session.config.hook.pytest_mps_before_loop(session=session, context=context, state=self._state)
        fatal_fixtures = FatalFixtures(self._item_index, self._state, runner, recycler)
        for plugin in (ErrorNotes(), recycler.progress, fatal_fixtures, *runner.plugins):
            manager.register(plugin)
        recycler.progress.between_tests()
        return runner, recycler

    def _rerun(self, rerun: Rerun, runner: Runner, recycler: Recycler) -> None:
        """Rerun tests, then exit.

        Stop short of a test that is missing, after a leak, or once the device is unusable.
        """
        if not isinstance(self._item_index.items[0], ImportItem | MissingItem):
            recycler.require_devices()
        items = self._item_index.items
        for test, following in zip(rerun.turns, [*rerun.turns[1:], None], strict=True):
            if isinstance(items[test], MissingItem) or runner.leaks or recycler.is_broken():
                break
            # pytest would not tear a test down for itself.
            runner.run_unreported(
                runner.planned_test(test), None if following in (None, test) else items[following or 0]
            )
        recycler.exit_for_successor()

    def _plan(self, ahead: RunAhead, recycler: Recycler) -> None:
        context, state = self._context, self._state
        if stop := self._link.launch.stop:
            recycler.stop(stop)
        elif state.planned is None:
            try:
                # On Windows a suite's own --device is left to the suite.
                if context.settings.isolate == "off" and (CAN_GUARD or not context.selection.from_suite_option):
                    context.machine.require(context.devices)
                recycler.require_devices()
                if self._refusal:
                    raise self._refusal
            except InputError as error:
                recycler.refuse(error)
            if not recycler.stopped:
                state.add(ahead.plan())
                context.config.hook.pytest_mps_planned()
        if state.planned:
            context.machine.probed.update(state.planned.probed)

    def _run_in_place(self, session: pytest.Session, recycler: Recycler) -> bool | None:
        state = self._state
        if self._context.in_worker:
            recycler.progress.between_tests(waits=True)
            return True if recycler.stopped else None
        if not (state.results or recycler.stopped or state.tests_are_over or self._lost_a_file(session)):
            return None
        items = self._item_index.items
        left = [test for test in range(len(items)) if test not in state.results]
        if left and state.tests_are_over:
            session.shouldstop = session.shouldstop or "the run was ending when its process died"
        for item, following in pairwise(chain((items[test] for test in left), [None])):
            if session.shouldfail or session.shouldstop:
                break
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True

    def _lost_a_file(self, session: pytest.Session) -> bool:
        """Return whether a successor has a collection error, over which pytest's own loop would refuse to start."""
        return bool(self._link.launch.number and session.testsfailed)

    def pytest_mps_run_info(self) -> RunInfo:
        state, recycler = self._state, self._recycler
        method, reason = self._collection.start if self._collection else ("", "")
        notices = [*dict.fromkeys(state.notices), *(recycler.memory.notices() if recycler else ())]
        for function in self._item_index.unsure if recycler else ():
            notices.append(
                f"The ids of {function} differ from process to process. As many of its tests ran as were collected, "
                "but an id may stand for other parameters than at first. Give them fixed ids and a fixed order."
            )
        return RunInfo(
            scope=self._notes.scope(),
            start=f"{method} ({reason})" if method else "",
            notices=tuple(notices),
            moves=self._moved.moves,
            stop=recycler.stopped if recycler else None,
        )
