"""Each test's turn in pytest's protocol: it runs here, or its outcome is already known and is reported."""

import contextlib
import errno
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, NoReturn

import pytest

from pytest_mps import compat
from pytest_mps.manifest.matching import Expectation
from pytest_mps.manifest.verdict import explains
from pytest_mps.model.outcomes import Outcome, Phase
from pytest_mps.model.records import Record
from pytest_mps.process.status import Counter
from pytest_mps.session import events as e
from pytest_mps.session.attachment import attach, project_of
from pytest_mps.session.attempt import Attempt, Step, final_steps
from pytest_mps.session.catalog import keys_of, stable_id
from pytest_mps.session.collection import ImportItem
from pytest_mps.session.context import Context
from pytest_mps.session.global_state import GlobalState
from pytest_mps.session.history import History
from pytest_mps.session.holding import HoldingHooks, settle_subtests
from pytest_mps.session.lifetime import Lifetime
from pytest_mps.session.limits import TimeLimits
from pytest_mps.session.observation import has_outcome, judged
from pytest_mps.session.planning import Plan, Route, plan_for
from pytest_mps.session.replay import apply_side_effect
from pytest_mps.session.reporting import import_steps, make_report, steps_for
from pytest_mps.session.roster import Roster
from pytest_mps.session.transcript import Transcript


class Turn(NamedTuple):
    """A test, with its number in the journal."""

    test: int
    plan: Plan


