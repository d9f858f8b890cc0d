"""From the processes that run tests to the one that reports: what has run, and the review that is made of it."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pytest

from pytest_mps.devices.variables import RELEASES_VARIABLE, releases_in_effect
from pytest_mps.emulation import build
from pytest_mps.lint import review
from pytest_mps.lint.evidence import Evidence
from pytest_mps.lint.linter import library_files, top_package
from pytest_mps.model.finding import BASELINE_NAME, LIBRARY, Finding
from pytest_mps.model.review import BREAKS, NOT_CHECKED, WORKS, Review
from pytest_mps.protocol.events import Result
from pytest_mps.session.runtest.report_data import project_of

if TYPE_CHECKING:
    from pytest_mps.audit.trace import Trace

# On a test's report, in plain lists, so that pytest carries it through the journal and from xdist's workers.
_ATTRIBUTE = "mps_evidence"


class EvidenceWriter:
    """Puts on each test's report the facts that this process has not told yet."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._told: set[tuple[Any, ...]] = set()
        self._new: list[list[Any]] = []
        self._modules = 0

    def _add(self, kind: str, places: Iterable[tuple[Any, ...]], *details: str) -> None:
        project = project_of(self._config)
        for fact in {(kind, *place, *details) for place in places} - self._told:
            self._told.add(fact)
            if project[fact[1]] == LIBRARY:
                self._new.append([kind, project.shown(fact[1]), *fact[2:]])

    def met(self, finding: Finding, functions: list[tuple[str, int]]) -> None:
        if finding.kind != "cpu-fallback" and not finding.suspicion:
            self._add("function", functions, BREAKS, finding.headline)

    def ran(self, trace: "Trace", doubt: str) -> None:
        """Note what a test has computed on the device. `doubt` says why that proves nothing, if so."""
        self._add("function", trace.only_in_float64, NOT_CHECKED, "it ran only in the tests' float64")
        if doubt:
            self._add("function", trace.functions, NOT_CHECKED, doubt)
        else:
            self._add("function", trace.functions, WORKS, "")
            self._add("line", trace.lines)

    def attach_to(self, report: pytest.TestReport) -> None:
        if len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            # Not by getattr, which makes a lazy module load.
            names = (object.__getattribute__(module, "__dict__") for module in _modules())
            self._add("module", ((name["__file__"],) for name in names if isinstance(name.get("__file__"), str)))
        if self._new:
            vars(report)[_ATTRIBUTE], self._new = self._new, []


def _modules() -> list[object]:
    return [module for module in list(sys.modules.values()) if issubclass(type(module), type(sys))]


class Reviewer:
    """Gathers the evidence of all tests, and reviews the library at the end of the run."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._evidence = Evidence()
        self._modules: set[str] = set()
        # A broken baseline should stop the run before its tests, not after them.
        review.read_baseline(config.rootpath / BASELINE_NAME)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for fact in getattr(report, _ATTRIBUTE, ()):
            match fact:
                case ["module", path]:
                    self._modules.add(path)
                case ["line", path, line]:
                    self._evidence.lines.add((path, line))
                case ["function", path, first_line, status, why]:
                    self._evidence.functions[path].add((first_line, status, why))

    def pytest_mps_test_finished(self, result: Result) -> None:
        self._evidence.on_device |= result.record.on_device
        known = self._evidence.findings
        for finding in result.record.sites:
            known[finding.identity] = known.get(finding.identity, finding).joined_with(finding)

    def pytest_mps_review(self, whole: bool, update: bool) -> Review:
        root, project = self._config.rootpath, project_of(self._config)
        self._evidence.whole = whole
        packages = {top_package(root / path) for path in self._modules}
        releases = releases_in_effect(build.locate().torch_version)
        files, named = library_files(packages, project), RELEASES_VARIABLE in os.environ
        return review.review(files, project, root, releases, self._evidence, update=update, releases_are_named=named)
