"""Telling which of this process's tests another process means."""

import sys
import zlib

import pytest

from pytest_mps.isolation.messages import ItemKey

# The id at collection, the function's id, and the position among its parameter sets.
_place_key = pytest.StashKey[tuple[str, str, int]]()


class Catalog:
    """Notes tests as they are collected, before any plugin reorders, renames or drops them."""

    def __init__(self) -> None:
        self._functions: dict[str, list[pytest.Item]] = {}
        self._by_id: dict[str, pytest.Item] = {}
        self._checksums: dict[str, int] = {}

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        nodeid = item.nodeid
        function = sys.intern(f"{item.parent.nodeid if item.parent else ''}::{item.name.partition('[')[0]}")
        siblings = self._functions.setdefault(function, [])
        item.stash[_place_key] = (nodeid, function, len(siblings))
        siblings.append(item)
        self._by_id.setdefault(nodeid, item)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._by_id.update({item.nodeid: item for item in session.items if _place_key not in item.stash})

    def _checksum(self, function: str) -> int:
        if function not in self._checksums:
            ids = sorted(item.stash[_place_key][0] for item in self._functions[function])
            self._checksums[function] = zlib.crc32(ascii(ids).encode())
        return self._checksums[function]

    def key(self, item: pytest.Item) -> ItemKey:
        if _place_key not in item.stash:
            return ItemKey(item.nodeid)
        nodeid, function, ordinal = item.stash[_place_key]
        return ItemKey(nodeid, function, ordinal, len(self._functions[function]), self._checksum(function))

    def find(self, key: ItemKey) -> pytest.Item | None:
        """By id where both processes agree on a function's ids, and otherwise by position."""
        siblings = self._functions.get(key.function, [])
        if siblings and len(siblings) == key.siblings and self._checksum(key.function) != key.checksum:
            return siblings[key.ordinal]
        return self._by_id.get(key.nodeid)


def collected_id(item: pytest.Item) -> str:
    return item.stash[_place_key][0] if _place_key in item.stash else item.nodeid
