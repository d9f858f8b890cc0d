"""`--mps-shard=I/N`: one share of the test files, for CI that spreads a run over machines."""

import zlib
from collections import Counter
from collections.abc import Generator

import pytest

from pytest_mps.manifest.matching import file_id
from pytest_mps.session.context import Context

# Starting a process takes about as long as this many of kornia's tests.
_TESTS_IN_A_START = 200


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

    def __init__(self, context: Context) -> None:
        self._context = context
        self._shard, self._shards = context.settings.shard or (1, 1)
        self.dealing = ""
        self.left_to_others = 0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        result = yield
        costs = Counter[str]()
        for item in items:
            costs[file_id(item.nodeid)] += _TESTS_IN_A_START if self._needs_process(item.nodeid) else 1
        dealt = deal(costs, self._shards)
        # Shards add up to a whole run only if they all dealt alike.
        self.dealing = f"{zlib.crc32(ascii(sorted(dealt.items())).encode()):08x}" if items else ""
        others = [item for item in items if dealt[file_id(item.nodeid)] != self._shard]
        items[:] = [item for item in items if dealt[file_id(item.nodeid)] == self._shard]
        self.left_to_others = len(others)
        config.hook.pytest_deselected(items=others)
        return result

    def _needs_process(self, nodeid: str) -> bool:
        """Return whether an entry makes a test cost a start. Conditions are passed over, so all shards deal alike."""
        index, settings = self._context.expectations.index, self._context.settings
        entries = (*index.exact(nodeid), *index.covering(nodeid))
        return any(e.outcomes == ("isolate",) or (e.may_crash and not settings.leaves_unrun(e)) for e in entries)
