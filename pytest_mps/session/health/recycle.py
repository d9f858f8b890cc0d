"""Replacing a process that is unfit for the next test, and stopping a run that cannot go on."""

import gc
import os
import threading
import traceback
from pathlib import Path
from typing import NoReturn

import pytest

from pytest_mps.compat.cpython import exit_interpreter, run_exit_handlers
from pytest_mps.compat.pytest import base_temp, output_dropped, tear_down_for
from pytest_mps.devices.probe import PROBE_SECONDS, probe_here
from pytest_mps.model.device_names import CPU, Device, as_device
from pytest_mps.model.errors import InputError
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record
from pytest_mps.model.run_info import Fault, Stop
from pytest_mps.process.children import flush_streams
from pytest_mps.protocol import events as e
from pytest_mps.protocol.status import Stage
from pytest_mps.protocol.stops import device_lost
from pytest_mps.session.context import Context
from pytest_mps.session.health.clean_up import undo_start_up
from pytest_mps.session.health.device_sync import DeviceSync
from pytest_mps.session.health.memory import DeviceCache, MemoryLimit
from pytest_mps.session.progress import RunningProgress
from pytest_mps.session.resume.item_index import ItemIndex
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.attempt import Attempt
from pytest_mps.session.runtest.planning import Plan, Route
from pytest_mps.system import disk

# New processes in a row that must fail to use the device before it counts as lost.
DEVICE_TRIES = 3


