"""Automatic entries that no run can prove stale, so that a whole update tries them: flaky ones, and `isolate`."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Collection, Sequence

from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import OutOfTime, same
from pytest_mps.manifest.update import PASSES_TO_END
from pytest_mps.model.outcomes import Outcome

# Isolation may hold off a crash that comes only now and then.
_SIMULATIONS = 3


def steady_tests(run: NextRun, tests: Sequence[int]) -> list[int]:
    """Return the tests that pass every time. Each pass gets a new process, if the budget allows."""
    passes, going = Counter[int](), [test for test in tests if run.records[test].outcome is Outcome.PASS]
    repeats = 1
    with contextlib.suppress(OutOfTime):
        while going and (left := PASSES_TO_END - passes[going[0]]) > 0:
            began = time.monotonic()
            found = run.rerunner.run_within_budget(going * min(repeats, left))
            wanted = passes[going[0]] + min(repeats, left)
            passes.update(test for test, record in found if record.outcome is Outcome.PASS)
            going = [test for test in going if passes[test] == wanted]
            affordable = run.rerunner.seconds_left / 2 / (time.monotonic() - began)
            repeats = max(repeats, math.ceil(left / max(affordable, 1)))
    steady = [test for test in going if passes[test] >= PASSES_TO_END]
    # A test that is listed to crash runs apart, and would no longer.
    apart = run.apart.intersection(steady)
    return steady if not apart or can_share(run, apart, simulations=1) else [t for t in steady if t not in apart]


def can_share(run: NextRun, tests: Collection[int], simulations: int = _SIMULATIONS) -> bool:
    """Return whether no outcome changes if `tests` run with the others. If so, they do from now on."""
    apart, run.apart = run.apart, run.apart.difference(tests)
    with contextlib.suppress(OutOfTime):
        if all(_is_unchanged(run, queue) for _ in range(simulations) for queue in run.shared_queues()):
            return True
    run.apart = apart
    return False


def _is_unchanged(run: NextRun, queue: list[int]) -> bool:
    for test, record in run.rerunner.run_within_budget(queue):
        known = run.records[test]
        if not (same(record, known) or (run.expected(known) and run.expected(record) and run.is_fine(record))):
            return False
    return True
