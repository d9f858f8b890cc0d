"""A test's time limits. The supervisor enforces pytest-timeout's too, since only a kill ends every hang."""

import contextlib
import os

import pytest

from pytest_mps.isolation.messages import Limits


class TimeLimits:
    def __init__(self, config: pytest.Config, asked: float | None, default: float) -> None:
        self._asked = asked
        self._own = default if asked is None else asked
        self._plugin_seconds: float | None = None
        self._call_only = False
        if hasattr(config.hook, "pytest_timeout_set_timer"):
            sources = (
                config.getoption("timeout", None),
                os.environ.get("PYTEST_TIMEOUT"),
                config.getini("timeout"),
            )
            self._plugin_seconds = next((float(value) for value in sources if value not in (None, "")), None)
            self._call_only = bool(config.getini("timeout_func_only"))

    def of(self, item: pytest.Item) -> Limits:
        seconds, call_only = self._plugin_seconds, self._call_only
        if seconds is not None and self._asked:
            seconds = min(seconds or self._asked, self._asked)
        if mark := item.get_closest_marker("timeout"):
            call_only = mark.kwargs.get("func_only", call_only)
            # The marker may set no time; if it is malformed, pytest-timeout will say so.
            with contextlib.suppress(KeyError, TypeError, ValueError):
                seconds = float(mark.args[0] if mark.args else mark.kwargs["timeout"])
        if seconds is None:
            return Limits(self._own)
        seconds = max(seconds, 0)
        return Limits(self._own and seconds and self._own + seconds, seconds) if call_only else Limits(seconds)
