"""Finding the earlier tests that make others fail or crash."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import takewhile

from pytest_mps.confirm.next_run import NextRun
from pytest_mps.confirm.rerunner import is_crash, same
from pytest_mps.manifest.matching import file_id, function_id

# A crash that moves may strike this many tests later than it did.
_FOLLOWERS = 200
# Runs that may fail to show a fault before it counts as gone.
_TRIES = 3
# Damage that needs more groups than this is done by the whole suite, and isolating is no answer to it.
_MOST_GROUPS = 5
# For each victim, the tests to isolate.
Blame = dict[int, list[int]]
# Runs some suspects with some victims, and gives the victims that went wrong.
WrongAfter = Callable[[Sequence[int], set[int]], set[int]]


class Culprits:
    """Looks for single tests first, and then for a function or a file whose tests do the damage together."""

    def __init__(self, run: NextRun) -> None:
        self._run = run
        self._files_of_groups: list[str] = []
        # Earlier tests that a victim cannot do without.
        self.needs: dict[int, list[int]] = {}

    def of_failures(self, suspects_of: Mapping[int, Sequence[int]]) -> Blame:
        """Find the culprits of failing victims, who share the runs. Those that break each other wait their turn."""
        victims = set(suspects_of)
        if len(victims) > 1:
            victims = victims - self._fail_after([], victims) or {min(victims)}
        suspects = self._without_needs({test for victim in victims for test in suspects_of[victim]}, victims)
        if blame := self._known_culprits(suspects, victims) or _single_culprits(suspects, victims, self._fail_after):
            return blame
        first = min(victims)
        suspects = self._without_needs(suspects_of[first], {first})
        member = _last_necessary(suspects, lambda tests: bool(self._fail_after(tests, {first})))
        return next(self._groups(first, member), {})

    def _known_culprits(self, suspects: Sequence[int], victims: set[int]) -> Blame:
        """Try the tests that were seen to leave global state changed, each by itself."""
        blame: Blame = {}
        for suspect in filter(self._run.rerunner.leaking.__contains__, suspects):
            later = {victim for victim in victims if victim > suspect}
            for victim in self._fail_after([suspect], later) if later else ():
                blame.setdefault(victim, []).append(suspect)
        return blame

    def of_crash(self, victim: int, is_listed: Callable[[int], bool]) -> Iterator[Blame]:
        """Yield sets of tests whose isolation may stop a crash, the likeliest first."""
        run = self._run
        later = takewhile(lambda test: not (is_crash(run.records[test]) and is_listed(test)), run.after(victim))
        followed = [victim, *list(later)[:_FOLLOWERS]]
        # It may move, so a crash of any follower counts too. But those may crash of causes of their own.
        single = self._one_that_kills(victim, [victim]) or (
            self._one_that_kills(victim, followed) if len(followed) > 1 else {}
        )
        if not single:
            yield from self._groups(victim, _last_necessary([*run.before(victim), *followed], self._any_crashes))
        elif self._function(single[victim][0]) == self._function(victim):
            # The other cases of the victim's own function are likely to do the same harm.
            yield from self._groups(victim, victim)
        yield single

    def _one_that_kills(self, victim: int, watched: list[int]) -> Blame:
        def crash_after(tests: Sequence[int], victims: set[int]) -> set[int]:
            return victims if self._any_crashes(sorted({*tests, *self.needs.get(victim, ()), *watched})) else set()

        if len(watched) > 1 and crash_after([], {victim}):
            return {}
        return _single_culprits(self._without_needs(self._run.before(victim), {victim}), {victim}, crash_after)

    def _without_needs(self, suspects: Collection[int], victims: set[int]) -> list[int]:
        return sorted(set(suspects) - self._with_needs(victims))

    def _with_needs(self, victims: set[int]) -> set[int]:
        return victims.union(*(self.needs.get(victim, ()) for victim in victims))

    def _fail_after(self, tests: Sequence[int], victims: set[int]) -> set[int]:
        found = dict(self._run.rerunner.run_within_budget(sorted({*tests, *self._with_needs(victims)})))
        return {victim for victim in victims if same(found.get(victim), self._run.records[victim])}

    def _any_crashes(self, tests: Sequence[int]) -> bool:
        return any(is_crash(record) for _, record in self._run.rerunner.run_within_budget(tests, until_crash=True))

    def _function(self, test: int) -> str:
        return function_id(self._run.records[test].nodeid)

    def _groups(self, victim: int, member: int | None) -> Iterator[Blame]:
        """Yield the parametrized function that `member` belongs to, after its file if one function was not enough."""
        if member is None or len(self._files_of_groups) == _MOST_GROUPS:
            return
        records, file = self._run.records, file_id(self._run.records[member].nodeid)
        in_file = [t for t, record in records.items() if file_id(record.nodeid) == file and t not in self._run.apart]
        in_function = [test for test in in_file if self._function(test) == self._function(member)]
        whole_file = len(in_function) == 1 or file in self._files_of_groups
        self._files_of_groups.append(file)
        if whole_file:
            yield {victim: in_file}
        if len(in_function) > 1:
            yield {victim: in_function}


def _single_culprits(suspects: Sequence[int], victims: set[int], wrong_after: WrongAfter) -> Blame:
    """Bisect for single culprits, which runs each suspect about once."""
    victims = {victim for victim in victims if suspects and victim > suspects[0]}
    if not victims:
        return {}
    if len(suspects) == 1:
        return {victim: list(suspects) for victim in wrong_after(suspects, victims)}
    early, late = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
    reachable = {victim for victim in victims if victim > late[0]}
    of_late = wrong_after(late, reachable) if reachable else set()
    return _single_culprits(early, victims - of_late, wrong_after) | _single_culprits(late, of_late, wrong_after)


def _last_necessary(tests: Sequence[int], goes_wrong: Callable[[Sequence[int]], bool]) -> int | None:
    """Return the first test of the shortest tail that still fails or crashes. None if not even all of them do."""
    if not tests or not any(goes_wrong(tests) for _ in range(_TRIES)):
        return None
    wrong, fine = 0, len(tests)
    while fine - wrong > 1:
        middle = (wrong + fine) // 2
        wrong, fine = (middle, fine) if goes_wrong(tests[middle:]) else (wrong, middle)
    return tests[wrong]
