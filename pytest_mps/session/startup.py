"""A pytest process of an active run, from our first hook to its last."""

import argparse
import os
import sys
from collections.abc import Callable, Generator

import pytest

from pytest_mps import compat
from pytest_mps.devices.machine import Machine
from pytest_mps.model.findings import Findings
from pytest_mps.process.children import flush_streams
from pytest_mps.process.status import Counter, Stage
from pytest_mps.session import events as e
from pytest_mps.session.assembly import assemble
from pytest_mps.session.console import Console
from pytest_mps.session.handoff import Handoff
from pytest_mps.session.settings import Settings
from pytest_mps.session.stages import LoadingStages

# Options with which a process would clear what an earlier one has written.
_AFTER_THE_FIRST: dict[str, object] = {
    "cacheclear": False,
    "debug": None,
    "log_file": os.devnull,
    # pytest-cov and allure-pytest
    "cov_append": True,
    "clean_alluredir": False,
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
    # pytest-xdist
    "dist": "no",
    "distload": False,
    "numprocesses": None,
    "tx": [],
    # pytest-cov, pytest-html, pytest-reportlog, pytest-json-report, allure-pytest and syrupy
    "no_cov": True,
    "htmlpath": None,
    "report_log": None,
    "json_report": False,
    "allure_report_dir": None,
    "update_snapshots": False,
}


class Startup:
    """Keeps a later process from repeating or undoing what the first one did, and sets up the other plugins."""

    def __init__(self, config: pytest.Config, handoff: Handoff, settings: Settings) -> None:
        """Is made before pytest's capture begins, if the process is guarded."""
        self._config = config
        self._handoff = handoff
        self._settings = settings
        self._machine = Machine()
        self._console = Console(handoff)
        self._stages = LoadingStages(config, handoff, settings)
        self._terminal = compat.terminal_writer(config)
        self._successor = (handoff.box.folder / e.COLLECTION).exists()
        self._log_file = ""
        self._findings: Callable[[], Findings] = Findings
        if handoff.guarded:
            self._prepare_console()
            self._override(config.known_args_namespace)
            config.add_cleanup(self._exiting)
        if settings.emulate:
            self._emulate()
        config.pluginmanager.register(self, "mps-startup")

    def _prepare_console(self) -> None:
        if self._handoff.order.number:
            self._console.mute()
        if getattr(self._config.known_args_namespace, "capture", "no") != "fd":
            self._console.keep_native_stderr()

    def _emulate(self) -> None:
        from pytest_mps.emulation import build, loader
        from pytest_mps.session.emulation_gaps import SkipGaps

        shim = build.ensure_built()
        loader.start()
        self._machine.emulate_mps(shim.torch_version)
        self._config.pluginmanager.register(SkipGaps(), "mps-skip-gaps")
        if self._settings.audit:
            from pytest_mps.session.auditing import Audit

            self._config.pluginmanager.register(Audit(self._config), "mps-audit")

    def _override(self, options: argparse.Namespace) -> None:
        order = self._handoff.order
        values = {
            **(_AFTER_THE_FIRST if order.number else {}),
            **({"basetemp": None} if self._successor else {}),
            **(_IN_A_RERUN if order.rerun else {}),
        }
        vars(options).update({name: value for name, value in values.items() if hasattr(options, name)})

    def capture_has_begun(self) -> None:
        if self._handoff.guarded:
            self._stages.begin()
            self._config.pluginmanager.register(self._stages, "mps-stages")

    def options_are_parsed(self) -> None:
        config = self._config
        if self._handoff.order.number and hasattr(config.option, "log_file") and not self._handoff.order.rerun:
            self._log_file = os.path.abspath(config.option.log_file or config.getini("log_file") or os.devnull)
        self._override(config.option)
        if opening := self._handoff.box.load(e.OPENING):
            vars(config.option).update(opening.drawn)

    def configure(self) -> None:
        config = self._config
        settings = Settings.read(config, config.option).adapted_to(self._settings)
        self._findings = assemble(config, settings, self._machine, self._handoff, self._console)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Generator[None]:
        if self._console.muted:
            compat.write_like(self._config, self._terminal)
        if self._log_file:
            compat.append_log_to(self._config, self._log_file)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """After a crash on import, the header has been printed and the outcome of collection has not."""
        if not self._successor and not self._handoff.order.rerun:
            self._console.unmute()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        self._leave_if_unheard()
        if self._handoff.guarded:
            self._handoff.status.enter(Stage.FINISH, self._settings.finish_timeout)
        yield
        flush_streams()
        self._handoff.status.enter(Stage.EXIT, self._settings.finish_timeout)

    def _leave_if_unheard(self) -> None:
        """A process that has not taken the run over must not end it, and write reports of nothing."""
        if self._console.muted:
            flush_streams()
            error = sys.exc_info()[1]
            self._handoff.give_up(f"{error or self._handoff.box.tail('mute.out')[-2000:]}")

    def _exiting(self) -> None:
        self._leave_if_unheard()
        self._stages.stop_watching_imports()
        self._handoff.box.record_stacks()
        self._handoff.status.enter(Stage.EXIT, self._settings.exit_timeout)

    def exit_code(self, code: int) -> int:
        stop = self._findings().stop
        code = stop.code if stop else code
        self._handoff.status[Counter.EXIT_CODE] = code % 256 + 1
        return code
