"""The guard's account of a run, read from the journal as it grows."""

from collections import Counter

from pytest_mps.guard.launcher import ProcessEnd
from pytest_mps.model.environment import Environment
from pytest_mps.model.review import Review
from pytest_mps.model.run_info import Fault
from pytest_mps.protocol import events as e
from pytest_mps.protocol.journal import Journal
from pytest_mps.protocol.launch import KnownCrash
from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.protocol.status import PHASES, Stage
from pytest_mps.system import disk


class Ledger:
    """What the journal says about the selected tests, their results, and all that went wrong."""

    def __init__(self) -> None:
        # By test number: its id, and how many outcomes it must get.
        self.nodeids: dict[int, str] = {}
        self.wanted: Counter[int] = Counter()
        self.results: list[e.Result] = []
        self.crashes: list[e.Crashed] = []
        self.faults: dict[tuple[str, str], Fault] = {}
        self.failed_reports: dict[e.Failed, None] = {}
        self.ended_early = self.ended_on_request = False
        self.environments: list[Environment] = []
        self.running: e.Running | None = None
        self.last_started = ""
        self.review: Review | None = None
        # By test number, those that are to run ahead and have not started.
        self.known_crashes: dict[int, KnownCrash] = {}
        self._in_workers: dict[str, None] = {}

    @property
    def unfinished(self) -> list[str]:
        """The tests that have started and not ended, of which there are several under xdist."""
        return [self.running.nodeid] if self.running else list(self._in_workers)

    def add(self, event: object) -> None:
        match event:
            case e.Selected():
                self.nodeids |= event.nodeids
                self.wanted.update(event.nodeids.keys())
            case e.Running():
                self.running, self.last_started = event, event.nodeid
                self.known_crashes.pop(event.test, None)
            case e.Planned():
                self.known_crashes = {crash.test: crash for crash in event.known_crashes}
            case e.Unusable():
                self.known_crashes.clear()  # Only a process with the whole suite can stop the run and report it.
            case e.InWorker(nodeid, True):
                self._in_workers[nodeid] = None
            case e.InWorker(nodeid, False):
                self._in_workers.pop(nodeid, None)
            case e.AttemptEnded():
                self.running = None
            case e.TestFinished():
                self.running = None
                self.results.append(event.result)
            case e.Crashed():
                self.running = None
                self.crashes.append(event)
                self.add(event.fault)
                if event.stage is Stage.DEVICE:
                    self.known_crashes.clear()
            case Fault():
                self.faults.setdefault(event.identity, event)
            case e.Failed():
                self.failed_reports[event] = None
            case e.EndedEarly():
                self.ended_early = True
                self.ended_on_request |= event.on_request
            case Review():
                self.review = event
            case e.Environments():
                self.environments = self.environments or event.environments


class JournalLedger(Ledger):
    """A ledger that follows the journal of a run, and writes the crashes into it."""

    def __init__(self, run_dir: RunDir) -> None:
        super().__init__()
        self._journal = Journal(run_dir)

    def follow(self) -> None:
        """Read the events that are new."""
        for event in self._journal.read():
            self.add(event)

    def catch_up_after_process(self) -> None:
        """Read the last events of a process that has ended, and cut off any that it left unfinished."""
        self.follow()
        self._journal.drop_unread()

    def record_crash(self, end: ProcessEnd) -> None:
        """Journal a crash or timeout. It is the running test's, unless a scoped fixture was being torn down."""
        during = self.running if end.stage in PHASES and not end.name else None
        with disk.writing_temporary_files():
            self._journal.write(e.Crashed(end.crash, end.stage, end.name, end.seconds, during, self.last_started))
        self.follow()
