"""After pytest has ended: reruns, the manifest update, the reports, and the exit code."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_mps.guard import green
from pytest_mps.guard.guard import INTERRUPTED
from pytest_mps.guard.launcher import Launcher
from pytest_mps.guard.ledger import JournalLedger
from pytest_mps.guard.result_file import ResultFile
from pytest_mps.guard.signals import Signals
from pytest_mps.model.errors import InputError
from pytest_mps.model.findings import Fault, Stop
from pytest_mps.model.paths import shown_path
from pytest_mps.model.plaintext import inert
from pytest_mps.model.records import Record
from pytest_mps.process.blackbox import Blackbox
from pytest_mps.report import publishing
from pytest_mps.report.wording import FAULTS, describe_change, listing, why_unexplained
from pytest_mps.session import events as e

_OK, _FAILED = pytest.ExitCode.OK.value, pytest.ExitCode.TESTS_FAILED.value


class Conclusion:
    """It works from the journal alone, so no plugin's hooks have a say in it."""

    def __init__(self, box: Blackbox, folder: str, terminal: Any) -> None:
        self.ledger = JournalLedger(box)
        self._box = box
        self._folder = folder
        self._terminal = terminal
        self._opening: e.Opening | None = None
        self._file: ResultFile | None = None
        self._has_spoken = False

    def follow(self) -> None:
        """Keep the ledger and the result file in step with the run."""
        self.ledger.follow()
        if self._opening is None:
            self._opening = self._box.load(e.OPENING)
            if self._opening and self._opening.has_outputs:
                self._file = ResultFile(self.ledger, self._opening)
        if self._file:
            self._file.follow()

    def finish(self, code: int, own_stop: Stop | None, launcher: Launcher, signals: Signals) -> int:
        """Return the run's exit code, given pytest's. `own_stop` says why no process has finished the run."""
        self.follow()
        if own_stop and own_stop.code == pytest.ExitCode.USAGE_ERROR:
            self._say([f"ERROR: {own_stop.message}"], headed=False, red=True)
        if code == pytest.ExitCode.USAGE_ERROR:
            return code
        ending: e.Ending | None = self._box.load(e.ENDING)
        if ending and ending.ran_all and code == pytest.ExitCode.NO_TESTS_COLLECTED:
            code = _OK  # There are more shards than files.
        stop = own_stop or (ending.findings.stop if ending else None)
        faults = green.faults_of(self.ledger, stopped=bool(stop) or code not in (_OK, _FAILED))
        self._name_faults(green.unreported(self.ledger, faults))
        self._say([own_stop.message] if own_stop else (), red=True)
        if code == _OK and not faults and not green.is_green(self.ledger, faults):
            self._say(
                ["Tests have failed, so the run fails, although a plugin or hook made pytest return 0."], red=True
            )
        code = green.exit_code(code, self.ledger, faults)
        if self._opening is None or self._file is None:
            return code
        with contextlib.closing(self._file) as file:
            late_stop = None
            if ending and (ending.ran_all or ending.cut_short) and not (stop or file.failure or signals.ending_by):
                code, late_stop = self._examine_and_update(self._opening, ending, file, faults, code, launcher, signals)
            elif self._opening.settings.update:
                self._say_unchanged(self._opening)
            if (stop := late_stop or stop) and stop != INTERRUPTED:
                faults.append(Fault("<session>::<stopped>", "stopped", stop.message))
            finished = ending is not None and ending.ran_all and not stop
            late_stop = self._publish(self._opening, faults, finished, own_stop is None) or late_stop
            code = late_stop.code if late_stop else code
            whole, dealing = (finished and ending.whole, ending.findings.scope.dealing) if ending else (False, "")
            file.end(faults, exit_code=code, finished=finished, whole=whole, dealing=dealing)
            self._say((failure.message for failure in (late_stop, file.failure) if failure), red=True)
            return file.failure.code if file.failure else code

    def _name_faults(self, faults: list[Fault]) -> None:
        crashes = [fault for fault in faults if fault.outcome != "fail"]
        self._say((f"{fault.nodeid}  {fault.text}" for fault in crashes), red=True)
        self._say(listing(FAULTS, [f"{f.nodeid}  {f.headline}" for f in faults if f.outcome == "fail"]), red=True)

    def _examine_and_update(
        self,
        opening: e.Opening,
        ending: e.Ending,
        file: ResultFile,
        faults: list[Fault],
        code: int,
        launcher: Launcher,
        signals: Signals,
    ) -> tuple[int, Stop | None]:
        stop = self._examine(opening, ending, file, launcher, signals)
        if opening.settings.update and not stop and not ending.setup_only:
            try:
                return self._update(opening, ending, faults, code), None
            except InputError as error:
                stop = Stop(str(error))
        if opening.settings.update:
            self._say_unchanged(opening)
        return code, stop

    def _say_unchanged(self, opening: e.Opening) -> None:
        self._say([f"The run did not finish, so {self._manifest_name(opening)} was not changed."], bold=True)

    def _publish(self, opening: e.Opening, faults: list[Fault], finished: bool, has_junit: bool) -> Stop | None:
        """Write our reports, and add to JUnit XML what pytest has not seen."""
        try:
            if opening.junit and (unreported := green.unreported(self.ledger, faults)):
                from pytest_mps.report import junit

                junit.add_errors(Path(opening.junit), unreported, is_of_this_run=has_junit)
            _write_reports(opening, self._records(), faults, finished)
        except InputError as error:
            return Stop(str(error))
        return None

    def _records(self) -> list[Record]:
        return [result.record for result in self.ledger.results]

    def _examine(
        self, opening: e.Opening, ending: e.Ending, file: ResultFile, launcher: Launcher, signals: Signals
    ) -> Stop | None:
        settings = opening.settings
        if not (settings.confirm or settings.diagnose or settings.compare):
            return None
        from pytest_mps.guard.examining import examine
        from pytest_mps.guard.reruns import Reruns, RunStopped

        results = self.ledger.results
        before = list(results)
        try:
            reruns = Reruns(self._box, launcher, signals, results)
            examine(results, opening, ending, reruns, lambda line: self._say([line]))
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

    def _update(self, opening: e.Opening, ending: e.Ending, faults: list[Fault], code: int) -> int:
        from pytest_mps.manifest import store, update

        settings, by_environment = opening.settings, defaultdict(list)
        for record in self._records():
            by_environment[record.environment].append(record)
        whole, devices = ending.whole and not settings.shard, tuple(device.type for device in opening.devices)
        runs = [
            update.Run(environment, found, whole, devices, settings.exact)
            for environment, found in by_environment.items()
        ]
        change = store.edit(settings.manifest, lambda old: update.update(old, runs, settings.keep_envs))
        unexplained = update.unexplained(change.after, runs)
        self._say(listing("Not recorded", [f"{r.nodeid}  {why_unexplained(r)}" for r in unexplained]), red=True)
        self._say(describe_change(change, self._manifest_name(opening)), bold=True)
        if ending.cut_short:
            self._say(["Some tests have not run. Update again without -x or --maxfail."], red=True)
        # Anything else that failed the run, such as a fixture or a coverage threshold, still does.
        if unexplained or ending.cut_short or ending.others_failed or faults:
            return _FAILED
        return _OK if ending.reports_failed else code

    def _manifest_name(self, opening: e.Opening) -> str:
        return shown_path(opening.settings.manifest, self._folder)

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


def _write_reports(opening: e.Opening, records: list[Record], faults: list[Fault], finished: bool) -> None:
    if not (opening.settings.report or publishing.step_summary_path()):
        return
    from pytest_mps.report.digest import Digest
    from pytest_mps.report.results import current_commit
    from pytest_mps.report.sites import SiteRanking

    warnings = [] if finished else ["the run did not finish"]
    digest = Digest(SiteRanking(opening.settings.audit), faults=faults, warnings=warnings)
    digest.commits.update(filter(None, [current_commit(Path(opening.rootdir))]))
    for record in records:
        digest.add(record)
    if opening.settings.report:
        publishing.write_report(digest, opening.settings.report)
    publishing.append_step_summary(digest)
