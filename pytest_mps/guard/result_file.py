"""The result file, which the guard keeps in step with the run."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_mps.guard.ledger import Ledger
from pytest_mps.manifest.matching import file_id
from pytest_mps.model.run_info import Fault, Stop
from pytest_mps.protocol import events as e
from pytest_mps.report.results import ResultWriter, current_commit
from pytest_mps.system import files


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

    def _start(self, path: Path) -> None:
        commit, commit_time = current_commit(Path(self._run_started.rootdir))
        settings = self._run_started.settings
        about: dict[str, object] = {
            "commit": commit,
            "shard": settings.shard,
            "exact": settings.exact,
            "audit": settings.audit,
        }
        selected = Counter(file_id(self._ledger.nodeids[test]) for test in self._ledger.wanted.elements())
        about |= {"commit_time": commit_time, "started": round(self._run_started.began, 3), "selected": selected}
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

    def end(self, faults: Sequence[Fault], finished: bool, **about: object) -> None:
        def write_end(writer: ResultWriter) -> None:
            for fault in faults:
                writer.fault(*fault)
            if self._ledger.review:
                writer.review(self._ledger.review)
            running = {} if finished or not self._ledger.unfinished else {"running": self._ledger.unfinished}
            writer.end(finished=finished, **about, **running)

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
