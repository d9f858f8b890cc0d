"""Runs a planned test, and reruns it for retries and confirmation."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import pytest

from pytest_mps import compat
from pytest_mps.devices.forking import choose_start
from pytest_mps.diagnose.reproducers import Reproducers
from pytest_mps.isolation import disk
from pytest_mps.isolation.attempt import Attempt
from pytest_mps.isolation.child import Duties
from pytest_mps.isolation.limits import TimeLimits
from pytest_mps.isolation.memory import default_limit
from pytest_mps.isolation.messages import Job, Limits
from pytest_mps.isolation.observer import Observer
from pytest_mps.isolation.starters import Forker, Spawner
from pytest_mps.isolation.supervisor import Supervisor
from pytest_mps.manifest.entries import DEATHS
from pytest_mps.manifest.matching import file_id
from pytest_mps.manifest.verdict import explains, judge
from pytest_mps.records import Record
from pytest_mps.run.collection import ImportItem
from pytest_mps.run.confirmation import confirm
from pytest_mps.run.context import Context
from pytest_mps.run.diagnosing import discard_divergence, with_diagnosis, with_divergence
from pytest_mps.run.observation import observe
from pytest_mps.run.planning import Plan, Route, plan_for
from pytest_mps.run.reporting import make_report
from pytest_mps.settings import DEFAULT_TIMEOUT

_TRACER_SLOWDOWN = 10
_NOT_COLLECTED = (
    "The child process did not collect this test, so it did not run. Make its parameters the same in every "
    "process, or use --mps-start=fork."
)


class Executor:
    def __init__(self, session: pytest.Session, context: Context, duties: Duties, spawner: Spawner) -> None:
        self._session = session
        self._context = context
        self._settings = context.settings
        self._duties = duties
        self._spawner = spawner
        self._observer = Observer(session)
        self._limits = TimeLimits(session.config, self._settings.timeout, DEFAULT_TIMEOUT)
        self._ran_here: list[Job] = []

    @cached_property
    def supervisor(self) -> Supervisor:
        settings = self._settings
        # Once tests have run in this process, a fork of it is not fresh.
        method, reason = choose_start("spawn" if settings.isolate == "off" else settings.start, self._context.devices)
        self._context.findings.start = f"{method} ({reason})"
        starter = self._spawner if method == "spawn" else Forker(self._session, self._duties, self._observer)
        teardown_seconds = DEFAULT_TIMEOUT if settings.timeout is None else settings.timeout
        config = self._session.config
        max_memory = default_limit(compat.worker_count(config)) if settings.max_memory is None else settings.max_memory
        return Supervisor(config, starter, teardown_seconds, max_memory)

    def job(self, plan: Plan, following: pytest.Item | None = None) -> Job:
        key, listed = self._duties.catalog.key, plan.expectation.entry is not None
        next_key = key(following) if following else None
        return Job(plan.item.nodeid, key(plan.item), self._limits.of(plan.item), next_key, listed, listed)

    def attempt(self, plan: Plan, following: pytest.Item | None, upcoming: Callable[[], list[Job]]) -> Attempt:
        """`following` is the next test to run in the same process, as far as is known."""
        maxfail = self._session.config.getoption("maxfail")
        failures_left = maxfail - self._session.testsfailed if maxfail else 0
        if isinstance(plan.item, ImportItem) and plan.route is Route.IMPORT:
            return Attempt(death=plan.item.death, phase="import")
        if plan.route is Route.NOT_RUN:
            return Attempt([make_report(plan.item, "setup", "skipped")])
        if plan.route is Route.SHARED_CHILD:
            attempt = self.supervisor.run_shared(lambda: [self.job(plan, following), *upcoming()], failures_left)
            return self._checked(plan, attempt)
        job = self.job(plan, following)
        if plan.route is Route.THIS_PROCESS:
            attempt = Attempt(predecessors=len(self._ran_here))
            self._ran_here.append(job)
            with self._observer.running_tests(attempt.reports.append):
                self._observer.run(plan.item, following, 0 if job.excused else failures_left)
            return attempt
        return self._checked(plan, self.supervisor.run_alone([job], failures_left) or Attempt())

    def _checked(self, plan: Plan, attempt: Attempt) -> Attempt:
        if not attempt.reports and attempt.death is None and attempt.exited is None:
            attempt.reports.append(make_report(plan.item, "setup", "failed", _NOT_COLLECTED))
        return attempt

    def judged(self, plan: Plan, attempt: Attempt) -> Record:
        record = observe(plan, attempt)
        self._require_room(record)
        verdict = judge(record, plan.expectation, self._settings.strict)
        if plan.route is Route.NOT_RUN and not (plan.expectation.entry and plan.expectation.entry.is_instruction):
            verdict = "xfailed"
        return record if verdict == record.verdict else replace(record, verdict=verdict)

    def wants_retry(self, plan: Plan, record: Record) -> bool:
        in_child = plan.route in (Route.SHARED_CHILD, Route.OWN_CHILD)
        unexpected_death = record.outcome in DEATHS and record.verdict == "failed"
        return in_child and unexpected_death and len(record.retried) < self._settings.retries

    def retry(self, plan: Plan, failed: Attempt, record: Record) -> tuple[Attempt, Record]:
        discard_divergence(failed)
        attempt = self._checked(plan, self.supervisor.run_alone([self.job(plan)]) or Attempt())
        earlier = f"{record.outcome} in {record.phase}: {record.ending}"
        if record.message:
            earlier += f": {record.message.splitlines()[-1]}"
        return attempt, replace(self.judged(plan, attempt), retried=(*record.retried, earlier))

    def confirmed(self, plan: Plan, attempt: Attempt, record: Record) -> Record:
        if not self._settings.confirm or explains(plan.expectation, record):
            return record
        history = self._ran_here if plan.route is Route.THIS_PROCESS else []
        if plan.route is Route.SHARED_CHILD:
            history = self.supervisor.history

        def rerun_after(earlier: Sequence[Job]) -> Record | None:
            if plan.route is Route.IMPORT:
                only = file_id(plan.nodeid)
                death = self._spawner.start_with(only=only).death_while_collecting(self._settings.import_timeout)
                return observe(plan, Attempt(death=death, phase="import"))
            rerun = self.supervisor.run_alone([*earlier, self.job(plan)], quiet=True)
            discard_divergence(rerun)
            return observe(plan, rerun) if rerun and (rerun.reports or rerun.death) and not rerun.exited else None

        record = confirm(record, history[: attempt.predecessors], rerun_after, lambda r: explains(plan.expectation, r))
        disk.require_room(tempfile.gettempdir())
        if record.confirmation == "victim" and plan.route is Route.SHARED_CHILD:
            self.supervisor.retire_shared()  # Or every later victim of the same culprit would be bisected too.
        return record

    def diagnosed(self, plan: Plan, attempt: Attempt, record: Record) -> Record:
        context, settings = self._context, self._settings
        if not (settings.compare or settings.diagnose):
            return record
        reproducers = Reproducers(settings.repro_dir, context.first_calls, context.began)
        record = with_divergence(record, attempt, reproducers)

        def rerun_traced(*preparation: str) -> Attempt | None:
            job = self.job(plan)
            limits = Limits(job.limits.total * _TRACER_SLOWDOWN, job.limits.call * _TRACER_SLOWDOWN)
            return self.supervisor.run_alone([job._replace(limits=limits, preparation=preparation)], quiet=True)

        return with_diagnosis(plan, record, attempt, rerun_traced, reproducers) if settings.diagnose else record

    def try_fixtures(self, item: pytest.Item) -> Attempt | None:
        plan = plan_for(item, self._context)
        if plan.expectation.entry or plan.route not in (Route.SHARED_CHILD, Route.OWN_CHILD):
            return None
        return self.supervisor.run_alone([self.job(plan)._replace(fixtures_only=True)], quiet=True)

    def _require_room(self, record: Record) -> None:
        """On a full disk, what went wrong is not the test's outcome."""
        if record.outcome not in ("pass", "skip"):
            disk.require_room(tempfile.gettempdir())
            if any(os.strerror(number) in record.message for number in disk.NO_ROOM):
                disk.require_room(self._session.config.rootpath)
                disk.require_room(compat.base_temp(self._session.config) or tempfile.gettempdir())

    def close(self, interrupted: bool) -> None:
        self._spawner.close()
        if "supervisor" in vars(self):
            self.supervisor.close(interrupted)
            self._context.findings.faults += [(f.nodeid, f.outcome, f.text) for f in self.supervisor.faults]
            self._context.findings.notices += [*self.supervisor.notices, *self.supervisor.memory.notices()]
