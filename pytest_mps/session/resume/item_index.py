"""The run's tests under the numbers that the journal gives them."""

import os
from collections import defaultdict
from collections.abc import Container, Sequence

import pytest

from pytest_mps.protocol.test_key import TestKey
from pytest_mps.session.resume.item_keys import keys_of, match


class MissingItem(pytest.Item):
    """Stands for a test that the first process collected and this one did not, so that none is dropped in silence."""

    def setup(self) -> None:
        pytest.fail(
            "The process that took over the run did not collect this test, so it did not run. "
            "Make the suite collect the same tests in every process.",
            pytrace=False,
        )

    def runtest(self) -> None:
        """Never reached."""

    def reportinfo(self) -> tuple[os.PathLike[str], int, str]:
        return self.path, 0, self.name


class ItemIndex:
    """Tests in the order of the process that first collected them."""

    def __init__(self, session: pytest.Session, keys: Sequence[TestKey] | None = None) -> None:
        """Without `keys`, this process is the first."""
        self._session = session
        self._own_keys, self._own_items = keys_of(session.items), list(session.items)
        self.keys: list[TestKey] = []
        self.items: list[pytest.Item] = []
        # Functions whose tests have other ids in this process.
        self.unsure: list[str] = []
        self._numbers: dict[pytest.Item, list[int]] = defaultdict(list)
        self._numbers_by_id: dict[str, list[int]] = defaultdict(list)
        self.adopt(self._own_keys if keys is None else keys)

    def adopt(self, keys: Sequence[TestKey]) -> None:
        """Number the tests that `keys` name, after those that have a number."""
        positions, unsure = match(keys, self._own_keys)
        self.unsure += unsure
        for key, position in zip(keys, positions, strict=True):
            self.add(self._stand_in(key) if position is None else self._own_items[position], key)
        left = sorted(set(range(len(self._own_keys))).difference(positions))
        self._own_keys, self._own_items = [self._own_keys[p] for p in left], [self._own_items[p] for p in left]

    @property
    def unnumbered(self) -> list[TestKey]:
        """The tests that only this process has collected."""
        return list(self._own_keys)

    def add(self, item: pytest.Item, key: TestKey) -> int:
        self._numbers[item].append(len(self.items))
        self._numbers_by_id[item.nodeid].append(len(self.items))
        self.items.append(item)
        self.keys.append(key)
        return len(self.items) - 1

    def number_of(self, item: pytest.Item, done: Container[int]) -> int | None:
        """Return an item's first number that is not `done`. A plugin may run one item several times."""
        return next((number for number in self._numbers.get(item, ()) if number not in done), None)

    def number_of_id(self, nodeid: str, done: Container[int]) -> int | None:
        return next((number for number in self._numbers_by_id.get(nodeid, ()) if number not in done), None)

    def _stand_in(self, key: TestKey) -> pytest.Item:
        file, _, name = key.nodeid.partition("::")
        path = self._session.config.rootpath / file
        return MissingItem.from_parent(self._session, name=name, nodeid=key.nodeid, path=path)
