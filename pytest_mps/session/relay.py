"""The test loop of a process that may be the run's first, a successor, or one for a single job."""

from collections.abc import Generator
from itertools import chain, pairwise
from pathlib import Path

import pytest

from pytest_mps import compat
from pytest_mps.devices.fallback import fallback_in_effect
from pytest_mps.devices.forking import choose_start
from pytest_mps.diagnosis.tracing import start_tracer
from pytest_mps.model.errors import InputError
from pytest_mps.model.findings import Findings, Stop
from pytest_mps.process.status import Stage
from pytest_mps.process.system import CAN_GUARD
from pytest_mps.report.wording import count
from pytest_mps.session import events as e
from pytest_mps.session.attachment import ErrorNotes, project_of
from pytest_mps.session.collection import CollectionNotes, ImportItem
from pytest_mps.session.context import Context
from pytest_mps.session.dead_fixtures import DeadFixtures
from pytest_mps.session.device_watch import DeviceWatch
from pytest_mps.session.distributed import Outbox, SharedAhead, briefing_in
from pytest_mps.session.fork_server import leave_fork_server
from pytest_mps.session.history import History
from pytest_mps.session.inspection import Comparison, FallbackAudit
from pytest_mps.session.lifetime import Lifetime
from pytest_mps.session.orders import Rerun
from pytest_mps.session.planning import Route, isolates_every_test
from pytest_mps.session.recorder import Recorder
from pytest_mps.session.replay import Replayer
from pytest_mps.session.roster import MissingItem, Roster
from pytest_mps.session.runner import Runner


