"""The result file, which the guard keeps in step with the run."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_mps.guard.ledger import Ledger
from pytest_mps.manifest.matching import file_id
from pytest_mps.model.run_info import Fault, Notes, RunInfo, Stop
from pytest_mps.protocol import events as e
from pytest_mps.report.results import Results, ResultWriter
from pytest_mps.system import files
from pytest_mps.system.git import current_commit


class Ending(NamedTuple):
    """How a run has ended."""

    exit_code: int
    faults: list[Fault]
    # Every test has a result; and besides, nothing was left out.
    finished: bool
    whole: bool
    info: RunInfo
    notes: Notes


class ResultFile:
    """Writes each result as it comes, so that the file is valid however far the run gets."""

    def __init__(self, ledger: Ledger, run_started: e.RunStarted) -> None:
        self._ledger = ledger
        self._run_started = run_started
        self._path = run_started.settings.results
        self._writer: ResultWriter | None = None
        self._written = 0
        # Set if the file cannot be written.
        self.failure: Stop | None = None
        self._write_to_path(lambda path: path.write_bytes(b"") if path.is_file() or not path.exists() else None)

    def follow(self) -> None:
        """Write the results that are new."""
        if self._writer is None and self._ledger.environments:
            self._write_to_path(self._start)
        self._write(self._write_new_tests)

    @cached_property
    def _commit(self) -> tuple[str, int]:
        return current_commit(self._run_started.rootdir)

    def _selected(self) -> Counter[str]:
        return Counter(file_id(self._ledger.nodeids[test]) for test in self._ledger.wanted.elements())

    def _start(self, path: Path) -> None:
        run, settings = self._run_started, self._run_started.settings
        about = {
            "commit": self._commit[0] or None,
            "shard": settings.shard,
            "exact": settings.exact,
            "audit": settings.audit,
            "update": settings.update,
            "commit_time": self._commit[1] or None,
            "started": round(run.began, 3),
            "selected": self._selected(),
            "command": run.command._asdict(),
        }
        self._writer, self._written = ResultWriter(path, self._ledger.environments, **about), 0

    def _write_new_tests(self, writer: ResultWriter) -> None:
        for result in self._ledger.results[self._written :]:
            writer.test(result.record)
            self._written += 1
        writer.running(self._ledger.unfinished)

    def write_again(self) -> None:
        """Write the file anew, after reruns have added to the results."""
        self.close()
        self._writer = None
        self.follow()

    def as_results(self, ending: Ending) -> Results:
        """Return the run as it would be read from its file, for its own reports. A shard is taken by itself."""
        run, ledger = self._run_started, self._ledger
        return Results(
            "the run",
            commit=self._commit[0],
            records=[result.record for result in ledger.results],
            faults=ending.faults,
            finished=ending.finished,
            audit=run.settings.audit,
            review=ledger.review,
            moves=ending.info.moves,
            selected=self._selected(),
            running=ledger.unfinished,
            command=run.command,
            update=run.settings.update,
            exit_code=ending.exit_code,
            notes=ending.notes._replace(passing=(), unmatched=()) if run.settings.shard else ending.notes,
        )

    def end(self, ending: Ending) -> None:
        about = {"finished": ending.finished, "exit_code": ending.exit_code, "whole": ending.whole}
        running = [] if ending.finished else self._ledger.unfinished
        if_any = {"moves": ending.info.moves, "running": running, **ending.notes._asdict()}

        def write_end(writer: ResultWriter) -> None:
            for fault in ending.faults:
                writer.fault(*fault)
            if self._ledger.review:
                writer.review(self._ledger.review)
            writer.end(**about, dealing=ending.info.scope.dealing, **{k: v for k, v in if_any.items() if v})

        self._write(write_end)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _write(self, write: Callable[[ResultWriter], None]) -> None:
        if (writer := self._writer) is not None:
            self._write_to_path(lambda path: write(writer))

    def _write_to_path(self, write: Callable[[Path], object]) -> None:
        if self._path is not None and self.failure is None:
            try:
                write(self._path)
            except OSError as error:
                self.failure = Stop(str(files.unwritable(self._path, "the results", error)))
