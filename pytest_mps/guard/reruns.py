"""Running tests again after the run, in new processes that report nothing."""

from collections.abc import Mapping, Sequence

from pytest_mps.guard.launcher import Launcher, ProcessEnd
from pytest_mps.guard.restart import FALSE_STARTS, cannot_start, stop_for
from pytest_mps.manifest.matching import file_id
from pytest_mps.model.errors import InputError
from pytest_mps.model.outcomes import Outcome, Phase
from pytest_mps.model.probe import fatal_problem
from pytest_mps.model.records import Record
from pytest_mps.model.run_info import Stop
from pytest_mps.process.signals import Signals
from pytest_mps.protocol import events as e
from pytest_mps.protocol.journal import Journal
from pytest_mps.protocol.launch import Launch, Patched, Rerun
from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.protocol.status import PHASES, Stage
from pytest_mps.protocol.stops import device_lost
from pytest_mps.system import disk


class RunStopped(Exception):
    """No further rerun can give a true outcome."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


class Reruns:
    """Reruns tests for confirmation and diagnosis. Each call costs one new process, or more if one fails to start."""

    def __init__(self, run_dir: RunDir, launcher: Launcher, signals: Signals, results: Sequence[e.Result]) -> None:
        self._run_dir = run_dir
        self._launcher = launcher
        self._signals = signals
        on_import = (result for result in results if result.record.phase is Phase.IMPORT)
        self._crashed_files = {file_id(result.record.nodeid): result.crash for result in on_import if result.crash}
        self._last_run = [result.record.nodeid for result in results if result.process]
        # The ids that a rerun has collected otherwise, each with its stable form if both collections share one.
        self.unstable_ids: dict[str, str | None] = {}

    def run(
        self,
        tests: Sequence[e.Result],
        trace: tuple[str, str] | None = None,
        until_leak: bool = False,
        own_file: bool = False,
    ) -> list[e.Result]:
        """Return the new results of `tests`, in order, as far as one process got. A test may come several times.

        With `own_file`, a process that has to collect takes only the file of the first test, which is faster.
        """
        numbers = {identity: number for number, identity in enumerate(dict.fromkeys(id(test) for test in tests))}
        keys = tuple({id(test): test.key for test in tests}.values())
        only_file = file_id(tests[0].nodeid) if own_file and not self._launcher.has_fork_server else None
        rerun = Rerun(keys, tuple(numbers[id(test)] for test in tests), only_file, until_leak, trace)
        launch = Launch(crashed_files=self._crashed_files, rerun=rerun)
        for _ in range(FALSE_STARTS):
            end, events = self._launch(launch, may_fork=not only_file)
            unusable = next((event for event in events if isinstance(event, e.Unusable)), None)
            if end.ran_tests or (end.was_recycled and not unusable):
                results = _results_of(tests, events, end)
                self._note_ids(tests, events)
                self._last_run += [result.record.nodeid for result in results]
                return results
            if only_file:
                return []
        if end.stage is Stage.DEVICE:
            unusable = e.Unusable(end.name, fatal_problem(end.crash))
        raise RunStopped(device_lost(unusable, self._last_run) if unusable else cannot_start(end))

    def run_patched(self, tests: Sequence[e.Result], files: Mapping[str, bytes], on_cpu: bool) -> list[e.Result]:
        """Return the results of `tests` with some files changed, in order, up to where no process gets further."""
        results: list[e.Result] = []
        while left := tests[len(results) :]:
            rerun = Rerun(tuple(test.key for test in left), tuple(range(len(left))), patched=Patched(files, on_cpu))
            end, events = self._launch(Launch(crashed_files=self._crashed_files, rerun=rerun), may_fork=False)
            if not (more := _results_of(left, events, end)):
                break
            results += more
        return results

    def _note_ids(self, tests: Sequence[e.Result], events: Sequence[object]) -> None:
        for test, running in zip(tests, (event for event in events if isinstance(event, e.Running)), strict=False):
            if running.nodeid != test.nodeid:
                self.unstable_ids[test.nodeid] = running.stable_id if running.stable_id == test.key.nodeid else None

    def import_again(self, result: e.Result) -> Record:
        """Import a file in a new process, and return the record of that."""
        self._launcher.dismiss_fork_server()
        rerun = Rerun((result.key,), (0,), only_file=file_id(result.nodeid))
        end, events = self._launch(Launch(rerun=rerun), may_fork=False)
        passed = result.record.rerun(Outcome.PASS)
        if end.stage is Stage.FILE:
            return passed.with_crash(end.crash, Phase.IMPORT)
        return next((result.record for result in _completed(events)), passed)

    def _launch(self, launch: Launch, may_fork: bool = True) -> tuple[ProcessEnd, list[object]]:
        try:
            journal = Journal(self._run_dir, launch.journal)
            journal.drop_unread()
            if self._launcher.started > 1:
                self._launcher.warm()
            with self._signals.deferred():
                end = self._launcher.run(launch, may_fork=may_fork)
            disk.require_room(self._run_dir.disk)
        except (OSError, InputError) as error:
            raise RunStopped(stop_for(error)) from None
        if self._signals.ending_by:
            raise KeyboardInterrupt
        return end, list(journal.read())


def _completed(events: Sequence[object]) -> list[e.Result]:
    return [event.result for event in events if isinstance(event, e.AttemptEnded) and event.result]


def _results_of(tests: Sequence[e.Result], events: Sequence[object], end: ProcessEnd) -> list[e.Result]:
    results, started = _completed(events), [event for event in events if isinstance(event, e.Running)]
    # With a name, it was a scoped fixture that crashed, and not the test.
    if len(started) > len(results) and end.stage in PHASES and not end.name:
        test = tests[len(results)]
        record = test.record.rerun(end.crash.outcome).with_crash(end.crash, PHASES[end.stage])
        results.append(e.Result(test.test, test.key, record, started[-1].process, crash=end.crash))
    elif results and end.stage is Stage.RECYCLING and not end.was_recycled:
        results[-1] = results[-1]._replace(crashed_at_exit=True)
    return results
