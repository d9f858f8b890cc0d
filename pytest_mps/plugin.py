"""The pytest entry point. An inactive run gets options, markers and two fixtures, and loads nothing else."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_mps import fixtures
from pytest_mps.compat.pytest import config_of
from pytest_mps.config import device_option, options
from pytest_mps.config.invocation import invocation_of
from pytest_mps.config.selection import selection_of
from pytest_mps.integrations.xdist import worker_globals
from pytest_mps.model.errors import InputError
from pytest_mps.protocol.invocation import Invocation

if TYPE_CHECKING:
    from pytest_mps.activation import Activation

_invocation_key = pytest.StashKey[Invocation]()
_activation_key: pytest.StashKey[Activation] = pytest.StashKey()
_parsed_key = pytest.StashKey[bool]()
# Options with which pytest only prints something.
_NO_RUN = ("help", "version", "markers", "cacheshow")


class _LoadNothing(Exception):
    """Skips the rest of `pytest_load_initial_conftests`, in which plugins load the suite's code too."""


@contextlib.contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_options(parser)
    pluginmanager.register(fixtures, fixtures.PLUGIN_NAME)
    pluginmanager.register(_Inside(), "mps-inside")
    pluginmanager.register(_AfterCapture(), "mps-after-capture")
    config = config_of(pluginmanager)
    config.add_cleanup(lambda: _if_start_failed(config))


def _if_start_failed(config: pytest.Config) -> None:
    """Discard old outputs if a bad option, plugin or conftest has ended the run before it could be activated."""
    if _activation_key in config.stash or _parsed_key in config.stash or sys.exc_info()[1] is None:
        return
    # These are parts of another run, or of a command that may be about to read the results.
    if not ({"pytest_mps.bootstrap", "pytest_mps.commands.locating_plugin"} & sys.modules.keys() or worker_globals()):
        from pytest_mps.config import stale_results

        stale_results.discard_unparsed(config)


def _activate(config: pytest.Config, typed: Any, link: Any = None) -> None:
    if any(getattr(typed, option, None) for option in _NO_RUN):
        return
    try:
        from pytest_mps.activation import Activation, Role

        invocation = config.stash.get(_invocation_key, None) or invocation_of(config)
        activation = config.stash[_activation_key] = Activation(config, invocation, link, typed)
        if activation.role is Role.UNGUARDED:
            activation.start_unguarded()
    except KeyboardInterrupt:  # Nothing of pytest's would catch it yet, and compiling the emulator takes a while.
        sys.exit(pytest.ExitCode.INTERRUPTED)


def _is_guard(config: pytest.Config) -> bool:
    return _activation_key in config.stash and config.stash[_activation_key].setup is None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    early_config.stash[_invocation_key] = invocation_of(early_config)
    typed = early_config.known_args_namespace
    waiting = getattr(sys.modules.get("pytest_mps.bootstrap"), "waiting", None)
    has_worker_input = "mps" in (worker_globals() or {}).get("workerinput", ())
    asked = options.asks_for_plugin(early_config, typed) or device_option.names_accelerator_early(early_config, args)
    if waiting or has_worker_input or asked:
        with _usage_errors():
            device_option.forget_values_taken_for_paths(early_config, args)
            _activate(early_config, typed, waiting.pop() if waiting else None)
    try:
        yield
    except _LoadNothing:
        args.clear()  # They may need the conftests' options.
    device_option.claim_unowned_options(early_config, args)


class _Inside:
    """Runs inside our wrappers, and before pytest's own."""

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        if _is_guard(early_config):
            raise _LoadNothing
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int | None:
        if config.option.mps_audit or (config.option.mps_for_cuda and not device_option.is_named(config)):
            device_option.choose_mps(config)
        # Only now is it known whether --device is a suite's own, and what its default is.
        wanted = _is_guard(config) or selection_of(config).accelerated
        if _activation_key not in config.stash and (wanted or options.asks_for_plugin(config, config.option)):
            _activate(config, config.option)
        config.stash[_parsed_key] = True
        if (activation := config.stash.get(_activation_key, None)) is None:
            return None
        if activation.setup is None:
            return activation.guard()
        activation.setup.options_are_parsed()
        return None


class _AfterCapture:
    """Runs inside pytest's own wrappers of the hook, when output capture has begun."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        if (activation := early_config.stash.get(_activation_key, None)) and activation.setup:
            activation.setup.capture_has_begun()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    try:
        with _usage_errors():
            code = yield
            return config.stash[_activation_key].finish(code) if _activation_key in config.stash else code
    except KeyboardInterrupt:
        if _activation_key not in config.stash:
            raise
        return pytest.ExitCode.INTERRUPTED
    finally:
        if _activation_key in config.stash:
            config.stash[_activation_key].close()


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for marker in options.MARKERS:
        config.addinivalue_line("markers", marker)
    if (activation := config.stash.get(_activation_key, None)) and activation.setup:
        with _usage_errors():
            activation.setup.configure()
