"""The result file: JSON Lines, whole up to wherever the run got."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pytest_mps.manifest.syntax import parse_environment
from pytest_mps.model.environment import Environment
from pytest_mps.model.errors import InputError
from pytest_mps.model.finding import checked
from pytest_mps.model.records import Record
from pytest_mps.model.review import Review
from pytest_mps.model.run_info import MAX_SHARDS, Command, Fault, Notes
from pytest_mps.model.version import __version__
from pytest_mps.system import files

FORMAT = 1
MAX_LINE_CHARS = 10**7


class ResultWriter:
    """Appends to a result file, a line at a time."""

    def __init__(self, path: Path, environments: Sequence[Environment], **about: Any) -> None:
        """Start the file. The first of `environments` is the run's, and a test's line names only another one."""
        self._environment = environments[0]
        self._file = path.open("wb", buffering=0)
        self._whole_bytes = 0
        self._is_regular = path.is_file()
        self._running: list[str] = []
        devices = [environment.device for environment in environments]
        run = {"format": FORMAT, "environment": self._environment.as_dict(), "devices": devices, **about}
        self._write("run", {**run, "pytest_mps": __version__})

    def test(self, record: Record) -> None:
        data = record.to_json()
        if record.environment == self._environment:
            del data["environment"]
        self._write("test", data)

    def running(self, nodeids: Sequence[str]) -> None:
        """End the file with the tests that are running, in case the run is killed. The next line replaces them."""
        if self._is_regular and list(nodeids) != self._running:
            self._take_back_running()
            self._running = list(nodeids)
            self._file.write(b"".join(_line("running", {"nodeid": nodeid}) for nodeid in nodeids))

    def _take_back_running(self) -> None:
        if self._running:
            self._running = []
            self._file.seek(self._file.truncate(self._whole_bytes))

    def fault(self, nodeid: str, outcome: str, message: str) -> None:
        self._write("fault", {"nodeid": nodeid, "outcome": outcome, "message": message})

    def review(self, review: Review) -> None:
        self._write("review", review.to_json())

    def end(self, **about: Any) -> None:
        self._write("end", about)
        self.close()

    def close(self) -> None:
        self._file.close()

    def _write(self, kind: str, data: dict[str, Any]) -> None:
        self._take_back_running()
        line = _line(kind, data)
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            # A full disk must not leave half a line.
            if self._is_regular:
                self._file.truncate(self._whole_bytes)
            raise
        self._whole_bytes += len(line)


def _line(kind: str, data: dict[str, Any]) -> bytes:
    return (json.dumps({"type": kind, **data}) + "\n").encode()


@dataclass
class Results:
    """One result file, as read."""

    source: str
    # None if the run crashed before it wrote anything.
    environment: Environment | None = None
    devices: tuple[str, ...] = ()
    commit: str = ""
    shard: tuple[int, int] = (1, 1)
    records: list[Record] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    finished: bool = False
    whole: bool = False
    dealing: str = ""
    exact: bool = False
    audit: bool = False
    review: Review | None = None
    moves: dict[str, str] = field(default_factory=dict)
    # How many tests of each file were to run, and those that were running when the run was cut off.
    selected: Counter[str] = field(default_factory=Counter)
    running: list[str] = field(default_factory=list)
    # In seconds since 1970; 0 if not known.
    started: float = 0
    commit_time: float = 0
    command: Command | None = None
    # It was an --mps-update.
    update: bool = False
    exit_code: int | None = None
    notes: Notes = field(default_factory=Notes)

    @property
    def name(self) -> str:
        return self.source + (f" (shard {self.shard[0]}/{self.shard[1]})" if self.shard[1] > 1 else "")

    def require_device_outcomes(self) -> "Results":
        if self.audit:
            raise InputError(
                f"{self.source} is from an audit, whose tests have the outcomes of the CPU. "
                "For the manifest, use a run without --mps-audit."
            )
        return self


def read_results(path: Path) -> Results:
    return parse_results(files.decode(files.read_bytes(path), str(path)), str(path))


def parse_results(text: str, path: str) -> Results:
    results, lines = Results(path), text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if len(line) > MAX_LINE_CHARS:
                raise InputError(f"the line is longer than the limit of {MAX_LINE_CHARS:,} characters.")
            if line.strip():
                _read_record(json.loads(line), results)
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            # A run that is killed may leave its last line unfinished.
            if isinstance(error, json.JSONDecodeError) and number == len(lines) and results.environment:
                break
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition(": line")[0]
            raise InputError(f"{path}:{number}: not a result record ({cause}). Pass a --mps-results file.") from None
    return results


def _read_record(data: dict[str, Any], results: Results) -> None:
    kind = data["type"]
    if kind == "run" and results.environment is not None:
        raise InputError("a second run starts here. Pass each run's file by itself, not joined.")
    if kind == "run":
        if data["format"] > FORMAT:
            raise InputError(f"format {data['format']} is newer than this pytest-mps reads. Upgrade pytest-mps.")
        results.environment = _environment(tuple(data["environment"].items()))
        results.devices = tuple(map(str, data.get("devices", [results.environment.device])))
        results.exact, results.audit = bool(data.get("exact")), bool(data.get("audit"))
        results.commit = str(data.get("commit") or "")
        results.started, results.commit_time = float(data.get("started") or 0), float(data.get("commit_time") or 0)
        results.selected = Counter({str(file): int(number) for file, number in data.get("selected", {}).items()})
        index, shards = map(int, data.get("shard") or (1, 1))
        if not 1 <= index <= shards <= MAX_SHARDS:
            raise ValueError(f"there is no shard {index}/{shards}")
        results.shard, results.update = (index, shards), bool(data.get("update"))
        if command := data.get("command"):
            results.command = checked(Command, {**command, "options": _texts(command["options"])})
    elif results.environment is None:
        raise InputError("the file does not start with a 'run' record. Pass a whole --mps-results file.")
    elif kind == "test":
        own = _environment(tuple(data["environment"].items())) if "environment" in data else results.environment
        results.records.append(Record.from_json({**data, "environment": own.as_dict()}).checked())
    elif kind == "running":
        results.running.append(str(data["nodeid"]))
    elif kind == "fault":
        results.faults.append(Fault(str(data["nodeid"]), str(data["outcome"]), str(data["message"])))
    elif kind == "review":
        results.review = Review.from_json(data)
    elif kind == "end":
        results.finished, results.whole = bool(data.get("finished", True)), bool(data.get("whole"))
        results.dealing = str(data.get("dealing", ""))
        results.moves = {str(old): str(new) for old, new in data.get("moves", {}).items()}
        results.running = list(map(str, data.get("running", ())))
        results.exit_code = int(data["exit_code"]) if "exit_code" in data else None
        results.notes = Notes(
            **{name: _texts(data.get(name, ())) for name in ("passing", "unmatched", "borrowed", "skipped_files")},
            device_unused=bool(data.get("device_unused")),
            counts=tuple((str(word), int(number)) for word, number in data.get("counts", ())),
        )


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(map(str, values))


@cache
def _environment(pairs: tuple[tuple[str, object], ...]) -> Environment:
    """Read an environment, and check it as an @env line, since it may become one."""
    return parse_environment(" ".join(f"{key}={value}" for key, value in pairs if value and key in Environment._fields))
