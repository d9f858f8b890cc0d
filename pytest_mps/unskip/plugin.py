"""Lifts the skips and xfails whose reason has the word, and journals for each test which ones it would have had."""

import re
import sys
from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from pytest_mps.compat.pytest import fixtures_of, hide_marks, is_in_effect
from pytest_mps.model.records import lifted_skip
from pytest_mps.protocol import events as e
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.report_data import data_of, project_of
from pytest_mps.unskip.patching import MARKS, Line, MarkLines, patch_calls, patch_decorators


def register(config: pytest.Config, word: str) -> None:
    """Start lifting. Call this before the conftests load, since they make marks too."""
    config.pluginmanager.register(Unskipper(config, word), "mps-unskip")


class Unskipper:
    """The plugin. A call that skips belongs to the test, fixture or file that is at work, and so to all their tests."""

    def __init__(self, config: pytest.Config, word: str) -> None:
        self._project = project_of(config)
        self._word = re.compile(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", re.IGNORECASE)
        self._state: RunState | None = None
        self._item: pytest.Item | None = None
        # The collectors and fixtures that are at work, the innermost last, and what each has had lifted.
        self._at_work: list[object] = []
        self._lifted_in: dict[object, list[str]] = defaultdict(list)
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        self._mark_lines = MarkLines(patch, self._project)
        patch_decorators(patch, self._has_word)
        patch_calls(patch, self._lift_call)

    def _has_word(self, reason: object) -> bool:
        return isinstance(reason, str) and self._word.search(reason) is not None

    def _describe(self, line: Line, reason: object) -> str:
        return lifted_skip(f"{self._project.shown(line.filename)}:{line.number}", str(reason))

    def _note(self, text: str) -> None:
        """Journal a lifted skip at once, since the test may crash next."""
        if (state := self._state) and self._item and text not in state.unskipped[state.last_run[-1]]:
            state.add(e.Unskipped(state.last_run[-1], text))

    def _lift_call(self, reason: object, line: Line) -> bool:
        """Note a call that skips as lifted, if it is to be. Return whether it is."""
        # An error on import would end the whole run.
        can_go_on = self._item is not None or (self._at_work and sys.exc_info()[1] is None)
        if not (self._has_word(reason) and can_go_on):
            return False
        for owner in self._at_work[-1:]:
            self._lifted_in[owner].append(self._describe(line, reason))
        self._note(self._describe(line, reason))
        return True

    def _lift_mark(self, item: pytest.Item, mark: pytest.Mark) -> bool:
        """Do the same for a mark."""
        reason = mark.kwargs.get("reason", mark.args[0] if mark.name == "skip" and mark.args else "")
        if mark.name not in MARKS or not self._has_word(reason):
            return False
        if item is self._item and is_in_effect(item, mark):
            line = self._mark_lines.of(mark) or Line(str(item.path), (item.location[1] or 0) + 1)
            self._note(self._describe(line, reason))
        return True

    def _working(self, owner: object) -> Generator[None, Any, Any]:
        self._at_work.append(owner)
        try:
            return (yield)
        finally:
            self._at_work.pop()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield from self._working(collector)
        if report.failed and (lifted := self._lifted_in.get(collector)):
            # A collection error would end the run, and the skip is there to prevent it.
            reason = f"Skipped: still needed, {lifted[0]}: {report.longreprtext.strip().splitlines()[-1]}"
            return pytest.CollectReport(collector.nodeid, "skipped", (str(collector.path), 1, reason), [])
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        self._lifted_in.pop(fixturedef, None)
        return (yield from self._working(fixturedef))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        hide_marks(item, lambda mark: self._lift_mark(item, mark))

    def pytest_mps_before_loop(self, state: RunState) -> None:
        self._state = state

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Iterator[None]:
        self._item = item
        list(item.iter_markers())  # This notes the lifted ones. pytest stops at the first that still skips.
        try:
            yield
        finally:
            for owner in (*item.listchain(), *fixtures_of(item)):
                for text in self._lifted_in.get(owner, ()):
                    self._note(text)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Note a skip with the word that could not be lifted, so that the summary names it too."""
        report = yield
        if report.skipped and isinstance(report.longrepr, tuple):
            filename, number, reason = report.longrepr
            if self._has_word(reason := reason.removeprefix("Skipped: ")) and not data_of(report).unchecked:
                self._note(self._describe(Line(filename, number), reason))
        self._item = None if report.when == "teardown" else self._item
        return report
