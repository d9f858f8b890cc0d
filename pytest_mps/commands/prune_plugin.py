"""The pytest plugin with which `pytest-mps prune` learns which tests exist."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from pytest_mps.config.selection import selection_of
from pytest_mps.manifest.pruning import Inventory
from pytest_mps.session.collection import ImportItem, relative_to_root
from pytest_mps.session.moved_tests import whole_folders
from pytest_mps.session.resume.item_keys import stable_id


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--inventory-for-prune", metavar="PATH", help="used by 'pytest-mps prune'")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_InventoryWriter(config))


class _InventoryWriter:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._items: list[pytest.Item] = []
        self._inventory = Inventory(
            rootdir=str(config.rootpath),
            roots=[relative_to_root(config, arg) for arg in config.args],
            whole_folders=whole_folders(config),
            partial=any("::" in arg for arg in config.args)
            or any(config.getoption(o, False) for o in ("lf", "stepwise")),
        )

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Note a test now: one that is deselected later still exists."""
        if isinstance(item, ImportItem):
            self._inventory.unread += [item.nodeid.partition("::")[0]] if item.unread else []
        else:
            self._items.append(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        (self._inventory.read if report.passed else self._inventory.unread).append(report.nodeid)

    def pytest_collection_finish(self) -> None:
        selection = selection_of(self._config)
        self._inventory.tests = [
            (nodeid, selection.device_of(item).type, selection.dtype_of(item))
            for item in self._items
            for nodeid in {item.nodeid, stable_id(item)}
        ]
        file = Path(self._config.getoption("inventory_for_prune"))
        file.write_text(json.dumps(asdict(self._inventory)), encoding="ascii")
