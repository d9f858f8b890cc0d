"""Each test's turn in pytest's protocol: it runs here, or its outcome is already known and is reported."""

import contextlib
import errno
import traceback
from collections.abc import Generator, Iterator
from typing import NamedTuple, NoReturn

import pytest

from pytest_mps.compat.pytest import item_hooks_through
from pytest_mps.manifest.matching import Expectation
from pytest_mps.manifest.verdict import explains
from pytest_mps.model.outcomes import Outcome, Phase
from pytest_mps.model.records import Record
from pytest_mps.process.crash_reporter import crash_reporter_avoided
from pytest_mps.protocol import events as e
from pytest_mps.session.collection import ImportItem
from pytest_mps.session.context import Context
from pytest_mps.session.health.global_state import LeakWatch
from pytest_mps.session.health.recycle import Recycler
from pytest_mps.session.resume.item_index import ItemIndex
from pytest_mps.session.resume.item_keys import keys_of, stable_id
from pytest_mps.session.resume.journaling import JournalWriter
from pytest_mps.session.resume.replay import apply_side_effect
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.attempt import Attempt, Step, final_steps
from pytest_mps.session.runtest.deferred import DeferringHooks, settle_subtests
from pytest_mps.session.runtest.final_reports import import_steps, make_report, steps_for
from pytest_mps.session.runtest.planning import Plan, Route, plan_for
from pytest_mps.session.runtest.report_data import attach, project_of
from pytest_mps.session.runtest.time_limits import time_limits_of
from pytest_mps.session.runtest.verdict import has_outcome, judged


class PlannedTest(NamedTuple):
    """A test, with its number in the journal."""

    test: int
    plan: Plan


