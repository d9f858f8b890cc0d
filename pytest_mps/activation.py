"""Which of our processes an active pytest is: a guard, one that a guard has started, or one that does without."""

import contextlib
import os
import sys
from enum import Enum, auto
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pytest

from pytest_mps import integrations
from pytest_mps.compat.pytest import stop_capturing, terminal_writer
from pytest_mps.config import stale_results
from pytest_mps.config.settings import read_settings
from pytest_mps.devices.variables import FALLBACK_VARIABLE, RELEASES_VARIABLE, fallback_in_effect
from pytest_mps.integrations.xdist import worker_globals
from pytest_mps.model.errors import InputError
from pytest_mps.protocol.invocation import Invocation
from pytest_mps.session.guard_link import GuardLink

if TYPE_CHECKING:
    from pytest_mps.guard.finish import Finisher
    from pytest_mps.session.setup import ProcessSetup

_DEBUGGERS = ("pydevd", "debugpy")


class Role(Enum):
    """What this process does in the run."""

    # It loads none of the suite, and starts the others.
    GUARD = auto()
    GUARDED = auto()
    # It runs the tests itself, so a new crash ends the run.
    UNGUARDED = auto()


class Activation:
    """Is made before conftests load, unless only a suite's own option shows that the run is active."""

    def __init__(self, config: pytest.Config, invocation: Invocation, link: GuardLink | None, typed: Any) -> None:
        self._config = config
        self._worker = None if link else worker_globals()
        if link and link.launch.rerun:
            vars(typed).update(mps_isolate="shared", usepdb=False, trace=False)
        if not (link or self._worker):
            stale_results.discard(config, typed)
        self._asked = self._settings = read_settings(config, typed)
        self._terminal = terminal_writer(config)
        self._cleanup = contextlib.ExitStack()
        self._finisher: Finisher | None = None
        self.setup: ProcessSetup | None = None
        if link:
            self.role, self._invocation = Role.GUARDED, link.invocation
            self._start(link)
        else:
            self._invocation = invocation
            self.role = self._choose_role()

    def _choose_role(self) -> Role:
        needs_new_process = self._prepare_torch()
        if self._invocation.has_plugin_objects:
            if needs_new_process:
                raise InputError(
                    "--mps-fallback and --mps-emulate must act before torch loads. Call pytest.main() before "
                    "importing torch, or without plugin objects."
                )
            self._settings = self._settings.without_isolation("the plugin objects given to pytest.main()")
        elif _is_being_debugged() and not needs_new_process:
            self._settings = self._settings.without_isolation("a debugger")
        return Role.GUARD if needs_new_process or self._settings.isolate != "off" else Role.UNGUARDED

    def _prepare_torch(self) -> bool:
        """Return whether it is too late for this process, because a plugin has loaded torch."""
        too_late = False
        if wanted := self._settings.fallback:
            # torch reads the variable as it loads.
            too_late = "torch" in sys.modules and (wanted == "off") != (fallback_in_effect() == "off")
            value = "0" if wanted == "off" else "1"
            os.environ[FALLBACK_VARIABLE] = self._invocation.environ[FALLBACK_VARIABLE] = value
        if releases := self._settings.torch:
            too_late |= "torch" in sys.modules and os.environ.get(RELEASES_VARIABLE) != releases
            os.environ[RELEASES_VARIABLE] = self._invocation.environ[RELEASES_VARIABLE] = releases
        if self._settings.emulate:
            from pytest_mps.emulation import build, loader

            build.ensure_built()
            self._invocation = self._invocation._replace(emulated=True)
            too_late |= "torch" in sys.modules and not loader.is_installed()
        return too_late

    def start_unguarded(self) -> None:
        from pytest_mps.guard.finish import Finisher
        from pytest_mps.guard.main import run_folder

        self._link = GuardLink(self._cleanup.enter_context(run_folder()), self._invocation)
        self._finisher = Finisher(self._link.run_dir, self._invocation.folder, self._terminal)
        self._config.pluginmanager.register(_FollowJournal(self._finisher))
        self._start(self._link)

    def _start(self, link: GuardLink) -> None:
        from pytest_mps.devices.machine import Machine
        from pytest_mps.session import hookspecs
        from pytest_mps.session.setup import ProcessSetup

        config, machine = self._config, Machine()
        config.pluginmanager.add_hookspecs(hookspecs)
        for name in (
            "diagnosis.plugin",
            "cuda_tests.suggesting",
            *(f"integrations.{module}" for module in integrations.MODULES),
        ):
            config.pluginmanager.register(import_module(f"pytest_mps.{name}"))
        self.setup = ProcessSetup(config, link, self._settings, machine)
        if self._settings.emulate:
            from pytest_mps.emulation import plugin as emulation

            emulation.register(config, machine)
        if self._settings.audit:
            from pytest_mps.audit import plugin as audit

            patched = link.launch.rerun.patched if link.launch.rerun else None
            if patched:
                from pytest_mps.patching import overlay

                overlay.install(patched.files)
            audit.register(config, self._settings.patch is not None, patched)
        if self._settings.unskip:
            from pytest_mps.unskip import plugin as unskip

            unskip.register(config, self._settings.unskip)
        if self._settings.for_cuda:
            from pytest_mps.cuda_tests import importing

            importing.register(config, self._settings.audit)

    def guard(self) -> int:
        """Guard the run, or the xdist worker that this process was to be, and return the exit code."""
        from pytest_mps.guard.main import guard_run
        from pytest_mps.integrations import coverage, vscode

        stop_capturing(self._config)
        if self._worker:
            from pytest_mps.integrations.xdist.guard import guard_worker

            return guard_worker(self._invocation, self._settings, self._worker)
        invocation = self._invocation._replace(coverage=coverage.enclosing_settings(self._config))
        at_end = coverage.add_measurements if invocation.coverage else lambda folder: None
        with vscode.pipe_held_open():
            return guard_run(invocation, self._settings, self._terminal, at_end)

    def finish(self, code: int) -> int:
        """Return the run's exit code, given pytest's."""
        code = self.setup.exit_code(code) if self.setup else code
        if self._finisher:
            from pytest_mps.guard.main import finish_unguarded

            stop_capturing(self._config)
            code = finish_unguarded(self._finisher, self._link.run_dir, self._invocation, self._asked, code)
        return code

    def close(self) -> None:
        self._cleanup.close()


class _FollowJournal:
    """In a run with no guard, keeps the result file in step with the tests."""

    def __init__(self, finisher: "Finisher") -> None:
        self._finisher = finisher

    @pytest.hookimpl(trylast=True)
    def pytest_mps_test_finished(self) -> None:
        self._finisher.follow()


def _is_being_debugged() -> bool:
    """Return whether a debugger has set its breakpoints in this process."""
    tracer = getattr(sys.gettrace(), "__module__", None) or ""
    return tracer in ("bdb", "pdb") or any(name in sys.modules for name in _DEBUGGERS)
