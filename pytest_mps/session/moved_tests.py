"""Lets entries follow their tests in a run, once it is known which tests there are."""

import os
from collections.abc import Generator

import pytest

from pytest_mps.manifest import moves
from pytest_mps.manifest.matching import file_id, normal_target
from pytest_mps.model.plaintext import inert
from pytest_mps.protocol.events import Collection
from pytest_mps.protocol.run_dir import COLLECTION
from pytest_mps.report.wording import listing
from pytest_mps.session.collection import ImportItem, collects_less, is_given_whole_suite, relative_to_root
from pytest_mps.session.context import Context
from pytest_mps.session.resume.item_keys import collected_id, stable_id


def whole_folders(config: pytest.Config) -> list[str]:
    """Return the folders in which no test can have escaped the collection."""
    folders = [arg for arg in config.args if (config.invocation_params.dir / arg).is_dir()]
    if collects_less(config):
        return []
    return (
        ["."]
        if folders == config.args and is_given_whole_suite(config)
        else [relative_to_root(config, f) for f in folders]
    )


class MovedTests:
    """Finds the moves among all collected tests, deselected ones too. A later process takes the first one's."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._items: list[pytest.Item] = []
        self.moves: dict[str, str] = {}

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        context = self._context
        if context.expectations.manifest.entries:
            first: Collection | None = context.link.run_dir.load(COLLECTION)
            if first or not context.link.launch.rerun:
                self.moves = first.moves if first else moves.find(context.expectations.manifest, self._collected())
            moves.follow(context.expectations, self.moves)
        self._items.clear()
        return (yield)

    def pytest_report_collectionfinish(self) -> list[str]:
        """Warn of a skip whose file is gone before any test runs: under a new name, its test may hang the machine."""
        root, entries = self._context.config.rootpath, self._context.expectations.manifest.entries
        skips = (e for e in entries if e.outcomes == ("skip",) and ("::" in e.target or not e.prefix))
        gone = [inert(e.target) for e in skips if not os.path.exists(root / file_id(normal_target(e)))]
        return list(listing("mps: these skip entries name a file that is gone, so they skip nothing", gone))

    def _collected(self) -> moves.Collected:
        config = self._context.config
        ids = {nodeid for item in self._items for nodeid in (collected_id(item), stable_id(item))}
        files = {file_id(item.nodeid) for item in self._items if not isinstance(item, ImportItem)}
        in_part = {relative_to_root(config, arg) for arg in config.args if "::" in arg}
        whole_files = set() if config.getoption("lf", False) else files - in_part
        return moves.Collected(str(config.rootpath), ids, whole_files, whole_folders(config))
