"""Takes over pytest's per-test protocol: plan, run, judge, report."""

import atexit
import gc
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import asdict
from itertools import islice, pairwise

import pytest

from pytest_mps import compat
from pytest_mps.errors import InputError
from pytest_mps.isolation.attempt import Attempt, DeviceLost, RunStopped
from pytest_mps.isolation.child import Duties
from pytest_mps.isolation.messages import Job
from pytest_mps.isolation.observer import drop_error, protocol_taken_over
from pytest_mps.isolation.starters import Spawner
from pytest_mps.manifest.entries import Entry
from pytest_mps.manifest.syntax import format_entry
from pytest_mps.records import Record
from pytest_mps.run.collection import ImportStandIns
from pytest_mps.run.context import Context
from pytest_mps.run.dead_fixtures import DeadFixtures
from pytest_mps.run.executor import Executor
from pytest_mps.run.observation import is_own_failure
from pytest_mps.run.planning import Plan, Route, plan_for
from pytest_mps.run.reporting import reports_for

# Jobs in one order. A failure cancels the rest of an order, so orders grow only with the tests since the last one.
_SMALLEST_ORDER, _LARGEST_ORDER = 16, 1024
# After so many tests in a row that each wait so long, as for a GPU, the CPU is idle enough to load a spare child.
_WAITING_TESTS, _WAITING_SECONDS = 5, 0.025
_SUSPECTS = 3
_IN_ORDER = (Route.SHARED_CHILD, Route.THIS_PROCESS)


class Driver:
    def __init__(self, context: Context, duties: Duties, spawner: Spawner, stand_ins: ImportStandIns) -> None:
        self._context = context
        self._duties = duties
        self._spawner = spawner
        self._stand_ins = stand_ins

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        devices = [device.id for device in self._context.devices]
        self._spawner.release({"devices": devices, "left_out": sorted(self._stand_ins.left_out)})
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if session.config.getoption("collectonly"):
            return (yield)
        executor = Executor(session, self._context, self._duties, self._spawner)
        protocol = _Protocol(session, self._context, executor)
        if compat.worker_input(session.config) is None:
            protocol.check_devices()
        interrupted = False
        try:
            with protocol_taken_over(session.config, protocol):
                return (yield)
        except KeyboardInterrupt as error:
            interrupted = not isinstance(error, pytest.Session.Interrupted)
            raise
        finally:
            executor.close(interrupted)
            if self._context.guarded and self._context.settings.isolate != "off":
                _skip_last_collections()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if compat.worker_input(session.config) is not None:
            compat.worker_output(session.config)["mps"] = asdict(self._context.findings)


def _skip_last_collections() -> None:
    """pytest ends by collecting garbage several times, to find what tests left. None ran in this process."""
    if not gc.get_freeze_count():
        gc.freeze()
        atexit.register(gc.unfreeze)


