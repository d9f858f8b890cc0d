"""`--mps-shard=I/N`: one share of the test files, for CI that spreads a run over machines."""

import zlib
from collections import Counter
from collections.abc import Generator

import pytest

from pytest_mps.manifest.matching import file_id


def deal(sizes: Counter[str], shards: int) -> dict[str, int]:
    """Return each file's shard, from 1. Files stay whole, because their tests share fixtures and often an order."""
    loads = [0] * shards
    dealt = {}
    for file, size in sorted(sizes.items(), key=lambda pair: (-pair[1], pair[0])):
        lightest = loads.index(min(loads))
        loads[lightest] += size
        dealt[file] = lightest + 1
    return dealt


class Sharding:
    """Deselects the files of the other shards."""

    def __init__(self, shard: tuple[int, int]) -> None:
        self._shard, self._shards = shard
        self.dealing = ""
        self.left_to_others = 0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        result = yield
        dealt = deal(Counter(file_id(item.nodeid) for item in items), self._shards)
        # Shards add up to a whole run only if they all dealt alike.
        self.dealing = f"{zlib.crc32(ascii(sorted(dealt.items())).encode()):08x}" if items else ""
        others = [item for item in items if dealt[file_id(item.nodeid)] != self._shard]
        items[:] = [item for item in items if dealt[file_id(item.nodeid)] == self._shard]
        self.left_to_others = len(others)
        config.hook.pytest_deselected(items=others)
        return result
