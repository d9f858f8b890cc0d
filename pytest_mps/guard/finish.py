"""After pytest has ended: reruns, the manifest update, the reports, and the exit code."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_mps.guard import green
from pytest_mps.guard.launcher import Launcher
from pytest_mps.guard.ledger import JournalLedger
from pytest_mps.guard.restart import INTERRUPTED
from pytest_mps.guard.result_file import Ending, ResultFile
from pytest_mps.model.errors import InputError
from pytest_mps.model.paths import shown_path
from pytest_mps.model.plaintext import inert
from pytest_mps.model.records import Record
from pytest_mps.model.run_info import Fault, Notes, RunInfo, Stop
from pytest_mps.process.signals import Signals
from pytest_mps.protocol import events as e
from pytest_mps.protocol.run_dir import RUN_FINISHED, RUN_STARTED, RunDir
from pytest_mps.report import publishing
from pytest_mps.report.results import Results
from pytest_mps.report.wording import FAULTS, describe_change, listing, why_unexplained

_OK, _FAILED = pytest.ExitCode.OK.value, pytest.ExitCode.TESTS_FAILED.value


class Finisher:
    """Ends a run from its journal alone, so that no plugin's hooks have a say in it."""

    def __init__(self, run_dir: RunDir, folder: str, terminal: Any) -> None:
        self.ledger = JournalLedger(run_dir)
        self._run_dir = run_dir
        self._folder = folder
        self._terminal = terminal
        self._run_started: e.RunStarted | None = None
        self._file: ResultFile | None = None
        self._has_spoken = False

    def follow(self) -> None:
        """Keep the ledger and the result file in step with the run."""
        self.ledger.follow()
        if self._run_started is None:
            self._run_started = self._run_dir.load(RUN_STARTED)
            if self._run_started and self._run_started.has_outputs:
                self._file = ResultFile(self.ledger, self._run_started)
        if self._file:
            self._file.follow()

    def finish(self, code: int, own_stop: Stop | None, launcher: Launcher, signals: Signals) -> int:
        """Return the run's exit code, given pytest's. `own_stop` says why no process has finished the run."""
        self.follow()
        if own_stop and own_stop.code == pytest.ExitCode.USAGE_ERROR:
            self._say([f"ERROR: {own_stop.message}"], headed=False, red=True)
        if code == pytest.ExitCode.USAGE_ERROR:
            return code
        run_finished: e.RunFinished | None = self._run_dir.load(RUN_FINISHED)
        if run_finished and run_finished.ran_all and code == pytest.ExitCode.NO_TESTS_COLLECTED:
            code = _OK  # There are more shards than files.
        stop = own_stop or (run_finished.info.stop if run_finished else None)
        faults = green.faults_of(self.ledger, stopped=bool(stop) or code not in (_OK, _FAILED))
        self._name_faults(green.unreported(self.ledger, faults))
        self._say([own_stop.message] if own_stop else (), red=True)
        updates = self._run_started is not None and self._run_started.settings.update
        if code == _OK and not (faults or updates) and not green.is_green(self.ledger, faults):
            self._say(
                ["Tests have failed, so the run fails, although a plugin or hook made pytest return 0."], red=True
            )
        code = green.exit_code(code, self.ledger, faults)
        if self._run_started is None or self._file is None:
            return code
        with contextlib.closing(self._file) as file:
            late_stop = None
            if (
                run_finished
                and (run_finished.ran_all or run_finished.cut_short)
                and not (stop or file.failure or signals.ending_by)
            ):
                code, late_stop = self._examine_and_update(
                    self._run_started, run_finished, file, faults, code, launcher, signals
                )
            elif self._run_started.settings.update:
                self._say_unchanged(self._run_started)
            if (stop := late_stop or stop) and stop != INTERRUPTED:
                faults.append(Fault("<session>::<stopped>", "stopped", stop.message))
            ending = _ending(late_stop.code if late_stop else code, faults, run_finished, is_stopped=bool(stop))
            late_stop = self._publish(self._run_started, file, ending, own_stop is None) or late_stop
            code = late_stop.code if late_stop else code
            file.end(ending._replace(exit_code=code))
            self._say((failure.message for failure in (late_stop, file.failure) if failure), red=True)
            return file.failure.code if file.failure else code

    def _name_faults(self, faults: list[Fault]) -> None:
        crashes = [fault for fault in faults if fault.outcome != "fail"]
        self._say((f"{fault.nodeid}  {fault.text}" for fault in crashes), red=True)
        self._say(listing(FAULTS, [f"{f.nodeid}  {f.headline}" for f in faults if f.outcome == "fail"]), red=True)

    def _examine_and_update(
        self,
        run_started: e.RunStarted,
        run_finished: e.RunFinished,
        file: ResultFile,
        faults: list[Fault],
        code: int,
        launcher: Launcher,
        signals: Signals,
    ) -> tuple[int, Stop | None]:
        stop = self._examine(run_started, run_finished, file, launcher, signals)
        if run_started.settings.update and not stop and not run_finished.setup_only:
            try:
                return self._update(run_started, run_finished, faults, code), None
            except InputError as error:
                stop = Stop(str(error))
        if run_started.settings.update:
            self._say_unchanged(run_started)
        return code, stop

    def _say_unchanged(self, run_started: e.RunStarted) -> None:
        self._say([f"The run did not finish, so {self._manifest_name(run_started)} was not changed."], bold=True)

    def _publish(self, run_started: e.RunStarted, file: ResultFile, ending: Ending, has_junit: bool) -> Stop | None:
        """Write our reports, and add to JUnit XML what pytest has not seen."""
        try:
            if run_started.junit and (unreported := green.unreported(self.ledger, ending.faults)):
                from pytest_mps.report import junit

                junit.add_errors(Path(run_started.junit), unreported, is_of_this_run=has_junit)
            if run_started.settings.report or publishing.step_summary_path():
                _write_reports(file.as_results(ending), run_started.settings.report)
        except InputError as error:
            return Stop(str(error))
        return None

    def _records(self) -> list[Record]:
        return [result.record for result in self.ledger.results]

    def _examine(
        self,
        run_started: e.RunStarted,
        run_finished: e.RunFinished,
        file: ResultFile,
        launcher: Launcher,
        signals: Signals,
    ) -> Stop | None:
        settings = run_started.settings
        if not (settings.confirm or settings.diagnose or settings.compare or settings.patch):
            return None
        from pytest_mps.guard.examining import examine
        from pytest_mps.guard.reruns import Reruns, RunStopped

        results = self.ledger.results
        before = list(results)
        try:
            reruns = Reruns(self._run_dir, launcher, signals, results)
            examine(results, run_started, run_finished, reruns, lambda line: self._say([line]))
            if settings.patch and self.ledger.review:
                from pytest_mps.guard.patching import write_patch

                review = self.ledger.review
                self.ledger.review = write_patch(review, results, run_started, reruns, lambda line: self._say([line]))
        except RunStopped as stopped:
            return stopped.stop
        except InputError as error:
            return Stop(str(error))
        except KeyboardInterrupt:
            return INTERRUPTED
        finally:
            launcher.close()
            if results != before:
                file.write_again()
            self._say(_diagnoses(self._records()))
        return None

    def _update(self, run_started: e.RunStarted, run_finished: e.RunFinished, faults: list[Fault], code: int) -> int:
        from pytest_mps.manifest import store, update

        settings, by_environment = run_started.settings, defaultdict(list)
        for record in self._records():
            by_environment[record.environment].append(record)
        whole, devices = run_finished.whole and not settings.shard, tuple(device.type for device in run_started.devices)
        runs = [
            update.Run(environment, found, whole, devices, settings.exact, run_finished.info.moves)
            for environment, found in by_environment.items()
        ]
        change = store.edit(settings.manifest, lambda old: update.update(old, runs, settings.keep_envs), merging=True)
        unexplained = update.unexplained(change.after, runs)
        self._say(listing("Not recorded", [f"{r.nodeid}  {why_unexplained(r)}" for r in unexplained]), red=True)
        self._say(describe_change(change, self._manifest_name(run_started)), bold=True)
        if run_finished.cut_short:
            self._say(["Some tests have not run. Update again without -x or --maxfail."], red=True)
        return green.exit_code_after_update(code, run_finished, faults, unexplained)

    def _manifest_name(self, run_started: e.RunStarted) -> str:
        return shown_path(run_started.settings.manifest, self._folder)

    def _say(self, texts: Iterable[str], headed: bool = True, **markup: bool) -> None:
        with contextlib.suppress(OSError):  # Nobody reads the output any more, or it has no room.
            for line in (line for text in texts for line in text.splitlines()):
                if not self._has_spoken:
                    self._has_spoken = True
                    if headed:
                        self._terminal.sep("=", "mps, after the run")
                    else:
                        self._terminal.line()
                self._terminal.line(inert(line), **markup)
                self._terminal.flush()


def _diagnoses(records: list[Record]) -> Iterator[str]:
    for record in records:
        if record.diagnosis:
            yield f"Diagnosis of {record.nodeid}:"
            yield from (f"  {line}" for line in record.diagnosis)


def _ending(code: int, faults: list[Fault], run_finished: e.RunFinished | None, is_stopped: bool) -> Ending:
    if run_finished is None:
        return Ending(code, faults, False, False, RunInfo(), Notes())
    finished = run_finished.ran_all and not is_stopped
    return Ending(code, faults, finished, finished and run_finished.whole, run_finished.info, run_finished.notes)


def _write_reports(results: Results, path: Path | None) -> None:
    from pytest_mps.report.combining import digest_of

    digest = digest_of([results])
    if path:
        publishing.write_report(digest, path)
    publishing.append_step_summary(digest)
