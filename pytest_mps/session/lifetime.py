"""Whether this process may run the next test, and how it makes way for another or stops the run."""

import os
import traceback
from pathlib import Path
from typing import NoReturn

import pytest

from pytest_mps import compat
from pytest_mps.devices.probe import PROBE_SECONDS, probe_here
from pytest_mps.manifest.entries import Entry
from pytest_mps.manifest.syntax import format_entry
from pytest_mps.model.device_names import CPU, Device, as_device
from pytest_mps.model.errors import InputError
from pytest_mps.model.findings import Fault, Stop
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record
from pytest_mps.process import disk
from pytest_mps.process.children import flush_streams
from pytest_mps.process.status import Stage
from pytest_mps.session import events as e
from pytest_mps.session.attempt import Attempt
from pytest_mps.session.clean_up import undo_start_up
from pytest_mps.session.context import Context
from pytest_mps.session.device_watch import DeviceWatch
from pytest_mps.session.history import History
from pytest_mps.session.memory_limit import DeviceCache, MemoryLimit
from pytest_mps.session.planning import Plan, Route
from pytest_mps.session.roster import Roster
from pytest_mps.session.stages import RunningStages

# New processes in a row that must fail to use the device before it counts as lost.
DEVICE_TRIES = 3
_SUSPECTS = 3


def device_lost(unusable: e.Unusable, last_tests: list[str]) -> Stop:
    message = f"New processes can no longer use the device ({unusable.device}: {unusable.problem})."
    if not last_tests:
        return Stop(f"{message} No test had run yet. Run 'pytest-mps doctor'.")
    line = format_entry(Entry(last_tests[-1], ("skip",), note="breaks the device"))
    tests = "".join(f"\n  {nodeid}" for nodeid in last_tests[-_SUSPECTS:])
    advice = f"If the last one broke it, add this line to the manifest:\n  {line}"
    return Stop(f"{message}\nThe last tests to run:{tests}\n{advice}")


