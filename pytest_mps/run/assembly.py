"""Which plugins each kind of process gets."""

import time
from typing import Any

import pytest

from pytest_mps import compat, files
from pytest_mps.devices.machine import Machine
from pytest_mps.devices.names import CPU, as_device
from pytest_mps.devices.probe import ALL_DEVICES
from pytest_mps.devices.selection import selection_of
from pytest_mps.devices.watch import DeviceWatch
from pytest_mps.diagnose.tracing import start_tracer
from pytest_mps.isolation.blackbox import Blackbox
from pytest_mps.isolation.catalog import Catalog
from pytest_mps.isolation.child import Duties
from pytest_mps.isolation.imports import ImportWatch
from pytest_mps.isolation.relaunch import Handoff
from pytest_mps.isolation.starters import Spawned, Spawner
from pytest_mps.manifest import store, text
from pytest_mps.manifest.matching import Expectations
from pytest_mps.report.publishing import require_known_format
from pytest_mps.run.collection import CollectionNotes, ImportStandIns, LeaveOut
from pytest_mps.run.context import Context
from pytest_mps.run.driver import Driver
from pytest_mps.run.inspection import Comparison, FallbackAudit
from pytest_mps.run.recorder import Recorder
from pytest_mps.run.sharding import Sharding
from pytest_mps.settings import Settings


def assemble_run(
    config: pytest.Config,
    settings: Settings,
    machine: Machine,
    spawner: Spawner,
    handoff: Handoff | None,
    first_calls: list[str],
) -> None:
    dead_files = handoff.dead_files if handoff else {}
    register = config.pluginmanager.register
    from_controller = (compat.worker_input(config) or {}).get("mps")
    if from_controller:
        machine.adopt(from_controller["probe"])
        manifest_text, dead_files = from_controller["manifest"], from_controller["dead_files"]
        _watch_worker_imports(config, Blackbox(from_controller["box"]), settings)
    else:
        manifest_text = store.read_text(settings.manifest)
        _check_outputs(settings)
    manifest = text.parse(manifest_text, str(settings.manifest))

    selection = selection_of(config)
    if selection.wants_all:
        selection.devices = list(dict.fromkeys([*machine.usable(ALL_DEVICES), *selection.named]))
    expectations = Expectations(manifest, [device.type for device in selection.devices])
    context = Context(
        config, settings, selection, machine, manifest_text, expectations, first_calls, guarded=bool(handoff)
    )
    context.began = from_controller["began"] if from_controller else time.time()
    machine.forbids_fallback = settings.fallback == "error"
    if not config.getoption("collectonly"):
        machine.start_probe(selection.devices)
    if not from_controller:
        register(Recorder(context), "mps-recorder")
    if not from_controller and getattr(config.option, "dist", "no") != "no" and config.option.tx:
        from pytest_mps.run.distributed import Controller

        register(Controller(context), "mps-controller")
        if not config.getoption("collectonly"):
            return
    stand_ins = ImportStandIns(context, dead_files)
    register(stand_ins, "mps-import-stand-ins")
    register(CollectionNotes(context), "mps-collection-notes")
    if settings.shard:
        register(Sharding(settings.shard, context.findings), "mps-sharding")
    register(Driver(context, _test_runner_plugins(config, settings), spawner, stand_ins), "mps-driver")


def assemble_child(config: pytest.Config, settings: Settings, spawned: Spawned, shared: dict[str, Any]) -> None:
    selection_of(config).devices = [as_device(name) or CPU for name in shared["devices"]]
    spawned.duties = _test_runner_plugins(config, settings)
    config.pluginmanager.register(LeaveOut(config, shared["left_out"], shared.get("only")), "mps-leave-out")
    config.pluginmanager.register(spawned, "mps-spawned")


def _test_runner_plugins(config: pytest.Config, settings: Settings) -> Duties:
    watch, catalog = DeviceWatch(selection_of(config), settings.default_device), Catalog()
    config.pluginmanager.register(watch, "mps-device-watch")
    config.pluginmanager.register(catalog, "mps-catalog")
    config.pluginmanager.register(
        FallbackAudit(selection_of(config), watch, settings.fallback == "error"), "mps-fallbacks"
    )
    if settings.compare:
        config.pluginmanager.register(Comparison(), "mps-comparison")
    if not config.pluginmanager.has_plugin("pytest_forked"):
        config.addinivalue_line("markers", "forked: the same as mps_isolate")
    return Duties(
        catalog,
        watch.problem,
        lambda reader: setattr(watch, "uncaptured_stderr", reader),
        start_tracer,
        watch.memory_over,
    )


def _watch_worker_imports(config: pytest.Config, box: Blackbox, settings: Settings) -> None:
    # The controller cannot read the files of a worker on another host.
    if settings.isolate != "off" and box.folder.is_dir():
        config.pluginmanager.register(ImportWatch(config, box, settings.import_timeout), "mps-import-watch")


def _check_outputs(settings: Settings) -> None:
    if settings.update:
        files.require_writable(settings.manifest.resolve(), "the manifest")
    if settings.diagnose or settings.compare:
        folder = settings.repro_dir  # Not made until there is something to put in it.
        files.require_writable(folder / "script.py" if folder.exists() else folder, "reproducers")
    if settings.report:
        require_known_format(settings.report)
    for path, purpose in settings.outputs():
        files.require_writable(path, purpose)