class Relay:
    """Takes up the run where the journal ends.

    1. It numbers the tests as the first process did, and replays what has been reported, with the terminal hidden.
    2. If forking works, it leaves a fork server behind. Each of its successors goes on from here.
    3. If a known crash or an isolated test is still to run ahead of the others, it runs that one and ends.
    4. Otherwise the remaining tests run in place. With nothing replayed, that is pytest's own loop.
    """

    def __init__(self, context: Context, history: History, notes: CollectionNotes, recorder: Recorder | None) -> None:
        self._context = context
        self._handoff = context.handoff
        self._history = history
        self._notes = notes
        self._recorder = recorder
        self._collection: e.Collection | None = context.handoff.box.load(e.COLLECTION)
        self._refusal: InputError | None = None
        self._lifetime: Lifetime | None = None
        self._unseen_snapshots = False
        self._roster: Roster
        briefing = briefing_in(compat.worker_input(context.config))
        self._shared_ahead = (
            SharedAhead(context, history, briefing.folder) if briefing and briefing.runs_ahead else None
        )

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_runtestloop")
    def pytest_runtestloop_around(self, session: pytest.Session) -> Generator[None, object, object]:
        """A wrapper, so that tests are journalled even if another plugin takes the loop."""
        config, order = session.config, self._handoff.order
        fatal_errors = session.testsfailed and not config.getoption("continue_on_collection_errors")
        if config.option.collectonly or (
            fatal_errors and not (self._collection or self._context.in_worker or order.rerun)
        ):
            return (yield)
        runner = self._prepare(session)
        try:
            return (yield)
        finally:
            runner.finish_unannounced_tests()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        return self._run_in_place(session, self._lifetime) if self._lifetime else None

    def _prepare(self, session: pytest.Session) -> Runner:
        order = self._handoff.order
        if order.rerun:
            self._start_rerun(session)
        else:
            self._resume(session)
        if self._handoff.control:
            self._handoff.control.close()
        runner, lifetime = self._equip(session)
        if rerun := self._handoff.order.rerun:
            self._rerun(rerun, runner, lifetime)
        self._plan(runner, lifetime)
        self._run_ahead(runner, lifetime)
        if self._shared_ahead and not lifetime.stopped:
            try:
                self._shared_ahead.publish()
            except InputError as error:
                lifetime.stop(Stop(str(error)))
            session.config.pluginmanager.register(self._shared_ahead)
        return runner

    def _resume(self, session: pytest.Session) -> None:
        config, history, collection = session.config, self._history, self._collection
        self._handoff.status.enter(Stage.STARTUP, self._context.settings.finish_timeout)
        roster = self._roster = Roster(session, collection.keys if collection else None)
        replayer = Replayer(session, roster, self._recorder.add if self._recorder else lambda result: None)

        def catch_up(forked: bool) -> None:
            known = len(history.added)
            history.catch_up()
            roster.adopt(history.added[known:])
            # An xdist worker's earlier reports are with the controller.
            with compat.streams_silenced(config, still_open=forked):
                replayer.replay(() if self._context.in_worker else history.unreplayed)
            history.unreplayed.clear()

        compat.backdate_session(config, self._context.seconds_late)
        if collection:
            catch_up(forked=False)
            for key in () if self._context.in_worker else roster.unnumbered:
                history.add(e.Added(key))
                history.write(e.Selected({len(collection.keys) + len(history.added) - 1: key.nodeid}))
            roster.adopt(history.added[len(roster.keys) - len(collection.keys) :])
            session.items[:], session.testscollected = roster.items, len(roster.items)
        else:
            collection = e.Collection(roster.keys, self._base_temp(config), self._choose_start())
            self._save(collection)
            if self._recorder:
                history.write(e.Selected({test: item.nodeid for test, item in enumerate(roster.items)}))
        history.journal.skip_to_end()
        # Before the fork, after which each item that is touched costs a copy of its page.
        may_have_snapshots = compat.may_have_snapshots(session)
        if collection.start[0] == "fork" and self._handoff.order.group:
            leave_fork_server(session, self._context, lambda: catch_up(forked=True))
        if self._handoff.order.number or any(isinstance(item, ImportItem) and item.unread for item in roster.items):
            self._unseen_snapshots = may_have_snapshots
            compat.keep_unseen_snapshots(config, self._unseen_snapshots)
        if self._handoff.order.number:
            compat.resume_vscode_stream()
        if history.last_run:
            self._use_own_temp(config, collection.base_temp)
        self._context.console.unmute()

    def _save(self, collection: e.Collection) -> None:
        self._collection = collection
        try:
            self._handoff.box.save(e.COLLECTION, collection)
        except InputError as error:
            self._handoff.order = self._handoff.order._replace(stop=Stop(str(error)))

    def _base_temp(self, config: pytest.Config) -> str:
        try:
            return str(compat.base_temp(config) or "") if self._handoff.guarded else ""
        except OSError:
            return ""  # The first test that needs the folder says why.

    def _use_own_temp(self, config: pytest.Config, base: str) -> None:
        """A session fixture may make a folder of a fixed name, once in each process."""
        if base:
            folder = Path(base, f"process-{self._handoff.order.number}")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            compat.use_base_temp(config, folder)

    def _choose_start(self) -> tuple[str, str]:
        context = self._context
        if context.settings.isolate == "off":
            return "", ""
        self._handoff.status.enter(Stage.STARTUP, 0)  # The trial has its own limits.
        try:
            return choose_start(context.settings.start, context.devices)
        except InputError as error:
            self._refusal = error  # An unusable device is the better explanation, and is looked for first.
            return "", ""

    def _start_rerun(self, session: pytest.Session) -> None:
        method = self._collection.start[0] if self._collection else self._choose_start()[0]
        if method == "fork" and self._handoff.order.group:
            leave_fork_server(session, self._context, lambda: None)
        assert self._handoff.order.rerun is not None
        self._roster = Roster(session, self._handoff.order.rerun.keys)
        self._use_own_temp(session.config, self._base_temp(session.config))

    def _equip(self, session: pytest.Session) -> tuple[Runner, Lifetime]:
        """Registered this late, our hooks come before those of every conftest."""
        context, settings, manager = self._context, self._context.settings, session.config.pluginmanager
        watch = DeviceWatch(context.selection, settings.default_device, context.console.new_stderr)
        lifetime = self._lifetime = Lifetime(session, context, self._history, self._roster, watch)
        outbox = Outbox(session.config) if context.in_worker else None
        listener = outbox or self._recorder
        on_result = listener.add if listener else lambda result: None
        runner = Runner(session, context, self._history, self._roster, lifetime, on_result)
        runner.before_test = DeadFixtures(self._roster, self._history, runner, lifetime).look_into_last_death
        plugins: list[object] = [watch]
        if fallback_in_effect() == "on" and not settings.audit:
            project = project_of(session.config)
            plugins.append(FallbackAudit(context.selection, watch, project, settings.fallback == "error"))
        if settings.compare:
            plugins.append(Comparison(self._lasting_folder()))
        for plugin in (*plugins, ErrorNotes(), lifetime.stages, *runner.plugins, *filter(None, [outbox])):
            manager.register(plugin)
        # We honour its marker and option.
        if forked := manager.get_plugin("pytest_forked"):
            manager.unregister(forked)
        lifetime.stages.between_tests()
        return runner, lifetime

    def _lasting_folder(self) -> str:
        briefing = briefing_in(compat.worker_input(self._context.config))
        return briefing.folder if briefing and Path(briefing.folder).is_dir() else str(self._handoff.box.folder)

    def _rerun(self, rerun: Rerun, runner: Runner, lifetime: Lifetime) -> None:
        """Ends the process. It stops short of a test that it lacks, after a leak, or once the device is unusable."""
        if not isinstance(self._roster.items[0], ImportItem | MissingItem):
            lifetime.require_devices()
        if rerun.trace:
            start_tracer(*rerun.trace)
        items = self._roster.items
        for test, following in zip(rerun.turns, [*rerun.turns[1:], None], strict=True):
            if isinstance(items[test], MissingItem) or runner.leaks or lifetime.is_broken():
                break
            # pytest would not tear a test down for itself.
            runner.run_unreported(runner.turn(test), None if following in (None, test) else items[following or 0])
        lifetime.leave()

    def _plan(self, runner: Runner, lifetime: Lifetime) -> None:
        context, history = self._context, self._history
        if stop := self._handoff.order.stop:
            lifetime.stop(stop)
        elif history.planned is None:
            try:
                # On Windows a suite's own --device is left to the suite.
                if context.settings.isolate == "off" and (CAN_GUARD or not context.selection.from_suite_option):
                    context.machine.require(context.devices)
                lifetime.require_devices()
                if self._refusal:
                    raise self._refusal
            except InputError as error:
                lifetime.refuse(error)
            if not lifetime.stopped:
                history.add(e.Planned(self._tests_ahead(runner), context.machine.findings))
        if history.planned:
            context.machine.findings.update(history.planned.probed)

    def _tests_ahead(self, runner: Runner) -> list[int]:
        """Return the tests that this process's guard runs first. When all are isolated, they may as well keep order."""
        context, items = self._context, self._roster.items
        if isolates_every_test(context) or context.config.getoption("setupshow", False):
            return []
        apart = (Route.OWN_PROCESS, Route.KNOWN_DEATH)
        ahead = [test for test in range(len(items)) if runner.turn(test).plan.route in apart]
        if context.in_worker:
            return self._shared_ahead.share({test: items[test] for test in ahead}) if self._shared_ahead else []
        reporter = context.config.pluginmanager.get_plugin("terminalreporter")
        if ahead and reporter and context.config.getoption("verbose") >= 0:
            tests = count(len(ahead), "known crash or isolated test", "known crashes and isolated tests")
            reporter.write_line(f"mps: first running {tests}, each in a process of its own")
            reporter.flush()
        return ahead

    def _run_ahead(self, runner: Runner, lifetime: Lifetime) -> None:
        """Ends the process if there is a test to run."""
        history = self._history
        for test in history.planned.ahead if history.planned and not history.results else ():
            turn, needed = runner.turn(test), self._needed_by(test, runner)
            has_run = test in history.attempts and not needed
            if has_run and (turn.plan.route is Route.KNOWN_DEATH or not runner.wants_retry(turn)):
                continue
            lifetime.require_devices()
            if lifetime.stopped or history.open_test is not None:
                return
            for earlier, following in pairwise([*needed, test]):
                runner.run_unreported(runner.turn(earlier), self._roster.items[following], trial=True)
            runner.run_unreported(turn)
            if lifetime.stopped:
                return
            lifetime.leave()

    def _needed_by(self, test: int, runner: Runner) -> list[int]:
        """For a known crash that has skipped or failed alone, the earlier tests of its file.

        In its place it would end the main process, and take from later tests what they need too.
        """
        if not runner.lacks_earlier_tests(runner.turn(test)):
            return []
        items, trials = self._roster.items, self._history.trials
        in_file = [other for other in range(test) if items[other].path == items[test].path]
        earlier = [other for other in in_file if runner.turn(other).plan.route is Route.IN_PLACE]
        return [] if any(other in trials and trials[other].death for other in earlier) else earlier

    def _run_in_place(self, session: pytest.Session, lifetime: Lifetime) -> bool | None:
        history = self._history
        if self._context.in_worker:
            lifetime.stages.between_tests(waits=True)
            return True if lifetime.stopped else None
        if not (history.results or lifetime.stopped or history.tests_are_over or self._lost_a_file(session)):
            return None
        items = self._roster.items
        left = [test for test in range(len(items)) if test not in history.results]
        if left and history.tests_are_over:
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
        """pytest's loop would refuse to start over a collection error that the first process did not have."""
        return bool(self._handoff.order.number and session.testsfailed)

    def findings(self) -> Findings:
        history, lifetime = self._history, self._lifetime
        method, reason = self._collection.start if self._collection else ("", "")
        notices = [*dict.fromkeys(history.notices), *(lifetime.memory.notices() if lifetime else ())]
        for function in self._roster.unsure if lifetime else ():
            notices.append(
                f"The ids of {function} differ from process to process. As many of its tests ran as were collected, "
                "but an id may stand for other parameters than at first. Give them fixed ids and a fixed order."
            )
        return Findings(
            scope=self._notes.scope(),
            start=f"{method} ({reason})" if method else "",
            notices=tuple(notices),
            stop=lifetime.stopped if lifetime else None,
            unseen_snapshots=self._unseen_snapshots,
        )
