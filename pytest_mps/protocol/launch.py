"""What the guard tells a process as it starts it."""

import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_mps.model.crash import Crash
from pytest_mps.model.device_names import Device
from pytest_mps.model.probe import ProbeResult
from pytest_mps.model.run_info import Stop
from pytest_mps.protocol.test_key import TestKey

# Our key in xdist's `workerinput`, `workeroutput` and reports. Its values are pickled, as xdist sends only plain types.
XDIST_KEY = "mps"


class Patched(NamedTuple):
    """A patch on trial."""

    # The contents of the changed files, by their real paths.
    files: Mapping[str, bytes]
    # Run the tests on the CPU, and not under the audit.
    on_cpu: bool


class Rerun(NamedTuple):
    """Tests to run again after the run, unreported."""

    keys: tuple[TestKey, ...]
    # Positions in `keys`.
    turns: tuple[int, ...]
    # Collect nothing but this file.
    only_file: str | None = None
    # End the process after a test that leaves global state changed.
    until_leak: bool = False
    # The tracer's folder, and the operator whose inputs it saves.
    trace: tuple[str, str] | None = None
    patched: Patched | None = None


class KnownCrash(NamedTuple):
    """A listed crash or timeout that runs ahead of the other tests."""

    test: int
    file: str


class Launch(NamedTuple):
    """One process's part in the run."""

    # How many processes came before it.
    number: int = 0
    # Files whose import killed an earlier one.
    crashed_files: Mapping[str, Crash] = {}
    # The process group to join after leaving a fork server behind; 0 if there is to be none.
    group: int = 0
    # If given, it runs no test and only reports those that have run.
    stop: Stop | None = None
    rerun: Rerun | None = None
    # If given, it collects only that test's file, runs the test for the journal, and exits.
    known_crash: KnownCrash | None = None

    @property
    def only_file(self) -> str | None:
        return self.rerun.only_file if self.rerun else self.known_crash.file if self.known_crash else None

    @property
    def has_one_job(self) -> bool:
        """Whether the process runs only the tests that it is given, and reports nothing."""
        return bool(self.rerun or self.known_crash)

    @property
    def journal(self) -> str:
        return "rerun-journal" if self.rerun else "journal"


class WorkerInput(NamedTuple):
    """What all workers must agree on."""

    manifest_text: str
    hash_seed: str
    # The run's temporary folder, which outlives a worker's own.
    folder: str
    # Empty for workers on other hosts, which try their own devices.
    probed: dict[Device, ProbeResult]
    # Whether the workers share the known crashes and isolated tests among them, and run those first.
    runs_ahead: bool


def read_worker_input(workerinput: dict[str, Any] | None) -> WorkerInput | None:
    return pickle.loads(workerinput[XDIST_KEY]) if workerinput and XDIST_KEY in workerinput else None
