"""The `device` and `dtype` fixtures and the `mps_skip` marker. A suite's own always win."""

from __future__ import annotations

import platform
import sys
import traceback
from collections.abc import Generator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from pytest_mps.compat.pytest import fixture_definitions, is_parametrized, yield_to_other_fixtures
from pytest_mps.config.selection import device_taken_key, selection_of
from pytest_mps.model import device_names as names

if TYPE_CHECKING:
    import torch

PLUGIN_NAME = "mps-fixtures"
_NAMES = frozenset(("device", "dtype"))
_dtype_takers_key = pytest.StashKey[set[object]]()


def _torch(fixture: str) -> ModuleType:
    try:
        import torch
    except ImportError as error:
        pytest.fail(f"The {fixture!r} fixture needs torch ({error}). Run: pip install torch", pytrace=False)
    return torch


@pytest.fixture(scope="session")
def device(request: pytest.FixtureRequest) -> torch.device:
    """Each torch.device that --device names; by default the CPU."""
    value = getattr(request, "param", None) or str(selection_of(request.config).main_device)
    named = names.as_device(value)
    result: torch.device = _torch("device").device(str(named) if named else value)
    return result


@pytest.fixture(scope="session")
def dtype(request: pytest.FixtureRequest) -> torch.dtype:
    """Each torch.dtype that --dtype names; by default float32."""
    value = getattr(request, "param", None) or selection_of(request.config).dtypes[0]
    result: torch.dtype = getattr(_torch("dtype"), value) if isinstance(value, str) else value
    return result


@pytest.hookimpl(tryfirst=True)
def pytest_collectstart(collector: pytest.Collector) -> None:
    if isinstance(collector, pytest.Session):
        for name in _NAMES:
            yield_to_other_fixtures(collector, name, __name__)


@pytest.hookimpl(wrapper=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None]:
    """Parametrize after the suite's hooks, to see what they did, and before marks, so the device leads the id.

    pluggy has no public way to ask for that place, so we act just before the first later hook parametrizes.
    """
    if _NAMES.isdisjoint(metafunc.fixturenames):
        return (yield)
    later, parametrize = _code_of_later_hooks(metafunc.config), metafunc.parametrize

    def fill_once() -> None:
        if vars(metafunc).pop("parametrize", None):
            _fill(metafunc)

    def parametrize_in_turn(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if any(frame.f_code in later for frame, _ in traceback.walk_stack(sys._getframe())):
            fill_once()
        parametrize(*args, **kwargs)

    vars(metafunc)["parametrize"] = parametrize_in_turn
    yield
    fill_once()


def _code_of_later_hooks(config: pytest.Config) -> set[object]:
    """Return the code of the hooks that run after the conftests'.

    pluggy lists hooks in the reverse of the order in which it calls them.
    """
    later = set()
    for hook in config.hook.pytest_generate_tests.get_hookimpls():
        if hook.plugin_name.endswith("conftest.py"):
            break
        later.add(getattr(hook.function, "__code__", None))
        if hook.plugin_name == "python":
            break
    return later


def _fill(metafunc: pytest.Metafunc) -> None:
    if _is_ours_to_fill(metafunc, "device"):
        metafunc.config.stash[device_taken_key] = True
        _parametrize(metafunc, "device", [device.id for device in selection_of(metafunc.config).devices])
    if _is_ours_to_fill(metafunc, "dtype"):
        _parametrize(metafunc, "dtype", selection_of(metafunc.config).dtypes)


def _is_ours_to_fill(metafunc: pytest.Metafunc, name: str) -> bool:
    if name not in metafunc.fixturenames or is_parametrized(metafunc, name):
        return False
    for mark in metafunc.definition.iter_markers("parametrize"):
        given = mark.args[0] if mark.args else mark.kwargs.get("argnames", ())
        if name in (map(str.strip, given.split(",")) if isinstance(given, str) else given):
            return False
    # A suite's fixture may extend ours by requesting it under the same name.
    for definition in reversed(fixture_definitions(metafunc, name)):
        if definition.func.__module__ == __name__:
            return True
        if name not in definition.argnames:
            break
    return False


def _parametrize(metafunc: pytest.Metafunc, name: str, values: list[str]) -> None:
    # A session-wide parameter reorders the tests, so it is only as wide as the fixtures that need it.
    scopes = {
        definition.scope
        for other in metafunc.fixturenames
        for definition in fixture_definitions(metafunc, other)
        if name in definition.argnames
    }
    for scope in ("session", "package", "module", "class", "function"):
        if scope in scopes or scope == "function":
            metafunc.parametrize(name, values, indirect=True, scope=scope)
            break
    if name == "dtype":
        metafunc.config.stash.setdefault(_dtype_takers_key, set()).add(metafunc.function)


def _lacks(dtype_name: str) -> bool:
    macos = platform.mac_ver()[0].partition(".")[0]
    return dtype_name in ("float64", "complex128") or (dtype_name == "bfloat16" and macos in ("12", "13"))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    selection = selection_of(config)
    dtype_takers = config.stash.get(_dtype_takers_key, set())
    lacking = {name for name in selection.dtypes if dtype_takers and _lacks(name)}
    for item in items:
        reason = None
        if mark := item.get_closest_marker("mps_skip"):
            reason = str(mark.args[0] if mark.args else mark.kwargs.get("reason", "marked mps_skip"))
        elif lacking and isinstance(item, pytest.Function) and item.function in dtype_takers:
            name = item.callspec.params.get("dtype") if hasattr(item, "callspec") else None
            reason = f"MPS does not support {name}" if isinstance(name, str) and name in lacking else None
        if reason is not None and selection.device_of(item).type == "mps":
            item.add_marker(pytest.mark.skip(reason=reason))