class _Protocol:
    def __init__(self, session: pytest.Session, context: Context, executor: Executor) -> None:
        self._session = session
        self._context = context
        self._executor = executor
        self._recent: deque[str] = deque(maxlen=_SUSPECTS)
        self._checked = False
        self._uneventful = self._waiting = 0
        self._in_worker = compat.worker_input(session.config) is not None
        self._dead_fixtures = DeadFixtures(session.items, executor.try_fixtures)
        # Only pytest's own loop promises the order of `session.items`. Under any other, such as xdist's,
        # just the next test is known, so the child is given one job at a time.
        loops = compat.hook_implementations(session.config, "pytest_runtestloop")
        self._order_known = all(loop.wrapper or loop.hookwrapper or loop.plugin_name == "main" for loop in loops)
        self._unplanned = iter(session.items)
        self._planned: deque[Plan] = deque()

    def check_devices(self) -> None:
        self._checked = True
        try:
            self._context.machine.require(self._context.devices)
            if self._session.items and self._context.settings.isolate != "off":
                self._executor.supervisor  # noqa: B018 - chooses the start method, which may be refused
        except InputError as error:
            if not self._in_worker:
                raise pytest.UsageError(str(error)) from None
            self._stop(str(error), pytest.ExitCode.USAGE_ERROR)

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        if not self._checked:
            self.check_devices()
        if self._context.findings.stopped:
            return True
        plan = self._next_plan(item)
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        executor = self._executor
        result: tuple[Attempt, Record] | None = None
        try:
            attempt = executor.attempt(plan, self._following(plan, nextitem), self._upcoming)
            self._pass_on_exit(attempt)
            if plan.route is not Route.NOT_RUN:
                self._recent.append(plan.nodeid)
            result = attempt, executor.judged(plan, attempt)
            while executor.wants_retry(plan, result[1]):
                result = executor.retry(plan, *result)
                self._pass_on_exit(result[0])
            result = result[0], executor.confirmed(plan, *result)
            result = result[0], executor.diagnosed(plan, *result)
            self._dead_fixtures.note(item, result[1])
            self._note_pace(plan, *result)
        except (RunStopped, InputError) as error:
            advice = self._device_advice() if isinstance(error, DeviceLost) else ""
            self._stop(f"{error}{advice}", pytest.ExitCode.INTERNAL_ERROR)
        if result is not None:
            self._report(plan, *result)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _note_pace(self, plan: Plan, attempt: Attempt, record: Record) -> None:
        self._uneventful = self._uneventful + 1 if record.outcome in ("pass", "skip") else 0
        self._waiting = self._waiting + 1 if record.duration - attempt.cpu_seconds >= _WAITING_SECONDS else 0
        # xdist's workers already fill the cores and the memory.
        if self._waiting == _WAITING_TESTS and plan.route is Route.SHARED_CHILD and not self._in_worker:
            self._executor.supervisor.expect_another_child()

    def _next_plan(self, item: pytest.Item) -> Plan:
        if self._order_known and (first := next(self._ahead(), None)) and first.item is item:
            return self._planned.popleft()
        self._order_known = False
        return plan_for(item, self._context)

    def _ahead(self) -> Iterator[Plan]:
        """The plans of the tests to come, made only as far as they are looked at."""
        yield from self._planned
        for item in self._unplanned:
            self._planned.append(plan_for(item, self._context))
            yield self._planned[-1]

    def _following(self, plan: Plan, nextitem: pytest.Item | None) -> pytest.Item | None:
        if not self._order_known or plan.route not in _IN_ORDER:
            return nextitem
        return next((later.item for later in self._ahead() if later.route in _IN_ORDER), None)

    def _upcoming(self) -> list[Job]:
        if not self._order_known:
            return []
        size = min(_SMALLEST_ORDER + 2 * self._uneventful, _LARGEST_ORDER)
        jobs = []
        for plan, after in pairwise(islice(self._ahead(), size + 1)):
            # Tests never overlap, so the child stops short of one that runs elsewhere.
            if plan.route is not Route.SHARED_CHILD or after.route is not Route.SHARED_CHILD:
                if Route.OWN_CHILD in (plan.route, after.route):
                    self._executor.supervisor.expect_another_child()
                break
            jobs.append(self._executor.job(plan, after.item))
        return jobs

    def _pass_on_exit(self, attempt: Attempt) -> None:
        if attempt.exited is not None:
            if attempt.exited.reason is None:
                raise KeyboardInterrupt
            pytest.exit(attempt.exited.reason, attempt.exited.returncode)

    def _report(self, plan: Plan, attempt: Attempt, record: Record) -> None:
        reports = reports_for(plan, attempt, record)
        attempt.replay_side_effects(plan.item)
        # The record rides on the last report, which is how it gets from an xdist worker to the controller.
        vars(reports[-1])["mps_record"] = record.to_json() if self._in_worker else record
        vars(reports[-1])["mps_failures"] = sum(map(is_own_failure, reports))
        log_report = plan.item.ihook.pytest_runtest_logreport
        for report in reports:
            drop_error(report)
            log_report(report=report)
        self._session.shouldfail = self._session.shouldfail or attempt.should_fail or False
        self._session.shouldstop = self._session.shouldstop or attempt.should_stop or False

    def _device_advice(self) -> str:
        if not self._recent:
            return " No test had run yet. Run 'pytest-mps doctor'."
        line = format_entry(Entry(self._recent[-1], ("skip",), note="breaks the device"))
        tests = "".join(f"\n  {nodeid}" for nodeid in self._recent)
        return f"\nThe last tests to run:{tests}\nIf the last one broke it, add this line to the manifest:\n  {line}"

    def _stop(self, message: str, code: int) -> None:
        self._context.findings.stopped, self._context.findings.stop_code = message, int(code)
        self._session.shouldstop = "pytest-mps stopped the run"
