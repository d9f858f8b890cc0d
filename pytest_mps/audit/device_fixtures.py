"""Which tests take a device, judged by the values of their arguments, and giving them the one that the audit wants."""

from typing import Any

import pytest

from pytest_mps.compat.pytest import fixture_value, replace_fixture_value
from pytest_mps.model import device_names as names
from pytest_mps.model.device_names import CPU, Device

MPS = Device("mps")


class DeviceFixtures:
    """Tracks the fixtures and parameters whose value is the CPU or mps."""

    def __init__(self) -> None:
        # Each with the value that it had by itself.
        self._own_values: dict[pytest.FixtureDef[Any], object] = {}
        # The devices among the parameters of each test function's cases.
        self._devices_of_cases: dict[str, set[Device | None]] = {}
        # The device that they are to give now. None leaves them as they are.
        self._wanted: Device | None = None

    def collected(self, item: pytest.Item) -> None:
        self._devices_of_cases.setdefault(_function(item), set()).update(_devices(item))

    def has_twin(self, item: pytest.Item) -> bool:
        """Return whether the suite runs the test's function both on the CPU and on mps by itself."""
        return {CPU, MPS} <= self._devices_of_cases.get(_function(item), set())

    def is_meant_for_cpu(self, item: pytest.Item) -> bool:
        return MPS in self._devices_of_cases.get(_function(item), ()) and MPS not in _devices(item)

    def takes_device(self, item: pytest.Item) -> bool:
        """Return whether that is known before the test is set up. A fixture that has yet to run may give one too."""
        in_use = {fixture.argname for fixture in self._own_values if fixture_value(fixture) is not None}
        return any(_devices(item)) or not in_use.isdisjoint(getattr(item, "fixturenames", ()))

    def give(self, device: Device | None) -> None:
        """Make the fixtures that are set up, and those to come, give this device."""
        self._wanted = device
        self._own_values = {fixture: own for fixture, own in self._own_values.items() if fixture_value(fixture)}
        for fixture, own in self._own_values.items():
            replace_fixture_value(fixture, self._converted(own))

    def set_up(self, fixture: pytest.FixtureDef[Any], value: object) -> object:
        """Return the value that a fixture is to have."""
        self._own_values.pop(fixture, None)
        if names.as_device(value) not in (CPU, MPS):
            return value
        self._own_values[fixture] = value
        replace_fixture_value(fixture, value := self._converted(value))
        return value

    def _converted(self, value: object) -> object:
        if self._wanted is None or self._wanted == names.as_device(value):
            return value
        kind: Any = type(value)
        return self._wanted.id if isinstance(value, str) else kind(str(self._wanted))


def parameters(item: pytest.Item) -> list[object]:
    return list(item.callspec.params.values()) if hasattr(item, "callspec") else []


def _devices(item: pytest.Item) -> list[Device | None]:
    return [names.as_device(value) for value in parameters(item)]


def _function(item: pytest.Item) -> str:
    return item.nodeid.partition("[")[0]
