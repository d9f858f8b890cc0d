"""A test's time limits."""

from typing import NamedTuple

import pytest

from pytest_mps.session.context import Context

_TRACER_SLOWDOWN = 10


class Limits(NamedTuple):
    """Seconds for the whole test and for its call alone; 0 is no limit."""

    total: float = 0
    call: float = 0


def time_limits_of(item: pytest.Item, context: Context) -> Limits:
    limits = item.config.hook.pytest_mps_time_limits(item=item, context=context) or Limits(
        context.settings.test_timeout
    )
    rerun = context.link.launch.rerun
    factor = _TRACER_SLOWDOWN if rerun and rerun.trace else 1
    return Limits(limits.total * factor, limits.call * factor)
