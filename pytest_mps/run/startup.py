"""From the first hook to the session: which of our processes this is, and what it must do before conftests load."""

import os
import sys
from pathlib import Path
from typing import Any

import pytest

from pytest_mps import compat
from pytest_mps.devices import names, sharing
from pytest_mps.devices.fallback import FALLBACK_VARIABLE, fallback_in_effect
from pytest_mps.devices.machine import Machine
from pytest_mps.devices.probe import ALL_DEVICES
from pytest_mps.errors import InputError
from pytest_mps.invocation import Invocation
from pytest_mps.isolation import guard
from pytest_mps.isolation.blackbox import Blackbox
from pytest_mps.isolation.imports import ImportWatch
from pytest_mps.isolation.interrupts import ignore_echoed_interrupts
from pytest_mps.isolation.process import disable_core_dumps
from pytest_mps.isolation.relaunch import Handoff
from pytest_mps.isolation.starters import Spawned, Spawner
from pytest_mps.settings import Settings

# Options with which pytest only prints something.
_NO_RUN = ("help", "version", "markers", "cacheshow")


class Startup:
    def __init__(self, config: pytest.Config, invocation: Invocation) -> None:
        self.config = config
        self.invocation = invocation
        self.handoff = Handoff.read(invocation.handoff) if invocation.handoff else None
        self.stands_guard = False
        self.machine = Machine()
        self.spawner = Spawner(config, invocation)
        self._in_worker = compat.in_xdist_worker()
        self._spawned: Spawned | None = None
        self._watch: ImportWatch | None = None
        self._shared: dict[str, Any] = {}
        self._prepared = False
        self._settings: Settings
        config.add_cleanup(self.stand_down)

    def before_conftests(self, args: list[str]) -> None:
        typed = self.config.known_args_namespace
        self._settings = Settings.read(self.config, typed)
        if any(getattr(typed, option, None) for option in _NO_RUN):
            return
        sharing.forget_values_taken_for_paths(self.config, args)
        too_late = self._prepare_torch()
        if self._needs_guard(too_late):
            if too_late or not self._may_fork_in_place():
                # This process only waits, so it loads no conftest and parses nothing more.
                self.stands_guard = typed.noconftest = True
                args.clear()
                return
            self.handoff = guard.fork_under_guard(self._settings.import_timeout)
        self._prepare(names.words(sharing.typed_early(self.config, args)))

    def after_parsing(self) -> int | None:
        """Gives an exit code if the run has taken place in another process."""
        if any(getattr(self.config.option, option, None) for option in _NO_RUN):
            return None
        if not self._prepared:
            self._settings = Settings.read(self.config, self.config.option)
            if self._needs_guard(self._prepare_torch()):
                return self.guard()
            self._prepare([])
            self.watch_imports()
        if self._watch:
            self._watch.conftests_loaded()
        if self._spawned:
            self._shared = self._spawned.wait_for_release()
        elif _distributes(self.config.option):
            from pytest_mps.run.distributed import lift_restart_limit

            lift_restart_limit(self.config)
        return None

    def guard(self) -> int:
        return guard.spawn_under_guard(self.invocation, self._settings.import_timeout)

    def watch_imports(self) -> None:
        if self.handoff and self._prepared:
            self._watch = ImportWatch(self.config, Blackbox(self.handoff.box), self._settings.import_timeout)
            self.config.pluginmanager.register(self._watch, "mps-import-watch")

    def configure(self) -> None:
        from pytest_mps.run import assembly

        if not self._prepared:
            return
        settings = Settings.read(self.config, self.config.option)
        if self._spawned:
            assembly.assemble_child(self.config, settings, self._spawned, self._shared)
        else:
            assembly.assemble_run(
                self.config, settings, self.machine, self.spawner, self.handoff, self.invocation.first_calls
            )
            if self.handoff and self.handoff.dead_files:
                self.config.option.no_header = True  # The first try printed it.

    def stand_down(self) -> None:
        self.machine.close()
        self.spawner.close()
        if self._watch:
            self._watch.stop()

    def _prepare_torch(self) -> bool:
        """Returns whether it is too late for this process, because a plugin has loaded torch."""
        too_late = self._set_fallback()
        if self._settings.emulate:
            from pytest_mps.emulate import build, loader

            build.ensure_built()
            self.invocation.first_calls[:] = [loader.START]
            too_late |= "torch" in sys.modules
        return too_late

    def _set_fallback(self) -> bool:
        """Returns whether torch, which reads the variable as it loads, has already seen another value."""
        wanted = self._settings.fallback
        if not wanted:
            return False
        too_late = "torch" in sys.modules and (wanted == "off") != (fallback_in_effect() == "off")
        os.environ[FALLBACK_VARIABLE] = self.invocation.environ[FALLBACK_VARIABLE] = "0" if wanted == "off" else "1"
        return too_late

    def _needs_guard(self, to_start_afresh: bool) -> bool:
        if self.handoff or self._in_worker:
            return False
        if self.invocation.has_plugin_objects:
            if to_start_afresh:
                raise InputError(
                    "--mps-fallback and --mps-emulate must act before torch loads. Call pytest.main() before "
                    "importing torch, or without plugin objects."
                )
            return False
        return to_start_afresh or self._settings.isolate != "off"

    def _spawns_for_sure(self) -> bool:
        return self._settings.start == "spawn" or (self._settings.start == "auto" and sys.platform == "darwin")

    def _may_fork_in_place(self) -> bool:
        """The forked copy runs to the end of the program, so the program must be pytest and nothing more."""
        program = Path(sys.argv[0])
        is_pytest = program.name in ("pytest", "py.test") or program.parts[-2:] == ("pytest", "__main__.py")
        outermost = "PYTEST_CURRENT_TEST" not in os.environ or sys.argv[1:] == self.invocation.args
        can_fork = sys.platform != "darwin" and self._settings.start != "spawn" and "torch" not in sys.modules
        return is_pytest and outermost and can_fork

    def _prepare(self, device_names: list[str]) -> None:
        """Start whatever can load torch alongside this process."""
        self._prepared = True
        typed = self.config.known_args_namespace
        if self._settings.emulate:
            self._emulate()
        if self.handoff and self.handoff.role == "child":
            self._spawned = Spawned(self.config, Blackbox(self.handoff.box))
            return
        if self.handoff:
            disable_core_dumps()
            ignore_echoed_interrupts()
        if self._in_worker or typed.collectonly:
            return
        devices = [device for name in device_names if (device := names.as_device(name))]
        self.machine.start_probe(ALL_DEVICES if names.ALL in device_names else devices)
        if self._spawns_for_sure() and self._settings.isolate != "off" and not _distributes(typed):
            self.spawner.warm()

    def _emulate(self) -> None:
        from pytest_mps.emulate import build, loader, skipping

        shim = build.ensure_built()
        loader.install(shim)
        self.machine.emulate_mps(shim.torch_version)
        self.config.pluginmanager.register(skipping.SkipGaps(), "mps-skip-gaps")


def _distributes(options: object) -> bool:
    return bool(getattr(options, "numprocesses", None) or getattr(options, "tx", None))
