"""`--mps-audit` inside pytest: gives each test its device, and its sites to its reports."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_mps.compat.pytest import replace_fixture_value
from pytest_mps.model import device_names as names
from pytest_mps.model.sites import Site
from pytest_mps.session.runtest.report_data import attach, data_of, project_of
from pytest_mps.system.torch_import import once_torch_is_loaded

if TYPE_CHECKING:
    from pytest_mps.audit.auditor import Auditor

_MPS = names.Device("mps")
# With one of these in its name, a parameter says where a result should be.
_EXPECTATIONS = frozenset(("expected", "out", "output", "result"))


class Audit:
    """The audit's pytest plugin. It is registered before any conftest loads, to see what the suite makes on import."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._auditor: Auditor | None = None
        self._item: pytest.Item | None = None
        self._sites: list[Site] = []
        # Test functions that have mps among their own parameters. Their other tests are meant for the CPU.
        self._run_on_mps: set[str] = set()
        once_torch_is_loaded(self._start)

    def _start(self) -> None:
        from pytest_mps.audit.auditor import Auditor

        self._auditor = Auditor(project_of(self._config), self._sites.append)
        self._start_test()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if _MPS in _devices(item):
            self._run_on_mps.add(_function(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        self._item = item
        self._start_test()
        return (yield)

    def _start_test(self) -> None:
        if self._auditor and (item := self._item):
            takes_device = _function(item) in self._run_on_mps or any(map(_is_device_name, _fixture_names(item)))
            in_float64 = any(names.as_dtype(value) in ("float64", "complex128") for value in _parameters(item).values())
            on_mps = takes_device and not self._is_meant_for_cpu(item)
            self._auditor.start_test(str(item.path), not takes_device, on_mps, in_float64)

    def _is_meant_for_cpu(self, item: pytest.Item) -> bool:
        return _function(item) in self._run_on_mps and _MPS not in _devices(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        """Turn a suite's own `device`, from a fixture or a parameter, into mps where it would be the CPU."""
        __tracebackhide__ = True
        value = yield
        is_cpu = _is_device_name(fixturedef.argname) and names.as_device(value) == names.CPU
        is_input = _EXPECTATIONS.isdisjoint(fixturedef.argname.split("_"))
        if is_cpu and is_input and self._item and not self._is_meant_for_cpu(self._item):
            kind: Any = type(value)
            value = "mps" if isinstance(value, str) else kind(str(_MPS))
            replace_fixture_value(fixturedef, value)
        return value

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._auditor and (self._sites or self._auditor.reached):
            attach(report, data_of(report)._replace(sites=tuple(self._sites), on_device=self._auditor.reached))
            self._sites.clear()
        return report


def _is_device_name(name: str) -> bool:
    return name == "dev" or "device" in name.lower().split("_")


def _fixture_names(item: pytest.Item) -> list[str]:
    return list(getattr(item, "fixturenames", ()))


def _parameters(item: pytest.Item) -> dict[str, object]:
    return dict(item.callspec.params) if hasattr(item, "callspec") else {}


def _devices(item: pytest.Item) -> list[names.Device | None]:
    return [names.as_device(value) for value in _parameters(item).values()]


def _function(item: pytest.Item) -> str:
    return item.nodeid.partition("[")[0]
