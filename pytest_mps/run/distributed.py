"""The xdist controller's part. Workers supervise their own children; only an import can kill a worker."""

from typing import Any

import pytest

from pytest_mps.errors import InputError
from pytest_mps.isolation import imports
from pytest_mps.isolation.blackbox import Blackbox
from pytest_mps.isolation.process import Watcher
from pytest_mps.run.context import Context

# xdist's own allowance, which we apply to the deaths that we cannot explain.
_RESTARTS_PER_WORKER = 4


def lift_restart_limit(config: pytest.Config) -> None:
    """Each file that crashes on import costs a restart of every worker, and there may be any number."""
    if config.option.maxworkerrestart is None:
        config.option.maxworkerrestart = str(2**31)


class Controller:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._config = context.config
        self._dead_files: dict[str, list[Any]] = {}
        self._boxes: dict[str, tuple[Blackbox, set[str]]] = {}
        self._unexplained = 0
        self._folder = Blackbox.create()
        self._config.add_cleanup(self._folder.remove)
        self._config.add_cleanup(Watcher(self._folder).close)
        self._all_local = all(spec.rpartition("*")[2].startswith("popen") for spec in self._config.option.tx)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # Workers on other hosts try their own devices.
        if self._all_local and not self._config.getoption("collectonly"):
            try:
                self._context.machine.require(self._context.devices)
            except InputError as error:
                raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """The controller collects nothing, so no other hook says that imports are over."""
        if watch := self._config.pluginmanager.get_plugin("mps-import-watch"):
            watch.pytest_collection_finish()

    def pytest_configure_node(self, node: Any) -> None:
        box = Blackbox.create(self._folder.folder)
        self._boxes[node.gateway.id] = box, set(self._dead_files)
        node.workerinput["mps"] = {
            "began": self._context.began,
            "box": str(box.folder),
            "dead_files": dict(self._dead_files),
            "manifest": self._context.manifest_text,
            "probe": self._context.machine.export() if self._all_local else {},
        }

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._context.findings.absorb(getattr(node, "workeroutput", {}).get("mps", {}))
        if node.gateway.id not in self._boxes:
            return
        box, known_dead = self._boxes.pop(node.gateway.id)
        stage, death = box.stage(), imports.death_in_import(box, None, self._context.settings.import_timeout)
        box.remove()
        if error is None or error == "keyboard-interrupt":
            return
        kind, _, name = stage.partition(" ")
        if kind == imports.FILE and name not in known_dead:
            self._dead_files.setdefault(name, list(death))
        elif stage:
            raise pytest.UsageError(imports.describe_fatal(stage, death))
        else:
            self._unexplained += 1
            if self._unexplained > _RESTARTS_PER_WORKER * len(self._config.option.tx):
                pytest.exit(f"{self._unexplained} xdist workers died outside any test", pytest.ExitCode.INTERNAL_ERROR)
