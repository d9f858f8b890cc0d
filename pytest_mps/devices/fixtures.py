"""The `device` and `dtype` fixtures and the `mps_skip` marker. A suite's own always win."""

from __future__ import annotations

import platform
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from pytest_mps import compat
from pytest_mps.devices import names
from pytest_mps.devices.selection import selection_of

if TYPE_CHECKING:
    import torch

PLUGIN_NAME = "mps-fixtures"
# Set once any test takes its device from our fixture.
device_taken_key = pytest.StashKey[bool]()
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


def pytest_configure(config: pytest.Config) -> None:
    compat.yield_to_other_fixtures(config, PLUGIN_NAME)


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Parametrize after the suite's hooks, to see what they did, and before marks, so the device leads the id."""
    if not isinstance(collector, pytest.Module):
        return
    hooks = compat.hook_implementations(collector.config, "pytest_generate_tests")
    ours = next(hook for hook in hooks if hook.function is pytest_generate_tests)
    hooks.remove(ours)
    suite_hooks = [i for i, hook in enumerate(hooks) if hook.plugin_name.endswith("conftest.py")]
    after_marks = [i + 1 for i, hook in enumerate(hooks) if hook.plugin_name == "python"]
    hooks.insert(min(suite_hooks + after_marks, default=0), ours)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _is_ours_to_fill(metafunc, "device"):
        metafunc.config.stash[device_taken_key] = True
        _parametrize(metafunc, "device", [device.id for device in selection_of(metafunc.config).devices])
    if _is_ours_to_fill(metafunc, "dtype"):
        _parametrize(metafunc, "dtype", selection_of(metafunc.config).dtypes)


def _is_ours_to_fill(metafunc: pytest.Metafunc, name: str) -> bool:
    if name not in metafunc.fixturenames or compat.is_parametrized(metafunc, name):
        return False
    for mark in metafunc.definition.iter_markers("parametrize"):
        given = mark.args[0] if mark.args else mark.kwargs.get("argnames", ())
        if name in (map(str.strip, given.split(",")) if isinstance(given, str) else given):
            return False
    # A suite's fixture may extend ours by requesting it under the same name.
    for definition in reversed(compat.fixture_definitions(metafunc, name)):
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
        for definition in compat.fixture_definitions(metafunc, other)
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
