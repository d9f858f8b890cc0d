"""Giving pytest's reporting what happened in another process."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import pytest

from pytest_mps.compat.pytest import junit_writer, load_report
from pytest_mps.protocol import events as e
from pytest_mps.session.resume.item_index import ItemIndex
from pytest_mps.session.resume.state import Replayable
from pytest_mps.session.resume.warning_classes import rebuilt


class Replayer:
    """Repeats an earlier process's calls of the reporting hooks. No hook that runs or wraps a test is called."""

    def __init__(self, session: pytest.Session, item_index: ItemIndex) -> None:
        self._config = session.config
        self._item_index = item_index
        self._hooks_at: Callable[[Any], Any] = cache(session.gethookproxy)
        self._open: pytest.Item | None = None

    def replay(self, events: Iterable[Replayable]) -> None:
        for event in events:
            if isinstance(event, e.LogStarted):
                item = self._open = self._item_index.items[event.test]
                self._hooks_at(item.path).pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
            elif isinstance(event, e.Warned | e.JunitProperty):
                apply_side_effect(self._config, event)
            elif (open_item := self._open) is not None:
                hooks = self._hooks_at(open_item.path)
                if isinstance(event, e.Logged):
                    hooks.pytest_runtest_logreport(report=load_report(self._config, event.report))
                else:
                    self._config.hook.pytest_mps_test_finished(result=event.result)
                    hooks.pytest_runtest_logfinish(nodeid=open_item.nodeid, location=open_item.location)


def apply_side_effect(config: pytest.Config, effect: e.Warned | e.JunitProperty) -> None:
    """Repeat a warning or a JUnit property that a test gave in another process."""
    if isinstance(effect, e.Warned):
        kwargs = {"warning_message": rebuilt(effect), "when": "runtest", "nodeid": effect.nodeid, "location": None}
        config.hook.pytest_warning_recorded.call_historic(kwargs=kwargs)
    elif effect.nodeid:
        junit_writer(config).node_reporter(effect.nodeid).add_attribute(effect.name, effect.value)
    else:
        junit_writer(config).add_global_property(effect.name, effect.value)


@contextlib.contextmanager
def streams_muted(config: pytest.Config, files_are_open: bool = False) -> Iterator[None]:
    """Keep the plugins that stream results from sending any meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        config.hook.pytest_mps_mute_streams(config=config, patch=patch, files_are_open=files_are_open)
        yield
