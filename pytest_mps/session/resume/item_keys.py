"""Telling which of this process's tests another process means."""

import enum
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import islice

import pytest

from pytest_mps.model.stable_ids import StableIds
from pytest_mps.protocol.test_key import TestKey

_ids_key = pytest.StashKey[tuple[str, str]]()
# pytest writes these into the id.
_SHOWN_IN_IDS = (str, bytes, int, float, bool, complex, type(None))
_DEPTH, _ELEMENTS = 3, 8


class CollectedIds:
    """Notes each test's id as it is collected, before any plugin renames it."""

    def __init__(self, temporary_folder: str) -> None:
        self._stable_ids = StableIds(temporary_folder)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        item.stash[_ids_key] = item.nodeid, self._stable_ids.of(item.nodeid)


def collected_id(item: pytest.Item) -> str:
    return item.stash[_ids_key][0] if _ids_key in item.stash else item.nodeid


def stable_id(item: pytest.Item) -> str:
    """Return an item's id without addresses and temporary paths."""
    return item.stash[_ids_key][1] if _ids_key in item.stash else item.nodeid


def keys_of(items: Sequence[pytest.Item]) -> list[TestKey]:
    """Return the key by which another process can find each item."""
    functions = [f"{i.parent.nodeid if i.parent else ''}::{i.name.partition('[')[0]}" for i in items]
    sizes, seen = Counter(functions), Counter[str]()
    keys = []
    for item, function in zip(items, functions, strict=True):
        keys.append(TestKey(stable_id(item), function, seen[function], sizes[function], _values_checksum(item)))
        seen[function] += 1
    return keys


def _values_checksum(item: pytest.Item) -> int:
    """Return a checksum of a test's parameter values.

    An id such as `case0` gives only a position, and a set of objects has another order in each process.
    """
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if all(type(value) in _SHOWN_IN_IDS for value in values):
        return 0
    return zlib.crc32(ascii([_sketch(value, _DEPTH) for value in values]).encode()) + 1


def _sketch(value: object, depth: int) -> object:
    """Describe a value without calling its repr, which may be slow, hold an address or touch the device."""
    kind = type(value)
    if kind in _SHOWN_IN_IDS:
        return value[:200] if isinstance(value, str | bytes) else hex(value) if type(value) is int else value
    if issubclass(kind, enum.Enum) or (kind.__module__ == "torch" and kind.__name__ in ("dtype", "device", "layout")):
        return str(value)
    try:
        if issubclass(kind, type) or kind.__name__ in ("function", "builtin_function_or_method"):
            return getattr(value, "__qualname__", "")
        if depth and isinstance(value, tuple | list):
            return [_sketch(element, depth - 1) for element in value[:_ELEMENTS]]
        if depth and isinstance(value, set | frozenset) and len(value) <= _ELEMENTS:
            return sorted(ascii(_sketch(element, depth - 1)) for element in value)
        if depth:
            fields = value if isinstance(value, dict) else object.__getattribute__(value, "__dict__")
            return kind.__name__, [_sketch(element, depth - 1) for element in islice(fields.values(), _ELEMENTS)]
    except Exception:
        pass
    return kind.__name__


# What must agree for two keys to mean one test, the surest first. Only the last two are guesses.
_WAYS: tuple[Callable[[TestKey], Hashable], ...] = (
    lambda key: (key.nodeid, key.values),
    lambda key: key.values and (key.function, key.values),
    lambda key: key.nodeid,
    lambda key: (key.function, key.siblings, key.ordinal),
    lambda key: (key.function, key.siblings),
)
_SURE_WAYS = 3


def match(wanted: Sequence[TestKey], here: Sequence[TestKey]) -> tuple[list[int | None], list[str]]:
    """Return the position in `here` of each wanted test, and the functions whose ids cannot be trusted."""
    if wanted == here:
        return list(range(len(here))), []
    found: list[int | None] = [None] * len(wanted)
    free, unsure = dict.fromkeys(range(len(here))), []
    for number, way in enumerate(_WAYS):
        candidates = defaultdict(list)
        for position in reversed(free):
            candidates[way(here[position])].append(position)
        for index, key in enumerate(wanted):
            if found[index] is None and way(key) and candidates.get(way(key)):
                position = found[index] = candidates[way(key)].pop()
                del free[position]
                if number >= _SURE_WAYS or here[position].nodeid != key.nodeid:
                    unsure.append(key.function)
    return found, list(dict.fromkeys(unsure))
