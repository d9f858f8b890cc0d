"""Which plugins each kind of process gets, once pytest is configured."""

import time

import pytest

from pytest_mps.compat.pytest import junit_writer, worker_input
from pytest_mps.config.rerun_command import command_of
from pytest_mps.config.selection import selection_of
from pytest_mps.devices.machine import Machine
from pytest_mps.devices.probe import ALL_DEVICES
from pytest_mps.manifest import store, text
from pytest_mps.manifest.matching import Expectations
from pytest_mps.protocol import events as e
from pytest_mps.protocol.launch import read_worker_input
from pytest_mps.protocol.run_dir import RUN_STARTED
from pytest_mps.protocol.settings import Settings
from pytest_mps.report.publishing import require_known_format
from pytest_mps.session.collection import CollectionNotes, ImportStandIns, LeaveOut
from pytest_mps.session.console import Console
from pytest_mps.session.context import Context
from pytest_mps.session.guard_link import GuardLink
from pytest_mps.session.moved_tests import MovedTests
from pytest_mps.session.resume.item_keys import CollectedIds
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.loop import TestLoop
from pytest_mps.session.sharding import Sharding
from pytest_mps.session.summary.plugin import SummaryPlugin
from pytest_mps.system import files


def assemble(config: pytest.Config, settings: Settings, machine: Machine, link: GuardLink, console: Console) -> None:
    """Register the test loop and, in the process that reports the run, the summary."""
    context, state = _context(config, settings, machine, link, console), RunState(config, link)
    loop = config.hook.pytest_mps_make_loop(context=context, state=state)
    config.pluginmanager.register(loop or TestLoop(context, state, *_collection_plugins(context, state)), "mps-loop")
    if context.reports_run:
        config.pluginmanager.register(SummaryPlugin(context, state), "mps-summary")


def _context(config: pytest.Config, settings: Settings, machine: Machine, link: GuardLink, console: Console) -> Context:
    """Make this process's context. The first process settles what all must agree on, and saves it."""
    run_started: e.RunStarted | None = link.run_dir.load(RUN_STARTED)
    shared_input = read_worker_input(worker_input(config))
    if shared_input:
        machine.probed.update(shared_input.probed)
    elif not run_started:
        _check_outputs(settings)
    if run_started:
        machine.probed.update(run_started.probed)
    settled = run_started or shared_input
    # In an audit, listed tests pass.
    manifest_text = settled.manifest_text if settled else "" if settings.audit else store.read_text(settings.manifest)
    manifest = text.parse(manifest_text, str(settings.manifest), merging=settings.confirm)
    selection = selection_of(config)
    if selection.wants_all:
        link.status.enter(link.status.stage, 0)  # The probe has its own limit.
        selection.devices = list(dict.fromkeys([*machine.usable(ALL_DEVICES), *selection.named]))
        link.status.enter(link.status.stage, settings.hook_timeout)
    machine.forbids_fallback = settings.fallback == "error"
    now = time.time()
    if not run_started:
        random_options = [name for names in config.hook.pytest_mps_random_options() for name in names]
        drawn = {name: getattr(config.option, name) for name in random_options if hasattr(config.option, name)}
        rootdir, outputs = str(config.rootpath), not shared_input and not config.option.collectonly
        junit = getattr(junit_writer(config), "logfile", "")
        run_started = e.RunStarted(
            now,
            settings,
            rootdir,
            outputs,
            manifest_text,
            selection.devices,
            machine.probed,
            drawn,
            junit,
            command_of(config, link.invocation),
        )
        link.run_dir.save(RUN_STARTED, run_started)
    expectations = Expectations(manifest, [device.type for device in selection.devices], settings.exact)
    return Context(
        config, settings, selection, machine, manifest_text, expectations, link, console, now - run_started.began
    )


def _collection_plugins(context: Context, state: RunState) -> tuple[CollectionNotes, MovedTests]:
    config, launch = context.config, context.link.launch
    stand_ins = ImportStandIns(context, state, launch.crashed_files)
    sharding = Sharding(context) if context.settings.shard and not launch.has_one_job else None
    notes, moved = CollectionNotes(config, sharding), MovedTests(context)
    leave_out = LeaveOut(config, stand_ins.left_out, launch.only_file)
    for plugin in (leave_out, stand_ins, notes, moved, sharding, CollectedIds(context.link.run_dir.disk)):
        if plugin is not None:
            config.pluginmanager.register(plugin)
    return notes, moved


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
