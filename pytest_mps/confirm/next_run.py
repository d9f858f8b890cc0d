"""What the next run would do, given the entries that an update is about to write."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise

from pytest_mps.confirm.rerunner import Rerunner, is_crash
from pytest_mps.manifest.matching import file_id
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record
from pytest_mps.protocol.events import Result


class NextRun:
    """Tracks which tests will share a process, and their outcomes there. Listing or isolating a test changes that."""

    def __init__(self, results: Sequence[Result], rerunner: Rerunner, expected: Callable[[Record], bool]) -> None:
        self.rerunner = rerunner
        # Whether the manifest, as it is, explains a record.
        self.expected = expected
        # The latest outcome of each test, and the process that it had it in.
        self.records = {test: result.record for test, result in enumerate(results) if result.process}
        self.process = {test: results[test].process for test in self.records}
        # Those that get a process of their own.
        self.apart = {test for test in self.records if results[test].apart}
        # The order of a run without xdist.
        self.suite_order = sorted(self.records, key=lambda test: results[test].test)
        self.position = {test: position for position, test in enumerate(self.suite_order)}
        # A queue is the whole run, or one xdist worker's share.
        self._queue_of = {test: results[test].process.rpartition("-")[0] for test in self.records}
        self._queues: dict[str, list[int]] = defaultdict(list)
        for test, queue in self._queue_of.items():
            self._queues[queue].append(test)

    @property
    def is_distributed(self) -> bool:
        return len(self._queues) > 1

    def is_fine(self, record: Record | None) -> bool:
        """Return whether a test has passed or ended as listed. A skip shows nothing."""
        if record is None or record.outcome is Outcome.SKIP:
            return False
        return record.as_listed == "pass" or self.expected(record)

    def shared_queues(self) -> list[list[int]]:
        """Return the tests that share processes, in order: one list for each xdist worker, or just one."""
        return [[test for test in queue if test not in self.apart] for queue in self._queues.values()]

    def simulate(self) -> None:
        """Run the tests that share processes, as the next run will."""
        for queue in self.shared_queues():
            for test, result in self.rerunner.results(queue):
                self.records[test], self.process[test] = result.record, result.process

    def before(self, test: int) -> list[int]:
        """Return the tests that ran earlier in its process."""
        earlier = (other for other in self._queues[self._queue_of[test]] if other < test and other not in self.apart)
        return [other for other in earlier if self.process[other] == self.process[test]]

    def after(self, test: int) -> list[int]:
        """Return the tests that come later in its queue, and share processes."""
        return [other for other in self._queues[self._queue_of[test]] if other > test and other not in self.apart]

    def before_in_file(self, test: int) -> list[int]:
        return self.in_file_of(test, self.before(test))

    def in_file_of(self, test: int, others: Sequence[int]) -> list[int]:
        file = file_id(self.records[test].nodeid)
        return [other for other in others if file_id(self.records[other].nodeid) == file]

    def process_enders(self) -> set[int]:
        """Return the tests after which no process goes on: they crash, or fail and leave the device unusable."""
        last = {a for queue in self.shared_queues() for a, b in pairwise(queue) if self.process[a] != self.process[b]}
        return {t for t, record in self.records.items() if is_crash(record) or (t in last and record.outcome == "fail")}

    def in_one_process(self) -> list[int]:
        """Return the tests that would share a process, in the suite's order, if nothing ended it."""
        left_out = self.apart | self.process_enders()
        return [test for test in self.suite_order if test not in left_out]
