"""The pytest entry point. An inactive run gets options, markers and two fixtures, and loads nothing else."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from pytest_mps import options
from pytest_mps.devices import fixtures, sharing
from pytest_mps.devices.selection import selection_of
from pytest_mps.errors import InputError
from pytest_mps.invocation import Invocation

if TYPE_CHECKING:
    from pytest_mps.run.startup import Startup

_invocation_key = pytest.StashKey[Invocation]()
_startup_key = pytest.StashKey["Startup"]()


@contextlib.contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_options(parser)
    pluginmanager.register(fixtures, fixtures.PLUGIN_NAME)
    pluginmanager.register(_BeforeConftests(), "mps-before-conftests")


def _invocation(config: pytest.Config) -> Invocation:
    if _invocation_key not in config.stash:
        config.stash[_invocation_key] = Invocation.of(config, os.environ, sys.path)
    return config.stash[_invocation_key]


def _activate(config: pytest.Config) -> Startup:
    from pytest_mps.run.startup import Startup

    config.stash[_startup_key] = Startup(config, _invocation(config))
    return config.stash[_startup_key]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    typed = early_config.known_args_namespace
    wanted = options.asks_for_supervision(early_config, typed) or sharing.names_accelerator_early(early_config, args)
    if _invocation(early_config).handoff or wanted:
        with _usage_errors():
            _activate(early_config).before_conftests(args)
    result = yield
    sharing.claim_unowned_options(early_config, args)
    return result


class _BeforeConftests:
    """Runs inside pytest's own wrappers of the hook, when output capture has begun."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        if _startup_key in early_config.stash:
            early_config.stash[_startup_key].watch_imports()


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    with _usage_errors():
        startup = config.stash.get(_startup_key, None)
        if startup is not None and startup.stands_guard:
            return startup.guard()
        # Only now is it known whether --device is a suite's own, and what its default is.
        if selection_of(config).accelerated or options.asks_for_supervision(config, config.option):
            return (startup or _activate(config)).after_parsing()
        if startup is not None:
            startup.stand_down()
            del config.stash[_startup_key]
    return None


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for marker in options.MARKERS:
        config.addinivalue_line("markers", marker)
    if _startup_key in config.stash:
        with _usage_errors():
            config.stash[_startup_key].configure()