class Recycler:
    """Ends this process when a test needs a new one. That is only before a test, so the last one reports the run."""

    def __init__(
        self, session: pytest.Session, context: Context, state: RunState, item_index: ItemIndex, device_sync: DeviceSync
    ) -> None:
        self._session = session
        self._context = context
        self._state = state
        self._item_index = item_index
        self._device_sync = device_sync
        self._status = context.link.status
        self._isolating = context.settings.isolate != "off"
        self._devices_tried = not self._isolating
        self._tests_run = 0
        self._last_file: Path | None = None
        self._reserved = self._broken = self._suspect = False
        self.progress = RunningProgress(session.config, context.link, context.settings)
        self.memory = MemoryLimit(context.settings.max_memory, state)
        self._cache = DeviceCache(session.config)
        self.stopped: Stop | None = None

    def stop(self, stop: Stop) -> None:
        self.stopped = self.stopped or stop
        self._session.shouldstop = "pytest-mps stopped the run"

    def require_room_in_journal(self) -> None:
        if self._state.no_room:
            self.stop(Stop(str(self._state.no_room)))

    def admit(self, plan: Plan) -> None:
        """Exit if the next test needs a new process. Return only if it is to run here, or the run has been stopped."""
        if self._tests_run and self._isolating:
            if self._reserved or plan.route is Route.OWN_PROCESS or self.is_broken():
                self.exit_for_successor()
            if self._tests_run == 1:
                self.memory.note_first_test(self._device_sync.idle_devices())
            # The tests of one file often depend on each other.
            if plan.item.path != self._last_file and self.memory.is_exceeded(self._device_sync.idle_devices()):
                self.exit_for_successor()
        self.require_room_in_journal()
        self.require_devices()

    def note(self, plan: Plan, attempt: Attempt, record: Record) -> None:
        """Note what a test that has run here means for the next one."""
        self._tests_run += 1
        self._last_file = plan.item.path
        self._cache.free_under_pressure(self._device_sync.idle_devices())
        self._reserved = plan.route is Route.OWN_PROCESS
        self._suspect = record.outcome is Outcome.FAIL
        for step in attempt.steps:
            self._broken |= step.data.breaks_process
            self._suspect |= step.report.failed or step.announces_retry

    def is_broken(self) -> bool:
        """Return whether an error has left the device unusable in this process, as a device-side assert does."""
        if self._suspect and not self._broken:
            self._suspect = False
            self._broken = self._first_unusable(self._device_sync.devices_to_check()) is not None
        return self._broken

    def require_devices(self) -> None:
        """Try the devices, once in each process. If that kills it, the guard tells its successor."""
        state = self._state
        if self._devices_tried or self.stopped:
            return
        self._devices_tried = True
        first_of_run = not state.last_run and not self._context.link.launch.rerun
        if len(state.unusable) < (1 if first_of_run else DEVICE_TRIES):
            if (unusable := self._first_unusable(self._device_sync.devices_to_check(at_start=True))) is None:
                return
            state.add(unusable)
            if not first_of_run:
                self._broken = True
                self.exit_for_successor()
        if first_of_run:
            device, problem = state.unusable[-1]
            self.refuse(self._context.machine.refusal(as_device(device) or CPU, problem))
        else:
            last = [self._item_index.keys[test].nodeid for test in state.last_run]
            self.stop(device_lost(state.unusable[-1], last))

    def _first_unusable(self, devices: list[Device]) -> e.Unusable | None:
        for device in devices:
            self._status.enter(Stage.DEVICE, PROBE_SECONDS, device.id)
            probed = probe_here(device)
            self.progress.between_tests()
            if probed.problem:
                return e.Unusable(device.id, probed.problem)
            self._context.machine.probed.setdefault(device, probed)
        return None

    def refuse(self, error: InputError) -> None:
        """End the run for bad input that shows only now. An xdist worker leaves the message to its controller."""
        if not self._context.in_worker:
            raise pytest.UsageError(str(error))
        self.stop(Stop(str(error), pytest.ExitCode.USAGE_ERROR.value))

    def check_room_for(self, record: Record) -> bool:
        """Return whether an outcome is the test's own. If the disk is full it is not, and the run stops."""
        try:
            if self._state.no_room:
                raise self._state.no_room
            if record.outcome not in (Outcome.PASS, Outcome.SKIP):
                disk.require_room(self._context.link.run_dir.disk)
                if any(os.strerror(number) in record.message for number in disk.NO_ROOM):
                    disk.require_room(self._session.config.rootpath)
                    disk.require_room(base_temp(self._session.config) or self._session.config.rootpath)
        except InputError as error:
            self.stop(Stop(str(error)))
            return False
        return True

    def tear_down_for(self, item: pytest.Item | None) -> None:
        """Tear down the fixtures that `item` does not share, after a test that did not run in this process."""
        if not self._tests_run:
            return
        try:
            with output_dropped(self._session.config):
                tear_down_for(self._session, item)
        except (Exception, pytest.fail.Exception, pytest.skip.Exception, SystemExit):
            if not self._broken:
                self._state.add(Fault(self.progress.last_fixture, Outcome.FAIL, traceback.format_exc()))

    def exit_for_successor(self) -> NoReturn:
        """Tear fixtures down, run exit handlers and exit, so that a new process takes over. Write no reports."""
        self.progress.between_tests()
        self.tear_down_for(None)
        self._session.config.hook.pytest_mps_checkpoint(config=self._session.config)
        flush_streams()
        self._status.enter(Stage.RECYCLING, self._context.settings.exit_timeout)
        if not self._context.link.shares_start_up:
            self._undo_start_up()
        if not self._broken:
            self._release_objects()
            run_exit_handlers()
        _end()

    def _release_objects(self) -> None:
        """Run the destructors that the exit of the interpreter would, so that a crash in one is not hidden."""
        link = self._context.link
        # A fork server still needs the older objects, and a thread may be waiting for a hook that is not called here.
        has_threads = any(not thread.daemon for thread in threading.enumerate()[1:])
        if not (link.shares_start_up or link.launch.rerun or has_threads):
            exit_interpreter()
        if not link.launch.rerun or self._tests_run == 1:
            gc.collect()

    def _undo_start_up(self) -> None:
        try:
            with output_dropped(self._session.config):
                undo_start_up(self._session)
        except (Exception, SystemExit):
            self._state.add(Fault(e.SESSION_END, Outcome.FAIL, traceback.format_exc()))


def exit_if_recycling(context: Context) -> None:
    """Exit before the older exit handlers run, since they clean up what the fork server still needs."""
    if context.link.status.stage is Stage.RECYCLING:
        _end()


def _end() -> NoReturn:
    flush_streams()
    os._exit(0)