class Runner:
    """Wraps the protocol, and leaves the running of a test to whichever plugin would do it without us.

    A test that is not listed is logged as it runs. The reports of a listed one are held until it is over and judged.
    """

    def __init__(
        self,
        session: pytest.Session,
        context: Context,
        state: RunState,
        item_index: ItemIndex,
        recycler: Recycler,
    ) -> None:
        self._session = session
        self._context = context
        self._state = state
        self._item_index = item_index
        self._recycler = recycler
        self._journal_writer = JournalWriter(session.config, state, item_index)
        self._process = f"{context.link.run_dir.folder.name}-{context.link.launch.number}"
        self._turns: dict[int, PlannedTest] = {}
        self._unreported: tuple[PlannedTest, bool] | None = None
        self._during_test = contextlib.ExitStack()
        rerun = context.link.launch.rerun
        self._leak_watch = LeakWatch(project_of(session.config)) if rerun and rerun.until_leak else None
        # The test whose turn it is and its attempt, if it has its outcome without running here.
        self._settled: tuple[PlannedTest, Attempt] | None = None

    @property
    def plugins(self) -> tuple[object, ...]:
        return *filter(None, [self._leak_watch]), self._journal_writer, self

    @property
    def leaks(self) -> tuple[str, ...]:
        """The global state that the last test has left changed, if that is watched."""
        return self._leak_watch.leaks if self._leak_watch else ()

    def planned_test(self, test: int) -> PlannedTest:
        """Return the plan for a test number."""
        if test not in self._turns:
            self._turns[test] = PlannedTest(test, plan_for(self._item_index.items[test], self._context))
        return self._turns[test]

    def run_unreported(self, turn: PlannedTest, nextitem: pytest.Item | None = None, trial: bool = False) -> None:
        """Run a test for the journal alone."""
        self._unreported = turn, trial
        self._session.config.hook.pytest_runtest_protocol(item=turn.plan.item, nextitem=nextitem)
        self._unreported = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        try:
            with self._unreported_run(*self._unreported) if self._unreported else self._take_turn(item):
                return (yield)
        except (OSError, ValueError) as error:
            if self._context.link.guarded and _lost_a_file(error):
                self._context.link.give_up(traceback.format_exc())  # The test has closed pytest's own files.
            raise
        finally:
            self._during_test.close()
            self._journal_writer.end()
            self._settled = None

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_instead(self, nextitem: pytest.Item | None) -> bool | None:
        """Take the protocol over, inside every plugin's wrapper, for a test that is not to run here."""
        if self._settled:
            self._report_without_running(*self._settled, nextitem)
        return True if self._settled or (self._recycler.stopped and not self._unreported) else None

    def finish_unannounced_tests(self) -> None:
        """Give their results to the tests that a plugin has run outside their protocol. No entry can apply to them."""
        for test, steps in self._journal_writer.unannounced_tests():
            turn = PlannedTest(
                test, self.planned_test(test).plan._replace(expectation=Expectation(), route=Route.IN_PLACE)
            )
            if has_outcome(turn.plan, attempt := Attempt(steps, self._process)):
                self._journal_writer.finish(self._result(turn, attempt, self._judged(turn.plan, attempt), steps))

    def _take_turn(self, item: pytest.Item) -> contextlib.AbstractContextManager[None]:
        test = self._item_index.number_of(item, self._state.results)
        if test is None:
            (key,) = keys_of([item])
            self._state.write(e.Added(key))
            test = self._item_index.add(item, key)
        turn = self.planned_test(test)
        item.config.hook.pytest_mps_test_is_next()
        if (attempt := self.settled_attempt(turn)) is not None:
            self._settled = turn, attempt
            return contextlib.nullcontext()
        item.config.hook.pytest_mps_test_will_run()
        self._recycler.admit(turn.plan)
        if self._recycler.stopped:
            return contextlib.nullcontext()
        # A retry must not repeat reports, nor the start of a test whose first try came to nothing.
        held = turn.plan.expectation.entry or self._context.settings.retries or self._state.open_test == test
        return self._deferred_run(turn) if held else self._logged_run(turn)

    def settled_attempt(self, turn: PlannedTest) -> Attempt | None:
        """Return the attempt that gives the test its outcome. None if it has to run, or to run again."""
        plan = turn.plan
        if isinstance(plan.item, ImportItem) and plan.route is Route.IMPORT:
            return Attempt(import_steps(plan.item), crash=plan.item.crash, phase=Phase.IMPORT)
        if plan.route is Route.NOT_RUN:
            return Attempt([Step(make_report(plan.item, "setup", "skipped"))])
        attempts = self._attempts_that_count(turn)
        return attempts[-1] if attempts and has_outcome(plan, attempts[-1]) and not self.wants_retry(turn) else None

    def wants_retry(self, turn: PlannedTest) -> bool:
        """Return whether the last attempt was an unexpected crash or timeout, and --mps-retries allows another."""
        attempts = self._attempts_that_count(turn)
        if not attempts or not attempts[-1].crash or len(attempts) > self._context.settings.retries:
            return False
        return self._judged(turn.plan, attempts[-1]).verdict == "failed"

    def attempts_of(self, turn: PlannedTest) -> list[Attempt]:
        """Return a test's attempts, but for one without the rest of the suite that did not end as listed."""
        attempts = self._state.attempts.get(turn.test, [])
        return [attempt for attempt in attempts if not attempt.in_own_file or self._went_as_listed(turn.plan, attempt)]

    def _attempts_that_count(self, turn: PlannedTest) -> list[Attempt]:
        """Return a test's attempts, but for a known crash's early runs alone that did not end as listed."""
        attempts = self.attempts_of(turn)
        if turn.plan.route is not Route.KNOWN_CRASH:
            return attempts
        return [attempt for attempt in attempts if not attempt.unreported or self._went_as_listed(turn.plan, attempt)]

    def _went_as_listed(self, plan: Plan, attempt: Attempt) -> bool:
        record = self._judged(plan, attempt)
        return record.outcome is not Outcome.SKIP and explains(plan.listed._replace(exact=False), record)

    def lacks_earlier_tests(self, turn: PlannedTest) -> bool:
        """Return whether a known crash has had one try, alone, and has skipped or failed there."""
        attempts = self.attempts_of(turn)
        if len(attempts) != 1 or self._attempts_that_count(turn):
            return False
        return self._judged(turn.plan, attempts[0]).outcome in (Outcome.SKIP, Outcome.FAIL)

    def _judged(self, plan: Plan, attempt: Attempt) -> Record:
        return judged(plan, attempt, self._context.settings.strict)

    def _start(self, turn: PlannedTest, unreported: bool = False, trial: bool = False) -> None:
        link, plan = self._context.link, turn.plan
        ids, listed = (plan.nodeid, stable_id(plan.item)), plan.listed.entry.outcomes if plan.listed.entry else ()
        self._state.write(
            e.Running(turn.test, self._process, *ids, listed, unreported, trial, bool(link.launch.known_crash))
        )
        is_repeat = bool(link.launch.rerun or (plan.listed.entry and plan.listed.entry.may_crash))
        self._during_test.enter_context(crash_reporter_avoided(link.run_dir, link.guarded and is_repeat))
        self._state.note_run(turn.test)
        link.status.shared.tests_started += 1
        self._context.console.start_test()
        self._recycler.progress.start_test(time_limits_of(plan.item, self._context))

    def _finish(self) -> None:
        self.finish_unannounced_tests()
        self._recycler.progress.release_fixture_values()
        self._recycler.progress.between_tests(waits=self._context.in_worker)
        self._recycler.require_room_in_journal()

    @contextlib.contextmanager
    def _logged_run(self, turn: PlannedTest) -> Iterator[None]:
        """Run a test with its reports logged as they come.

        It is over only when its protocol returns, since plugins that retry log several teardown reports.
        """
        item = turn.plan.item
        self._journal_writer.begin(turn.test, item)
        self._start(turn)
        yield
        steps = self._journal_writer.steps
        if steps and steps[-1].report.when != "teardown":  # A plugin has run it and logged no teardown.
            item.ihook.pytest_runtest_logreport(report=make_report(item, "teardown", "passed"))
        attempt = Attempt(steps, self._process)
        record = self._ran(turn, attempt)
        if has_outcome(turn.plan, attempt) and self._recycler.check_room_for(record):
            self._journal_writer.finish(self._result(turn, attempt, record, steps))
        else:
            self._state.write(e.AttemptEnded())
        self._finish()

    def _ran(self, turn: PlannedTest, attempt: Attempt) -> Record:
        record = self._judged(turn.plan, attempt)
        self._recycler.note(turn.plan, attempt, record)
        if self._context.link.guarded:
            self._session.config.hook.pytest_mps_checkpoint(config=self._session.config)
        return record

    @contextlib.contextmanager
    def _deferring(self, turn: PlannedTest, attempt: Attempt) -> Iterator[None]:
        def keep(step: Step) -> None:
            if attempt.unreported:
                settle_subtests(self._session.config, attempt.steps)
            self._state.write(e.Deferred(self._journal_writer.serialized(step.report), step.data))

        with item_hooks_through(self._session, lambda hooks: DeferringHooks(hooks, attempt.steps, keep)):
            yield

    @contextlib.contextmanager
    def _deferred_run(self, turn: PlannedTest) -> Iterator[None]:
        attempt = Attempt(process=self._process)
        self._log_start(turn)
        self._start(turn)
        with self._deferring(turn, attempt):
            yield
        self._ran(turn, attempt)
        self._state.write(e.AttemptEnded())
        self._recycler.progress.between_tests()
        if has_outcome(turn.plan, attempt):
            self._report(turn, attempt, [*self._attempts_that_count(turn), attempt])
        self._finish()

    @contextlib.contextmanager
    def _unreported_run(self, turn: PlannedTest, trial: bool) -> Iterator[None]:
        attempt = Attempt(process=self._process, unreported=True)
        self._journal_writer.begin(turn.test, turn.plan.item)
        if self._leak_watch:
            self._leak_watch.start_test()
        self._start(turn, unreported=True, trial=trial)
        with self._deferring(turn, attempt):
            yield
        record = self._ran(turn, attempt)
        if self._leak_watch:
            self._leak_watch.finish_test()
        result = self._result(turn, attempt, record, attempt.steps)._replace(leaks=self.leaks)
        self._state.write(e.AttemptEnded(result if self._context.link.launch.rerun else None))
        self._finish()

    def _result(self, turn: PlannedTest, attempt: Attempt, record: Record, steps: list[Step]) -> e.Result:
        divergence = next(filter(None, (step.data.divergence for step in attempt.steps)), None)
        retried = attempt.steps[: len(attempt.steps) - len(final_steps(attempt.steps))]
        explained = [*retried, *(steps if record.verdict == "failed" else ())]
        failures = tuple((step.report.nodeid, str(step.report.when)) for step in explained if step.is_own_failure)
        key, apart = self._item_index.keys[turn.test], attempt.unreported or turn.plan.route is Route.OWN_PROCESS
        if unskipped := self._state.unskipped.get(turn.test):
            record = record._replace(unskipped=tuple(dict.fromkeys(unskipped)))
        return e.Result(turn.test, key, record, attempt.process, failures, attempt.crash, divergence, apart)

    def _log_start(self, turn: PlannedTest) -> None:
        item = turn.plan.item
        self._journal_writer.begin(turn.test, item)
        if self._state.open_test != turn.test:
            item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)

    def _report_without_running(self, turn: PlannedTest, attempt: Attempt, nextitem: pytest.Item | None) -> None:
        self._recycler.progress.between_tests()
        self._log_start(turn)
        self._report(turn, attempt, self._attempts_that_count(turn))
        self._recycler.tear_down_for(nextitem)
        self._finish()

    def _report(self, turn: PlannedTest, attempt: Attempt, tries: list[Attempt]) -> None:
        plan, item = turn.plan, turn.plan.item
        record = self._judged(plan, attempt)
        if not self._recycler.check_room_for(record):
            return
        record = record._replace(retried=tuple(_how_it_ended(self._judged(plan, tried)) for tried in tries[:-1]))
        steps = steps_for(plan, attempt, record)
        for effect in attempt.side_effects:
            apply_side_effect(item.config, effect)
        for step in (step for step in steps if not step.logged):
            attach(step.report, step.data)
            item.ihook.pytest_runtest_logreport(report=step.report)
            if step.report.failed and (step.call or attempt.crash or attempt.unreported):
                call = step.call or _failed_call(step.report)
                item.ihook.pytest_exception_interact(node=item, call=call, report=step.report)
        self._journal_writer.finish(self._result(turn, attempt, record, steps))
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _lost_a_file(error: Exception) -> bool:
    return error.errno == errno.EBADF if isinstance(error, OSError) else "closed file" in str(error)


def _how_it_ended(record: Record) -> str:
    last_words = "".join(f": {line}" for line in record.message.splitlines()[-1:])
    return f"{record.outcome} in {record.phase}: {record.ending}{last_words}"


def _failed_call(report: pytest.TestReport) -> pytest.CallInfo[None]:
    """Make an exception for `pytest_exception_interact`, from which IDEs learn of an error outside the call."""

    def fail() -> NoReturn:
        pytest.fail(report.longreprtext, pytrace=False)

    return pytest.CallInfo.from_call(fail, report.when)
