"""Which plugins each kind of process gets, once pytest is configured."""

import time
from collections.abc import Callable

import pytest

from pytest_mps import compat
from pytest_mps.devices.machine import Machine
from pytest_mps.devices.probe import ALL_DEVICES
from pytest_mps.manifest import store, text
from pytest_mps.manifest.matching import Expectations
from pytest_mps.model.findings import Findings
from pytest_mps.process import files
from pytest_mps.report.publishing import require_known_format
from pytest_mps.session import events as e
from pytest_mps.session.catalog import Catalog
from pytest_mps.session.collection import CollectionNotes, ImportStandIns, LeaveOut
from pytest_mps.session.console import Console
from pytest_mps.session.context import Context
from pytest_mps.session.distributed import Controller, Worker, briefing_in
from pytest_mps.session.handoff import Handoff
from pytest_mps.session.history import History
from pytest_mps.session.recorder import Recorder
from pytest_mps.session.relay import Relay
from pytest_mps.session.selection import selection_of
from pytest_mps.session.settings import Settings
from pytest_mps.session.sharding import Sharding

# Options that a plugin settles at random as it starts.
_DRAWN_OPTIONS = ("randomly_seed", "random_order_seed")


def assemble(
    config: pytest.Config, settings: Settings, machine: Machine, handoff: Handoff, console: Console
) -> Callable[[], Findings]:
    """Gives the way to ask for the run's findings."""
    context = _context(config, settings, machine, handoff, console)
    register, order = config.pluginmanager.register, handoff.order
    history = History(config, handoff)
    recorder = None if context.in_worker or order.rerun else Recorder(context, history)
    if not config.pluginmanager.has_plugin("pytest_forked"):
        config.addinivalue_line("markers", "forked: the same as mps_isolate")
    if recorder and getattr(config.option, "dist", "no") != "no" and config.option.tx and not config.option.collectonly:
        source: Controller | Relay = Controller(context, history, recorder)
    else:
        source = Relay(context, history, _collection_plugins(context, history), recorder)
    register(source, "mps-relay")
    if recorder:
        recorder.findings = source.findings
        register(recorder, "mps-recorder")
    elif context.in_worker:
        register(Worker(source.findings, history), "mps-worker")
    return source.findings


def _context(
    config: pytest.Config, settings: Settings, machine: Machine, handoff: Handoff, console: Console
) -> Context:
    """The first process settles what all must agree on."""
    opening: e.Opening | None = handoff.box.load(e.OPENING)
    briefing = briefing_in(compat.worker_input(config))
    if briefing:
        machine.findings.update(briefing.probed)
    elif not opening:
        _check_outputs(settings)
    if opening:
        machine.findings.update(opening.probed)
    settled = opening or briefing
    # In an audit, listed tests pass.
    manifest_text = settled.manifest_text if settled else "" if settings.audit else store.read_text(settings.manifest)
    manifest = text.parse(manifest_text, str(settings.manifest))
    selection = selection_of(config)
    if selection.wants_all:
        handoff.status.enter(handoff.status.stage, 0)  # The probe has its own limit.
        selection.devices = list(dict.fromkeys([*machine.usable(ALL_DEVICES), *selection.named]))
        handoff.status.enter(handoff.status.stage, settings.hook_timeout)
    machine.forbids_fallback = settings.fallback == "error"
    now = time.time()
    if not opening:
        drawn = {name: getattr(config.option, name) for name in _DRAWN_OPTIONS if hasattr(config.option, name)}
        rootdir, outputs = str(config.rootpath), not briefing and not config.option.collectonly
        junit = getattr(compat.junit_writer(config), "logfile", "")
        opening = e.Opening(
            now, settings, rootdir, outputs, manifest_text, selection.devices, machine.findings, drawn, junit
        )
        handoff.box.save(e.OPENING, opening)
    expectations = Expectations(manifest, [device.type for device in selection.devices], settings.exact)
    return Context(
        config, settings, selection, machine, manifest_text, expectations, handoff, console, now - opening.began
    )


def _collection_plugins(context: Context, history: History) -> CollectionNotes:
    config, order = context.config, context.handoff.order
    stand_ins = ImportStandIns(context, history, order.dead_files)
    sharding = Sharding(context.settings.shard) if context.settings.shard and not order.rerun else None
    notes = CollectionNotes(config, sharding)
    leave_out = LeaveOut(config, stand_ins.left_out, order.rerun.only_file if order.rerun else None)
    for plugin in (leave_out, stand_ins, notes, sharding, Catalog(context.handoff.box.disk)):
        if plugin is not None:
            config.pluginmanager.register(plugin)
    return notes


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
