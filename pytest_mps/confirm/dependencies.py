"""Tests that fail or crash because a crash, a restart or xdist has parted them from earlier tests that they need."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import is_crash, same
from pytest_mps.model.records import Record

# A test that ends its process needs a run of its own. If the earlier tests take longer, it gets only those of its file.
_QUICK_SECONDS = 1.0


def tests_parted_from_dependencies(run: NextRun, tests: Collection[int]) -> Iterator[int]:
    """Yield those of `tests` that have another outcome if all earlier tests of the suite run in their process."""
    together, position = run.in_one_process(), run.position
    sharing, first_in = set(together), _first_of_each_process(run, together)
    parted = [
        test
        for test in sorted(tests, key=position.__getitem__)
        if any(position[first] < position[test] for process, first in first_in.items() if process != run.process[test])
    ]
    in_company = [test for test in parted if test in sharing]
    found = run.rerunner.run(together[: together.index(in_company[-1]) + 1]) if in_company else {}
    # A crash that moves has parted them once more, so that run shows nothing against a dependency.
    was_cut = any(map(is_crash, found.values()))
    unlisted_crashes = [test for test, record in run.records.items() if is_crash(record) and test not in run.apart]
    for test in sorted(tests, key=position.__getitem__):
        companies = []
        # Such a crash may have struck the very test that it needs.
        if any(position[other] < position[test] for other in run.in_file_of(test, unlisted_crashes)):
            companies.append(run.in_file_of(test, [t for t in run.suite_order[: position[test]] if t not in run.apart]))
        if test in parted and (test not in sharing or was_cut):
            earlier = [other for other in together if position[other] < position[test]]
            is_quick = sum(run.records[other].duration for other in earlier) <= _QUICK_SECONDS
            companies.append(earlier if is_quick and not was_cut else run.in_file_of(test, earlier))
        outcomes = (
            run.rerunner.run([*company, test]).get(test)
            for company in companies
            if any(run.process[other] != run.process[test] for other in company)
        )
        # Among all earlier tests, a crash is more likely to be another test's doing.
        among_all = [found[test]] if test in found and not is_crash(found[test]) else []
        if any(again and not same(again, run.records[test]) for again in chain(among_all, outcomes)):
            yield test


def _first_of_each_process(run: NextRun, tests: Sequence[int]) -> dict[str, int]:
    return {run.process[test]: test for test in reversed(tests)}


def least_needed(run: NextRun, test: int, earlier: Sequence[int], alone: Record) -> list[int] | None:
    """Return a few of `earlier` after which a test passes that skips or fails alone, if there are such.

    In the suite's order it then fails because of one of the others.
    """
    if len(earlier) < 2:
        return None
    # The shortest start of `earlier` that changes its outcome ends in a test that it needs.
    too_short, long_enough, outcome = 0, len(earlier), None
    while long_enough - too_short > 1:
        middle = (too_short + long_enough) // 2
        if same(again := run.rerunner.outcome_after(earlier[:middle], test), alone):
            too_short = middle
        else:
            long_enough, outcome = middle, again
    needed = list(earlier[:long_enough])
    if long_enough > 1 and run.is_fine(run.rerunner.outcome_after(needed[-1:], test)):
        return needed[-1:]
    return needed if run.is_fine(outcome) else None
