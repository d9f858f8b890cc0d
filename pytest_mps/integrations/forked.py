"""pytest-forked: we honour its marker and option ourselves, since Metal does not survive a fork."""

import pytest


def pytest_configure(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin("pytest_forked"):
        config.addinivalue_line("markers", "forked: the same as mps_isolate")


def pytest_mps_before_loop(session: pytest.Session) -> None:
    if plugin := session.config.pluginmanager.get_plugin("pytest_forked"):
        session.config.pluginmanager.unregister(plugin)


def pytest_mps_isolates(item: pytest.Item) -> bool | None:
    return True if getattr(item.config.option, "forked", False) or item.get_closest_marker("forked") else None
