"""What a process leaves for its successors and its guard: the journal's events, and three files beside it."""

from typing import Any, NamedTuple

from pytest_mps.model.crash import Crash
from pytest_mps.model.device_names import Device
from pytest_mps.model.environment import Environment
from pytest_mps.model.finding import Finding
from pytest_mps.model.plaintext import without_colour
from pytest_mps.model.probe import ProbeResult
from pytest_mps.model.records import Record
from pytest_mps.model.run_info import Command, Fault, Notes, RunInfo
from pytest_mps.protocol.launch import KnownCrash
from pytest_mps.protocol.settings import Settings
from pytest_mps.protocol.status import Stage
from pytest_mps.protocol.test_key import TestKey

# The ids of faults that belong to no test, file or fixture.
SESSION_START, BETWEEN_TESTS, SESSION_END = "<session>::<start>", "<session>::<between tests>", "<session>::<end>"


class RunStarted(NamedTuple):
    """Saved by the first process, once it is configured."""

    began: float
    settings: Settings
    rootdir: str
    # Whether this run writes a result file and reports, which an xdist worker and --collect-only do not.
    has_outputs: bool
    manifest_text: str
    devices: list[Device]
    probed: dict[Device, ProbeResult]
    # Options that a plugin has settled at random.
    drawn: dict[str, object]
    # Where pytest writes JUnit XML, if it does.
    junit: str
    command: Command


class Collection(NamedTuple):
    """Saved by the first process that gets to the tests. Events name a test by its position in `keys`."""

    keys: list[TestKey]
    base_temp: str
    # The start method, and the reason for it.
    start: tuple[str, str]
    # The new target of each entry whose test has moved.
    moves: dict[str, str]


class RunFinished(NamedTuple):
    """Saved by the process that finishes the run."""

    info: RunInfo
    # Every test has a result, or else --maxfail ended the run.
    ran_all: bool
    cut_short: bool
    # Nothing was left out, and the folders that were run hold every listed test.
    whole: bool
    # Tests were set up and not called.
    setup_only: bool
    # Whether any report failed, and whether a plugin failed the run without one, as for a coverage threshold.
    reports_failed: bool
    others_failed: bool
    notes: Notes


class Error(NamedTuple):
    """Why a phase failed."""

    exception: str
    message: str
    # It came from the teardown of a session-, module- or class-scoped fixture, so it is not this test's.
    of_scoped_fixture: bool = False
    site: Finding | None = None
    stack: tuple[str, ...] = ()
    # The errors that it was raised from, each with its line.
    causes: tuple[str, ...] = ()


class SavedDivergence(NamedTuple):
    """The operator at which --mps-compare failed a test."""

    call: str
    # The file that holds its inputs.
    values: str
    # The output that diverged, and the error that rounding may explain.
    compare: tuple[int, float]
    message: str


class Result(NamedTuple):
    """One test, judged."""

    test: int
    key: TestKey
    record: Record
    # The same for tests that ran in one process; empty if the test did not run.
    process: str
    # The id and phase of each failed report that its verdict, or a retry, accounts for.
    failures: tuple[tuple[str, str], ...] = ()
    crash: Crash | None = None
    divergence: SavedDivergence | None = None
    # It had a process of its own.
    apart: bool = False
    # In a rerun, the global state that it left changed.
    leaks: tuple[str, ...] = ()
    # In a rerun, it was the last test of a process that then crashed as it exited.
    crashed_at_exit: bool = False

    @property
    def nodeid(self) -> str:
        return self.record.nodeid


class ReportData(NamedTuple):
    """What our hooks add to a report. It is taken off again before other plugins see the report logged."""

    error: Error | None = None
    # Operators that ran on the CPU instead.
    fallbacks: tuple[str, ...] = ()
    divergence: SavedDivergence | None = None
    # Operators that --mps-compare had nothing to compare with.
    uncompared: tuple[str, ...] = ()
    # The process must run no further test.
    breaks_process: bool = False
    # What the test needed and the emulation lacks.
    unchecked: str = ""
    # The lines that fell back, or that an audit found, and whether the library computed on the device.
    sites: tuple[Finding, ...] = ()
    on_device: bool = False


# The journal's events.


class Selected(NamedTuple):
    """Each of these tests, by number, must get one outcome. Written again for each worker that runs all of them."""

    nodeids: dict[int, str]


