"""Finding the tests whose outcome varies by itself, as with unseeded random inputs."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby

from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import cause, is_crash
from pytest_mps.model.records import Record

# The fewest that are worth a process, and the most.
_FEWEST_REPEATS, _MOST_REPEATS = 20, 500
# Repeats may take this share of the time in the run's tests, or these seconds if that is more.
_SHARE_OF_RUN, _LEAST_SECONDS = 0.15, 1.0
# They may take this long if that gets each test its fewest.
_MOST_SECONDS = 10.0
_SECONDS_AROUND_A_TEST = 0.002


def affordable_repeats(
    run: NextRun, tests: Collection[int], seconds: float | None = None, most: int = _MOST_REPEATS
) -> dict[int, int]:
    """Return how often each test can run in `seconds`, by default a small share of the run. Slow ones are left out."""
    costs = {test: run.records[test].duration + _SECONDS_AROUND_A_TEST for test in tests}
    if seconds is None:
        share = _SHARE_OF_RUN * sum(record.duration for record in run.records.values())
        for_the_fewest = (_FEWEST_REPEATS + 1) * len(costs) * max(costs.values(), default=0)
        seconds = max(share, _LEAST_SECONDS, min(for_the_fewest, _MOST_SECONDS))
    repeats = {test: int(seconds / len(costs) / cost) for test, cost in costs.items()}
    return {test: min(number, most) for test, number in repeats.items() if number >= _FEWEST_REPEATS}


def repeat(run: NextRun, repeats: dict[int, int]) -> Iterator[tuple[int, list[Record]]]:
    """Run each test many times in a row. Yield it with its different outcomes, or with one if it is steady.

    An outcome that changes only once may be a leak's doing, the test's own included, so it counts as steady.
    """
    seen: dict[int, list[Record]] = defaultdict(list)
    for test, record in run.rerunner.records([test for test, number in repeats.items() for _ in range(number)]):
        seen[test].append(record)
    for test, records in seen.items():
        stretches = [next(stretch) for _, stretch in groupby(records, cause)]
        different = list({cause(record): record for record in stretches}.values())
        varies = len(stretches) > len(different) and not any(map(is_crash, different))
        yield test, different if varies else records[:1]
