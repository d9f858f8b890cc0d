"""The devices and dtypes of a run, and those of one test."""

import importlib.util

import pytest

from pytest_mps.config import device_option
from pytest_mps.model import device_names as names
from pytest_mps.model.device_names import ALL, CPU, Device


class Selection:
    """What `--device` and `--dtype` ask for, whether they are ours or the suite's."""

    def __init__(self, config: pytest.Config) -> None:
        self.devices: list[Device] = []
        self.dtypes: list[str] = []
        # Until the probe has run, `devices` lacks those that `all` stands for.
        self.wants_all = False
        self.from_suite_option = False
        if given := device_option.given(config, "--device"):
            self._read_devices(given)
        if given := device_option.given(config, "--dtype"):
            known = [word for word in names.words(given.value) if word == ALL or names.canonical_dtype(word)]
            if known or not given.suite_owned:
                self.dtypes = names.parse_dtypes(known if given.suite_owned else given.value, given.source)
        self.named = list(self.devices)
        self.devices = self.devices or [CPU]
        self.dtypes = self.dtypes or ["float32"]

    def _read_devices(self, given: device_option.Given) -> None:
        words = names.words(given.value)
        self.from_suite_option = given.suite_owned
        if given.suite_owned:
            self.devices = list(dict.fromkeys(filter(None, map(names.as_device, words))))
            self.wants_all = ALL in words and importlib.util.find_spec("torch") is not None
        else:
            self.devices = names.parse_devices(given.value, given.source)
            self.wants_all = ALL in words

    @property
    def accelerated(self) -> bool:
        return self.wants_all or any(device != CPU for device in self.devices)

    @property
    def main_device(self) -> Device:
        """The run's first accelerator, or else the CPU."""
        return _first_accelerator(self.devices)

    def device_of(self, item: pytest.Item) -> Device:
        """Return the device that a test's parameters name, or else the run's."""
        found = [device for value in _parameters(item) if (device := names.as_device(value))]
        return _first_accelerator(found or self.devices)

    def is_named_by(self, item: pytest.Item) -> bool:
        """Return whether the test's own parameters hold the run's accelerator."""
        return self.main_device != CPU and self.main_device in map(names.as_device, _parameters(item))

    def dtype_of(self, item: pytest.Item) -> str:
        return next(filter(None, map(names.as_dtype, _parameters(item))), self.dtypes[0])


def _first_accelerator(devices: list[Device]) -> Device:
    return next((device for device in devices if device != CPU), CPU)


def _parameters(item: pytest.Item) -> list[object]:
    callspec = getattr(item, "callspec", None)
    return list(callspec.params.values()) if callspec else []


# Set once any test takes its device from our fixture.
device_taken_key = pytest.StashKey[bool]()
_selection_key = pytest.StashKey[Selection]()


def selection_of(config: pytest.Config) -> Selection:
    if _selection_key not in config.stash:
        config.stash[_selection_key] = Selection(config)
    return config.stash[_selection_key]
