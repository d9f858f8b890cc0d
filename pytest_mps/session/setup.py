"""A pytest process of an active run, from our first hook to its last."""

import argparse
import os
import sys
from collections.abc import Generator

import pytest

from pytest_mps.compat.pytest import append_log_to, terminal_writer, write_like
from pytest_mps.config.settings import read_settings
from pytest_mps.devices.machine import Machine
from pytest_mps.process.children import flush_streams
from pytest_mps.protocol.run_dir import COLLECTION, RUN_STARTED
from pytest_mps.protocol.settings import Settings
from pytest_mps.protocol.status import Stage
from pytest_mps.session.assembly import assemble
from pytest_mps.session.console import Console
from pytest_mps.session.guard_link import GuardLink
from pytest_mps.session.progress import LoadingProgress

# Options with which a process would clear what an earlier one has written.
_AFTER_THE_FIRST: dict[str, object] = {
    "cacheclear": False,
    "debug": None,
    "log_file": os.devnull,
}
# Options with which a rerun would write over the run's reports, or collect other tests than the run did.
_IN_A_RERUN: dict[str, object] = {
    "basetemp": None,
    "lf": False,
    "pastebin": None,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "trace": False,
    "mps_isolate": "shared",
    "usepdb": False,
    "xmlpath": None,
}


class ProcessSetup:
    """Keeps a later process from repeating or undoing what the first one did, and sets up the other plugins."""

    def __init__(self, config: pytest.Config, link: GuardLink, settings: Settings, machine: Machine) -> None:
        """Set the process up. In a guarded one, call this before pytest's capture begins."""
        self._config = config
        self._link = link
        self._settings = settings
        self._machine = machine
        self._console = Console(link)
        self._progress = LoadingProgress(config, link, settings)
        self._terminal = terminal_writer(config)
        self._successor = link.run_dir.has(COLLECTION)
        self._log_file = ""
        if link.guarded:
            self._prepare_console()
            self._override(config.known_args_namespace)
            config.add_cleanup(self._exiting)
        config.pluginmanager.register(self, "mps-startup")

    def _prepare_console(self) -> None:
        if self._link.launch.number:
            self._console.mute()
        if getattr(self._config.known_args_namespace, "capture", "no") != "fd":
            self._console.keep_native_stderr()

    def _override(self, options: argparse.Namespace) -> None:
        launch = self._link.launch
        values = {
            **(_AFTER_THE_FIRST if launch.number else {}),
            **({"basetemp": None} if self._successor else {}),
            **(_IN_A_RERUN if launch.rerun else {}),
        }
        for more in self._config.hook.pytest_mps_option_overrides(is_rerun=bool(launch.rerun)) if launch.number else ():
            values |= more
        vars(options).update({name: value for name, value in values.items() if hasattr(options, name)})

    def capture_has_begun(self) -> None:
        if self._link.guarded:
            self._progress.begin()
            self._config.pluginmanager.register(self._progress, "mps-stages")

    def options_are_parsed(self) -> None:
        config = self._config
        if self._link.launch.number and hasattr(config.option, "log_file") and not self._link.launch.rerun:
            self._log_file = os.path.abspath(config.option.log_file or config.getini("log_file") or os.devnull)
        self._override(config.option)
        if run_started := self._link.run_dir.load(RUN_STARTED):
            vars(config.option).update(run_started.drawn)

    def configure(self) -> None:
        config = self._config
        settings = read_settings(config, config.option).adapted_to(self._settings)
        assemble(config, settings, self._machine, self._link, self._console)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Generator[None]:
        if self._console.muted:
            write_like(self._config, self._terminal)
        if self._log_file:
            append_log_to(self._config, self._log_file)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """Show output again if this process collects after a crash on import. Only the header has been printed."""
        if not self._successor and not self._link.launch.rerun:
            self._console.unmute()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        self._exit_if_muted()
        if self._link.guarded:
            self._link.status.enter(Stage.FINISH, self._settings.finish_timeout)
        yield
        flush_streams()
        self._link.status.enter(Stage.EXIT, self._settings.finish_timeout)

    def _exit_if_muted(self) -> None:
        """Exit if this process has not taken the run over. Otherwise it would write reports of nothing."""
        if self._console.muted or self._link.launch.known_crash:
            flush_streams()
            if self._link.launch.known_crash:
                self._link.status.enter(Stage.STARTUP, self._settings.exit_timeout)  # This is not the test's crash.
            error = sys.exc_info()[1]
            self._link.give_up(f"{error or self._link.run_dir.tail('mute.out')[-2000:]}")

    def _exiting(self) -> None:
        self._exit_if_muted()
        self._progress.stop_watching_imports()
        self._link.run_dir.record_stacks()
        self._link.status.enter(Stage.EXIT, self._settings.exit_timeout)

    def exit_code(self, code: int) -> int:
        """Return this process's exit code, given pytest's, and tell the guard of it."""
        info = self._config.hook.pytest_mps_run_info()
        code = info.stop.code if info and info.stop else code
        self._link.status.shared.exit_code = code % 256
        return code
