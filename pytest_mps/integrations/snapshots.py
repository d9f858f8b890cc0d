"""syrupy and inline-snapshot: both take a snapshot for unused if its test has not used it in this process."""

from typing import Any

import pytest

from pytest_mps.session.collection import ImportItem
from pytest_mps.session.context import Context

_WORKER_KEY = "mps_keeps_snapshots"


def pytest_mps_option_overrides(is_rerun: bool) -> dict[str, object]:
    return {"update_snapshots": False} if is_rerun else {}


def pytest_mps_before_loop(session: pytest.Session, context: Context) -> None:
    if context.link.launch.number or any(isinstance(item, ImportItem) and item.unread for item in session.items):
        of_syrupy = _may_have_snapshots(session)
        _keep_unseen(session.config, of_syrupy)
        getattr(session.config, "workeroutput", {})[_WORKER_KEY] = of_syrupy


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    if getattr(node, "workeroutput", {}).get(_WORKER_KEY):
        _keep_unseen(node.config, of_syrupy=True)


def pytest_mps_checkpoint(config: pytest.Config) -> None:
    # syrupy keeps new snapshots in memory until the session finishes.
    if getattr(config.option, "update_snapshots", False) and hasattr(config, "_syrupy"):
        config._syrupy.flush_snapshot_write_queue()


def _may_have_snapshots(session: pytest.Session) -> bool:
    """Return whether syrupy could find any. If not, turning its search off would only make it complain."""
    if not hasattr(session.config, "_syrupy"):
        return False
    name = getattr(session.config.option, "snapshot_dirname", "__snapshots__")
    if any("snapshot" in getattr(item, "fixturenames", ()) for item in session.items):
        return True
    return any((folder / name).exists() for folder in {item.path.parent for item in session.items})


def _keep_unseen(config: pytest.Config, of_syrupy: bool) -> None:
    if of_syrupy and hasattr(config, "_syrupy"):
        vars(config.option).update(disable_unused_snapshots=True, no_cleanup=True, warn_unused_snapshots=True)
    if plugin := config.pluginmanager.get_plugin("inline-snapshot-plugin"):
        vars(plugin).update(test_selection=True, trim_explicitly_requested=False)