class Runner:
    """Wraps the protocol, and leaves the running of a test to whichever plugin would do it without us.

    A test that is not listed is logged as it runs. The reports of a listed one are held until it is over and judged.
    `Answer` is the part that takes the protocol over for a test that does not run here.
    """

    def __init__(
        self,
        session: pytest.Session,
        context: Context,
        history: History,
        roster: Roster,
        lifetime: Lifetime,
        on_result: Callable[[e.Result], None],
    ) -> None:
        self._session = session
        self._context = context
        self._history = history
        self._roster = roster
        self._lifetime = lifetime
        self._transcript = Transcript(session.config, history, roster, on_result)
        self._answer = Answer()
        self._process = f"{context.handoff.box.folder.name}-{context.handoff.order.number}"
        self._limits = TimeLimits(session.config, context.settings, context.handoff.order)
        self._turns: dict[int, Turn] = {}
        self._unreported: tuple[Turn, bool] | None = None
        rerun = context.handoff.order.rerun
        self._state = GlobalState(project_of(session.config)) if rerun and rerun.until_leak else None
        # The global state that the last test left changed, if that is watched.
        self.leaks: tuple[str, ...] = ()
        # Is called before a test runs in place.
        self.before_test: Callable[[], None] = lambda: None

    @property
    def plugins(self) -> tuple[object, ...]:
        return self._transcript, self._answer, self

    def turn(self, test: int) -> Turn:
        if test not in self._turns:
            self._turns[test] = Turn(test, plan_for(self._roster.items[test], self._context))
        return self._turns[test]

    def run_unreported(self, turn: Turn, nextitem: pytest.Item | None = None, trial: bool = False) -> None:
        """Run a test for the journal alone."""
        self._unreported = turn, trial
        self._session.config.hook.pytest_runtest_protocol(item=turn.plan.item, nextitem=nextitem)
        self._unreported = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        try:
            with self._unreported_run(*self._unreported) if self._unreported else self._take_turn(item, nextitem):
                return (yield)
        except (OSError, ValueError) as error:
            if self._context.handoff.guarded and _lost_a_file(error):
                self._context.handoff.give_up(traceback.format_exc())  # The test has closed pytest's own files.
            raise
        finally:
            self._transcript.end()
            self._answer.give = None

    def finish_unannounced_tests(self) -> None:
        """Give their results to the tests that a plugin has run outside their protocol. No entry can apply to them."""
        for test, steps in self._transcript.unannounced_tests():
            turn = Turn(test, self.turn(test).plan._replace(expectation=Expectation(), route=Route.IN_PLACE))
            if has_outcome(turn.plan, attempt := Attempt(steps, self._process)):
                self._transcript.finish(self._result(turn, attempt, self._judged(turn.plan, attempt), steps))

    def _take_turn(self, item: pytest.Item, nextitem: pytest.Item | None) -> contextlib.AbstractContextManager[None]:
        test = self._roster.number_of(item, self._history.results)
        if test is None:
            (key,) = keys_of([item])
            self._history.write(e.Added(key))
            test = self._roster.add(item, key)
        turn = self.turn(test)
        if (attempt := self.settled_attempt(turn)) is not None:
            self._answer.give = lambda: self._report_elsewhere(turn, attempt, nextitem)
            return contextlib.nullcontext()
        self.before_test()
        self._lifetime.admit(turn.plan)
        if self._lifetime.stopped:
            self._answer.give = lambda: None
            return contextlib.nullcontext()
        # A retry must not repeat reports, nor the start of a test whose first try came to nothing.
        held = turn.plan.expectation.entry or self._context.settings.retries or self._history.open_test == test
        return self._held_run(turn) if held else self._logged_run(turn)

    def settled_attempt(self, turn: Turn) -> Attempt | None:
        """The attempt that gives the test its outcome. None if it has to run, or to run again."""
        plan = turn.plan
        if isinstance(plan.item, ImportItem) and plan.route is Route.IMPORT:
            return Attempt(import_steps(plan.item), death=plan.item.death, phase=Phase.IMPORT)
        if plan.route is Route.NOT_RUN:
            return Attempt([Step(make_report(plan.item, "setup", "skipped"))])
        attempts = self._attempts_that_count(turn)
        return attempts[-1] if attempts and has_outcome(plan, attempts[-1]) and not self.wants_retry(turn) else None

    def wants_retry(self, turn: Turn) -> bool:
        """Return whether the last attempt was an unexpected crash or timeout, and --mps-retries allows another."""
        attempts = self._attempts_that_count(turn)
        if not attempts or not attempts[-1].death or len(attempts) > self._context.settings.retries:
            return False
        return self._judged(turn.plan, attempts[-1]).verdict == "failed"

    def _attempts_that_count(self, turn: Turn) -> list[Attempt]:
        """A known crash that ends in another way ahead of the others may need them, so it runs in its place."""
        attempts = self._history.attempts.get(turn.test, [])
        if turn.plan.route is not Route.KNOWN_DEATH:
            return attempts
        return [attempt for attempt in attempts if not attempt.unreported or self._went_as_listed(turn.plan, attempt)]

    def _went_as_listed(self, plan: Plan, attempt: Attempt) -> bool:
        record = self._judged(plan, attempt)
        return record.outcome is not Outcome.SKIP and explains(plan.listed._replace(exact=False), record)

    def lacks_earlier_tests(self, turn: Turn) -> bool:
        """Whether a known crash has had one try, alone, and has skipped or failed there."""
        attempts = self._history.attempts.get(turn.test, [])
        if len(attempts) != 1 or self._attempts_that_count(turn) or compat.has_mark_in_effect(turn.plan.item, "skip"):
            return False
        return self._judged(turn.plan, attempts[0]).outcome in (Outcome.SKIP, Outcome.FAIL)

    def _judged(self, plan: Plan, attempt: Attempt) -> Record:
        return judged(plan, attempt, self._context.settings.strict)

    def _start(self, turn: Turn, unreported: bool = False, trial: bool = False) -> None:
        handoff, plan = self._context.handoff, turn.plan
        ids, listed = (plan.nodeid, stable_id(plan.item)), plan.listed.entry.outcomes if plan.listed.entry else ()
        self._history.write(e.Running(turn.test, self._process, *ids, listed, unreported, trial))
        self._history.note_run(turn.test)
        handoff.status[Counter.TESTS] += 1
        self._context.console.start_test()
        self._lifetime.stages.start_test(self._limits.of(turn.plan.item))

    def _finish(self) -> None:
        self.finish_unannounced_tests()
        self._lifetime.stages.release_fixture_values()
        self._lifetime.stages.between_tests(waits=self._context.in_worker)
        self._lifetime.require_room_in_journal()

    def _keep_side_data(self) -> None:
        """What plugins hold in memory would be lost to the next crash."""
        if self._context.handoff.guarded:
            compat.flush_coverage()
            compat.flush_snapshots(self._session.config)

    @contextlib.contextmanager
    def _logged_run(self, turn: Turn) -> Iterator[None]:
        """A test is over when its protocol returns: plugins that retry log several teardown reports."""
        item = turn.plan.item
        self._transcript.begin(turn.test, item)
        self._start(turn)
        yield
        steps = self._transcript.steps
        if steps and steps[-1].report.when != "teardown":  # A plugin has run it and logged no teardown.
            item.ihook.pytest_runtest_logreport(report=make_report(item, "teardown", "passed"))
        attempt = Attempt(steps, self._process)
        record = self._ran(turn, attempt)
        if has_outcome(turn.plan, attempt) and self._lifetime.trusts(record):
            self._transcript.finish(self._result(turn, attempt, record, steps))
        else:
            self._history.write(e.Over())
        self._finish()

    def _ran(self, turn: Turn, attempt: Attempt) -> Record:
        record = self._judged(turn.plan, attempt)
        self._lifetime.note(turn.plan, attempt, record)
        self._keep_side_data()
        return record

    @contextlib.contextmanager
    def _holding(self, turn: Turn, attempt: Attempt) -> Iterator[None]:
        def keep(step: Step) -> None:
            if attempt.unreported:
                settle_subtests(self._session.config, attempt.steps)
            self._history.write(e.Held(self._transcript.serialized(step.report), step.attachment))

        with compat.item_hooks_through(self._session, lambda hooks: HoldingHooks(hooks, attempt.steps, keep)):
            yield

    @contextlib.contextmanager
    def _held_run(self, turn: Turn) -> Iterator[None]:
        attempt = Attempt(process=self._process)
        self._log_start(turn)
        self._start(turn)
        with self._holding(turn, attempt):
            yield
        self._ran(turn, attempt)
        self._history.write(e.Over())
        self._lifetime.stages.between_tests()
        if has_outcome(turn.plan, attempt):
            self._report(turn, attempt, [*self._attempts_that_count(turn), attempt])
        self._finish()

    @contextlib.contextmanager
    def _unreported_run(self, turn: Turn, trial: bool) -> Iterator[None]:
        attempt = Attempt(process=self._process, unreported=True)
        self._transcript.begin(turn.test, turn.plan.item)
        before = self._state.snapshot() if self._state else {}
        self._start(turn, unreported=True, trial=trial)
        with self._holding(turn, attempt):
            yield
        record = self._ran(turn, attempt)
        self.leaks = self._state.changes_since(before) if self._state else ()
        result = self._result(turn, attempt, record, attempt.steps)._replace(leaks=self.leaks)
        self._history.write(e.Over(result if self._context.handoff.order.rerun else None))
        self._finish()

    def _result(self, turn: Turn, attempt: Attempt, record: Record, steps: list[Step]) -> e.Result:
        divergence = next(filter(None, (step.attachment.divergence for step in attempt.steps)), None)
        retried = attempt.steps[: len(attempt.steps) - len(final_steps(attempt.steps))]
        explained = [*retried, *(steps if record.verdict == "failed" else ())]
        failures = tuple((step.report.nodeid, str(step.report.when)) for step in explained if step.is_own_failure)
        key, apart = self._roster.keys[turn.test], attempt.unreported or turn.plan.route is Route.OWN_PROCESS
        return e.Result(turn.test, key, record, attempt.process, failures, attempt.death, divergence, apart)

    def _log_start(self, turn: Turn) -> None:
        item = turn.plan.item
        self._transcript.begin(turn.test, item)
        if self._history.open_test != turn.test:
            item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)

    def _report_elsewhere(self, turn: Turn, attempt: Attempt, nextitem: pytest.Item | None) -> None:
        self._lifetime.stages.between_tests()
        self._log_start(turn)
        self._report(turn, attempt, self._attempts_that_count(turn))
        self._lifetime.tear_down_for(nextitem)
        self._finish()

    def _report(self, turn: Turn, attempt: Attempt, tries: list[Attempt]) -> None:
        plan, item = turn.plan, turn.plan.item
        record = self._judged(plan, attempt)
        if not self._lifetime.trusts(record):
            return
        record = record._replace(retried=tuple(_how_it_ended(self._judged(plan, tried)) for tried in tries[:-1]))
        steps = steps_for(plan, attempt, record)
        for effect in attempt.side_effects:
            apply_side_effect(item.config, effect)
        for step in (step for step in steps if not step.logged):
            attach(step.report, step.attachment)
            item.ihook.pytest_runtest_logreport(report=step.report)
            if step.report.failed and (step.call or attempt.death or attempt.unreported):
                call = step.call or _failed_call(step.report)
                item.ihook.pytest_exception_interact(node=item, call=call, report=step.report)
        self._transcript.finish(self._result(turn, attempt, record, steps))
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


class Answer:
    """Takes the protocol over, inside every plugin's wrapper, while the runner has set `give`."""

    give: Callable[[], None] | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> bool | None:
        if self.give is None:
            return None
        self.give()
        return True


def _lost_a_file(error: Exception) -> bool:
    return error.errno == errno.EBADF if isinstance(error, OSError) else "closed file" in str(error)


def _how_it_ended(record: Record) -> str:
    last_words = "".join(f": {line}" for line in record.message.splitlines()[-1:])
    return f"{record.outcome} in {record.phase}: {record.ending}{last_words}"


def _failed_call(report: pytest.TestReport) -> pytest.CallInfo[None]:
    """IDEs learn of an error outside the call only from `pytest_exception_interact`, which needs an exception."""

    def fail() -> NoReturn:
        pytest.fail(report.longreprtext, pytrace=False)

    return pytest.CallInfo.from_call(fail, report.when)
