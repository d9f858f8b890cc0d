"""pytest-timeout: the guard enforces its limits, since only a kill ends every hang. Its marker works without it."""

import contextlib
import os

import pytest

from pytest_mps.session.context import Context
from pytest_mps.session.runtest.time_limits import Limits


def pytest_mps_before_loop(session: pytest.Session, context: Context) -> None:
    if context.settings.isolate != "off":
        session.config.pluginmanager.register(_NoTimer())


class _NoTimer:
    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        return True


def pytest_mps_time_limits(item: pytest.Item, context: Context) -> Limits | None:
    seconds, call_only = _configured(item.config)
    if seconds is not None and (asked := context.settings.timeout):
        seconds = min(seconds or asked, asked)
    if mark := item.get_closest_marker("timeout"):
        call_only = mark.kwargs.get("func_only", call_only)
        # The marker may set no time; if it is malformed, pytest-timeout will say so.
        with contextlib.suppress(KeyError, TypeError, ValueError):
            seconds = float(mark.args[0] if mark.args else mark.kwargs["timeout"])
    if seconds is None:
        return None
    seconds, for_fixtures = max(seconds, 0), context.settings.test_timeout
    return Limits(for_fixtures and seconds and for_fixtures + seconds, seconds) if call_only else Limits(seconds)


def _configured(config: pytest.Config) -> tuple[float | None, bool]:
    """Return the plugin's limit for every test, and whether it is for the call alone."""
    if not hasattr(config.hook, "pytest_timeout_cancel_timer"):
        return None, False
    sources = config.getoption("timeout"), os.environ.get("PYTEST_TIMEOUT"), config.getini("timeout")
    seconds = next((float(value) for value in sources if value not in (None, "")), None)
    return seconds, bool(config.getini("timeout_func_only"))
