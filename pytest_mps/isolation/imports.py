"""Importing can crash or hang too. The process that collects says what it is about to import."""

import atexit
import faulthandler
import os
import sys
from collections.abc import Generator, Sequence
from importlib.machinery import PathFinder

import pytest

from pytest_mps import compat
from pytest_mps.diagnose.causes import fatal_signal
from pytest_mps.isolation.blackbox import Blackbox
from pytest_mps.isolation.death import Death

# A stage is one of these words, a space and a name. Once collection is over it is empty.
FILE, CONFTEST, STARTUP = "file", "conftest", "startup"


class ImportWatch:
    def __init__(self, config: pytest.Config, box: Blackbox, seconds: float) -> None:
        self._config = config
        self._box = box
        self._seconds = seconds
        self._pid = os.getpid()
        self._watching = True
        box.record_stacks()
        compat.capture_into(config, box.open("capture.out"), box.open("capture.err"), keep=True)
        self._enter(STARTUP)
        sys.meta_path.insert(0, self)
        # Neither a signal nor os._exit runs these, so a stage that is left standing means a death.
        atexit.register(self.stop)
        config.add_cleanup(self.stop)

    def _enter(self, kind: str, name: str = "") -> None:
        self._box.set_stage(f"{kind} {name}" if kind else "")
        if self._seconds and kind in (FILE, CONFTEST):
            # faulthandler's timer is a C thread, so it fires even if the import holds the GIL.
            faulthandler.dump_traceback_later(self._seconds, exit=True, file=self._box.open("stack"))
        else:
            faulthandler.cancel_dump_traceback_later()

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """An import hook that finds nothing: pytest has no hook for the moment before it loads a conftest."""
        if name.rpartition(".")[2] == "conftest" and not self._box.stage().startswith(FILE):
            spec = PathFinder.find_spec(name, path)
            self._enter(CONFTEST, spec.origin if spec and spec.origin else f"{name}.py")

    def conftests_loaded(self) -> None:
        self._enter(STARTUP)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self) -> None:
        self._box.record_stacks()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if not self._watching:
            return (yield)
        if file := next((node for node in collector.listchain() if isinstance(node, pytest.File)), None):
            self._enter(FILE, file.nodeid)
        try:
            return (yield)
        finally:
            self._enter(STARTUP)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        self.stop()
        if sys.__stderr__ is not None:
            faulthandler.enable(os.dup(2))

    def stop(self) -> None:
        if self._watching and os.getpid() == self._pid:
            self._watching = False
            self._enter("")
            atexit.unregister(self.stop)
            if self in sys.meta_path:
                sys.meta_path.remove(self)


def death_in_import(box: Blackbox, status: int | None, seconds: float) -> Death:
    """`status` is None for a process that is not our own child, such as an xdist worker."""
    dump = box.tail("stack")
    if dump.startswith("Timeout ("):
        return box.death(0, seconds)
    death = box.death(status or 0)
    if status is None:
        name = fatal_signal(dump)
        death = death._replace(signal=name, ending=name or "SIGKILL or an exit")
    return death


def describe_fatal(stage: str, death: Death) -> str:
    kind, _, name = stage.partition(" ")
    where = f"while importing {name}" if kind != STARTUP else "before any test ran, in a hook or plugin"
    return f"{death.describe(where)}\n\nEvery test depends on this code. Move the work into a fixture or a test file."
