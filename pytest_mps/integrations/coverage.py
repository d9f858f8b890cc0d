"""coverage and pytest-cov: the lines of every process count, and a crash loses only those of its test."""

import atexit
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest


def pytest_mps_option_overrides(is_rerun: bool) -> dict[str, object]:
    return {"cov_append": True, "no_cov": True} if is_rerun else {"cov_append": True}


def pytest_mps_checkpoint() -> None:
    # `save()` would also walk the source tree, which is too slow for every test.
    if (current := _running()) is not None:
        current._collector.flush_data()


def enclosing_settings(config: pytest.Config) -> object:
    """Return the settings of an enclosing `coverage run`, unless it or pytest-cov follows subprocesses by itself."""
    followed = "COVERAGE_PROCESS_CONFIG" in os.environ or "COVERAGE_PROCESS_START" in os.environ
    current = _running()
    return current.config if current and not followed and not config.pluginmanager.has_plugin("_cov") else None


def start_measuring(settings: object, folder: Path) -> None:
    """Measure this process as the guard's `coverage run` would, into a file in `folder`."""
    measuring = import_module("coverage").Coverage(config_file=False)
    measuring.config = settings
    measuring.set_option("run:data_file", str(folder / "coverage"))
    measuring.set_option("run:parallel", True)
    _quiet_about_no_data(measuring)
    measuring.start()
    atexit.register(measuring.save)


def add_measurements(folder: Path) -> None:
    """Add what `start_measuring` has written in `folder` to this process's own data."""
    current = _running()
    _quiet_about_no_data(current)
    for file in folder.glob("coverage.*"):
        if not file.name.endswith("-journal"):
            data = sys.modules["coverage"].CoverageData(str(file))
            data.read()
            current.get_data().update(data)
            data.close()


def _running() -> Any:
    module = sys.modules.get("coverage")
    return module.Coverage.current() if module and hasattr(module, "Coverage") else None


def _quiet_about_no_data(measuring: Any) -> None:
    measuring._warn_no_data = measuring._warn_unimported_source = measuring._warn_preimported_source = False
