"""The global state that a test may leave changed, and so make later tests fail."""

import os
import sys
from collections.abc import Generator, Iterator, Mapping
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import pytest

from pytest_mps.findings.project import Project
from pytest_mps.system.posix import real_os

Snapshot = dict[str, dict[str, object]]
_PLAIN = (type(None), bool, int, str, bytes)
# How far into a variable's value changes are looked for.
_DEPTH, _ELEMENTS = 3, 50
_TORCH_GETTERS = (
    "get_default_dtype",
    "get_default_device",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "is_anomaly_enabled",
    "are_deterministic_algorithms_enabled",
    "get_float32_matmul_precision",
)
_AUTOCAST_DEVICES = ("cpu", "cuda", "mps")


class LeakWatch:
    """The plugin that finds what each test leaves changed. What a scoped fixture changes is not the test's doing."""

    def __init__(self, project: Project) -> None:
        self._state = GlobalState(project)
        self._before: Snapshot | None = None
        # The names of what the last test has left changed.
        self.leaks: tuple[str, ...] = ()

    def start_test(self) -> None:
        self._before, self.leaks = self._state.snapshot(), ()

    def finish_test(self) -> None:
        if self._before is not None:
            self.leaks = self._state.changes_since(self._before)
            self._before = None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, object, object]:
        __tracebackhide__ = True
        value = yield
        # These are set up before a test's own fixtures, and torn down after them.
        if request.scope != "function":
            self.start_test()
            request.addfinalizer(self.finish_test)
        return value


class GlobalState:
    """Compares torch's modes, the environment, the current folder and the variables of the project's modules."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def snapshot(self) -> Snapshot:
        found: Snapshot = {"os": _process_state()}
        for name, module in list(sys.modules.items()):
            variables = vars(module) if type(module) is ModuleType else {}
            if name == "torch":
                found[name] = dict(_torch_modes(module))
            elif self._project.is_own(variables.get("__file__")):
                found[name] = self._describe_variables(variables, _DEPTH)
        return found

    def changes_since(self, before: Snapshot) -> tuple[str, ...]:
        """Return the names of what has changed. A module that was imported meanwhile is no change."""
        now = self.snapshot()
        return tuple(
            f"{owner}.{name}"
            for owner in before.keys() & now.keys()
            for name in before[owner].keys() | now[owner].keys()
            if before[owner].get(name) != now[owner].get(name)
        )

    def _describe_variables(self, variables: Mapping[str, object], depth: int) -> dict[str, object]:
        """Describe variables, but not modules, nor the names with two underscores that Python itself changes."""
        return {
            name: self._describe(value, depth)
            for name, value in list(variables.items())
            if not str(name).startswith("__") and type(value) is not ModuleType
        }

    def _describe(self, value: Any, depth: int) -> object:
        """Return what differs if `value` is replaced or changed in place, without running any code of its own."""
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is float:
            return repr(value)
        if kind is FunctionType or not depth:
            return id(value)
        if issubclass(kind, dict):
            return dict.__len__(value), [self._describe(v, depth - 1) for v in islice(dict.values(value), _ELEMENTS)]
        if kind in (list, tuple, set):
            return len(value), [self._describe(element, depth - 1) for element in islice(value, _ELEMENTS)]
        is_class = issubclass(kind, type)
        try:
            attributes = (type if is_class else object).__getattribute__(value, "__dict__")
        except (AttributeError, TypeError):
            return id(value)
        # Objects of dependencies, such as loggers, change all the time. A plain namespace holds the project's values.
        if not self._is_the_projects(value if is_class else kind) and kind.__module__ not in ("types", "argparse"):
            return id(value)
        return id(value), self._describe_variables(attributes, 1 if is_class else depth - 1)

    def _is_the_projects(self, kind: type) -> bool:
        module = sys.modules.get(str(kind.__module__))
        return type(module) is ModuleType and self._project.is_own(vars(module).get("__file__"))


def _process_state() -> dict[str, object]:
    state: dict[str, object] = {f"environ[{name!r}]": value for name, value in os.environ.items()}
    state.pop("environ['PYTEST_CURRENT_TEST']", None)
    try:
        return state | {"getcwd()": real_os.getcwd()}
    except OSError:
        return state


def _torch_modes(torch: Any) -> Iterator[tuple[str, object]]:
    calls = [(name, ()) for name in _TORCH_GETTERS] + [("is_autocast_enabled", (d,)) for d in _AUTOCAST_DEVICES]
    for name, args in calls:
        try:
            yield f"{name}({', '.join(args)})", str(getattr(torch, name)(*args))
        except Exception:  # This release of torch lacks it.
            continue