class Planned(NamedTuple):
    """The devices work. `ahead` are the tests that get a process each before the others run."""

    ahead: list[int]
    # Those of them for which collecting one file may do.
    known_crashes: list[KnownCrash]
    probed: dict[Device, ProbeResult]


class Added(NamedTuple):
    """A test that the first process did not collect. It takes the next position."""

    key: TestKey


class Running(NamedTuple):
    """A test is about to be set up."""

    test: int
    process: str
    # Its id in this process, and that id without addresses and temporary paths.
    nodeid: str
    stable_id: str
    # The outcomes that its entry allows.
    listed: tuple[str, ...]
    # Its reports go to the journal only: it runs ahead, again, or as a trial.
    unreported: bool = False
    # Its outcome does not count: it only tries its fixtures, or prepares for another test.
    trial: bool = False
    # Only its file was collected, so its outcome counts only if it is the listed one.
    in_own_file: bool = False


class InWorker(NamedTuple):
    """An xdist worker has started or finished a test. Its `Running` is in that worker's own journal."""

    nodeid: str
    is_running: bool


class Unskipped(NamedTuple):
    """--mps-unskip has lifted a skip or xfail of the running test."""

    test: int
    text: str


class Deferred(NamedTuple):
    """A report of the running test that pytest's reporting has not been given."""

    report: dict[str, Any]
    data: ReportData


class AttemptEnded(NamedTuple):
    """The running test has ended without a crash, and has no final outcome yet."""

    # Given in a rerun.
    result: Result | None = None


class TestFinished(NamedTuple):
    """A test has its final outcome, and all its reports have been logged."""

    result: Result


class Failed(NamedTuple):
    """pytest's reporting has been given a failed report, of a test or of a collector."""

    nodeid: str
    when: str
    text: str

    @staticmethod
    def shorten(text: str) -> str:
        return without_colour(text).strip()[-4000:].lstrip()


class EndedEarly(NamedTuple):
    """pytest has stopped before the last test, as for --maxfail, or `on_request` by Ctrl-C or `pytest.exit`."""

    on_request: bool


class LogStarted(NamedTuple):
    """pytest's reporting has been told that a test starts."""

    test: int


class Logged(NamedTuple):
    """A report that pytest's reporting has been given."""

    report: dict[str, Any]
    data: ReportData


class Warned(NamedTuple):
    """A warning that a test raised."""

    nodeid: str
    text: str
    module: str
    category: str
    filename: str
    lineno: int


class JunitProperty(NamedTuple):
    """A property from the fixture `record_xml_attribute` or, with no id, `record_testsuite_property`."""

    nodeid: str
    name: str
    value: object


class Crashed(NamedTuple):
    """A process has crashed or passed a time limit. The guard writes this; `name` came with the stage."""

    crash: Crash
    stage: Stage
    name: str
    seconds: float
    # The test that it happened in, if any.
    during: Running | None
    # The id of the last test that had started.
    after: str

    @property
    def fault(self) -> Fault | None:
        """What to report, unless it is a test's outcome or a new process will try the device again."""
        if self.during or self.stage is Stage.DEVICE:
            return None
        if self.stage in (Stage.CONFTEST, Stage.FILE):
            nodeid, where = SESSION_START, f"in a new process, while importing {self.name}"
        elif self.stage < Stage.DEVICE:
            nodeid, where = SESSION_START, "in a new process, before its first test"
        elif self.name:
            nodeid, where = self.name, f"in the teardown of {self.name.rpartition('::')[2].strip('<>')}"
        elif self.stage <= Stage.TEARDOWN:
            nodeid, where = BETWEEN_TESTS, f"after {self.after}" if self.after else "before the first test"
        elif self.stage is Stage.FINISH:
            nodeid, where = SESSION_END, "after the last test, in a hook or plugin"
        else:
            nodeid, where = SESSION_END, "at the exit of the interpreter"
        text = self.crash.describe(where)
        if self.crash.outcome == "timeout" and self.stage in (Stage.RECYCLING, Stage.EXIT):
            text += "\n\nJoin the threads that tests start. If the exit is only slow, raise --mps-import-timeout."
        return Fault(nodeid, self.crash.outcome.value, text)


class Unusable(NamedTuple):
    """A new process cannot use a device."""

    device: str
    problem: str


class MemoryExceeded(NamedTuple):
    """A process held `size` bytes, over its limit. It was `kept` if that was so after its first test."""

    size: int
    kept: bool


class Environments(NamedTuple):
    """The environments of the run's devices, the main one first. Written before the first test."""

    environments: list[Environment]