class Lifetime:
    """A process makes way only before a test, so the one that runs the last test also finishes the run."""

    def __init__(
        self, session: pytest.Session, context: Context, history: History, roster: Roster, watch: DeviceWatch
    ) -> None:
        self._session = session
        self._context = context
        self._history = history
        self._roster = roster
        self._watch = watch
        self._status = context.handoff.status
        self._isolating = context.settings.isolate != "off"
        self._devices_tried = not self._isolating
        self._tests_run = 0
        self._last_file: Path | None = None
        self._reserved = self._broken = self._suspect = False
        self.stages = RunningStages(session.config, context.handoff, context.settings)
        self.memory = MemoryLimit(context.settings.max_memory, history)
        self._cache = DeviceCache(session.config)
        self.stopped: Stop | None = None

    def stop(self, stop: Stop) -> None:
        self.stopped = self.stopped or stop
        self._session.shouldstop = "pytest-mps stopped the run"

    def require_room_in_journal(self) -> None:
        if self._history.no_room:
            self.stop(Stop(str(self._history.no_room)))

    def admit(self, plan: Plan) -> None:
        """Returns only if the test is to run in this process, or the run has been stopped."""
        if self._tests_run and self._isolating:
            if self._reserved or plan.route is Route.OWN_PROCESS or self.is_broken():
                self.leave()
            if self._tests_run == 1:
                self.memory.note_first_test(self._watch.idle_devices())
            # The tests of one file often depend on each other.
            if plan.item.path != self._last_file and self.memory.is_exceeded(self._watch.idle_devices()):
                self.leave()
        self.require_room_in_journal()
        self.require_devices()

    def note(self, plan: Plan, attempt: Attempt, record: Record) -> None:
        """After each test that has run here."""
        self._tests_run += 1
        self._last_file = plan.item.path
        self._cache.free_under_pressure(self._watch.idle_devices())
        self._reserved = plan.route is Route.OWN_PROCESS
        self._suspect = record.outcome is Outcome.FAIL
        for step in attempt.steps:
            self._broken |= step.attachment.breaks_process
            self._suspect |= step.report.failed or step.announces_retry

    def is_broken(self) -> bool:
        """An error can leave the device unusable for the rest of the process, as a device-side assert does."""
        if self._suspect and not self._broken:
            self._suspect = False
            self._broken = self._first_unusable(self._watch.devices_to_check()) is not None
        return self._broken

    def require_devices(self) -> None:
        """Each process tries the devices itself, once. If that kills it, the guard tells its successor."""
        history = self._history
        if self._devices_tried or self.stopped:
            return
        self._devices_tried = True
        first_of_run = not history.last_run and not self._context.handoff.order.rerun
        if len(history.unusable) < (1 if first_of_run else DEVICE_TRIES):
            if (unusable := self._first_unusable(self._watch.devices_to_check(at_start=True))) is None:
                return
            history.add(unusable)
            if not first_of_run:
                self._broken = True
                self.leave()
        if first_of_run:
            device, problem = history.unusable[-1]
            self.refuse(self._context.machine.refusal(as_device(device) or CPU, problem))
        else:
            last = [self._roster.keys[test].nodeid for test in history.last_run[-_SUSPECTS:]]
            self.stop(device_lost(history.unusable[-1], last))

    def _first_unusable(self, devices: list[Device]) -> e.Unusable | None:
        for device in devices:
            self._status.enter(Stage.DEVICE, PROBE_SECONDS, device.id)
            finding = probe_here(device)
            self.stages.between_tests()
            if finding.problem:
                return e.Unusable(device.id, finding.problem)
            self._context.machine.findings.setdefault(device, finding)
        return None

    def refuse(self, error: InputError) -> None:
        """For bad input that shows only now. An xdist worker leaves the message to its controller."""
        if not self._context.in_worker:
            raise pytest.UsageError(str(error))
        self.stop(Stop(str(error), pytest.ExitCode.USAGE_ERROR.value))

    def trusts(self, record: Record) -> bool:
        """On a full disk, what went wrong is not the test's outcome."""
        try:
            if self._history.no_room:
                raise self._history.no_room
            if record.outcome not in (Outcome.PASS, Outcome.SKIP):
                disk.require_room(self._context.handoff.box.disk)
                if any(os.strerror(number) in record.message for number in disk.NO_ROOM):
                    disk.require_room(self._session.config.rootpath)
                    disk.require_room(compat.base_temp(self._session.config) or self._session.config.rootpath)
        except InputError as error:
            self.stop(Stop(str(error)))
            return False
        return True

    def tear_down_for(self, item: pytest.Item | None) -> None:
        """For where pytest would have done it in the teardown of a test that does not run here."""
        if not self._tests_run:
            return
        try:
            with compat.output_dropped(self._session.config):
                compat.tear_down_for(self._session, item)
        except (Exception, pytest.fail.Exception, pytest.skip.Exception, SystemExit):
            if not self._broken:
                self._history.add(Fault(self.stages.last_fixture, Outcome.FAIL, traceback.format_exc()))

    def leave(self) -> NoReturn:
        """Fixtures are torn down and exit handlers run. Only the last process writes reports."""
        self.stages.between_tests()
        self.tear_down_for(None)
        compat.flush_coverage()
        flush_streams()
        self._status.enter(Stage.LEAVING, self._context.settings.exit_timeout)
        if not self._context.handoff.shares_start_up:
            self._undo_start_up()
        if not self._broken:
            compat.run_exit_handlers()
        _end(self._context)

    def _undo_start_up(self) -> None:
        try:
            with compat.output_dropped(self._session.config):
                undo_start_up(self._session)
        except (Exception, SystemExit):
            self._history.add(Fault(e.SESSION_END, Outcome.FAIL, traceback.format_exc()))


def end_if_leaving(context: Context) -> None:
    """An exit handler to register before a fork: the older ones clean up what the fork server still needs."""
    if context.handoff.status.stage is Stage.LEAVING:
        _end(context)


def _end(context: Context) -> NoReturn:
    flush_streams()
    context.handoff.status.enter(Stage.LEFT)
    os._exit(0)
