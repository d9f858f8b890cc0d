"""The suite's hooks that undo what its start-up hooks did, for a process that does not end the run."""

from collections.abc import Sequence

import pytest

from pytest_mps.session.runtest.report_data import project_of

# A plugin with one of these may sum the run up at its end, and this process has seen only a part.
_LISTENERS = ("pytest_runtest_logreport", "pytest_runtest_makereport", "pytest_runtest_call")


def undo_start_up(session: pytest.Session) -> None:
    """Call the suite's `pytest_sessionfinish` and `pytest_unconfigure`, where they undo a start-up hook.

    Otherwise a lock file or a server that each process makes would be in the way of the next.
    """
    config = session.config
    _call(config, "pytest_sessionfinish", ["pytest_sessionstart"], session=session, exitstatus=pytest.ExitCode.OK)
    _call(config, "pytest_unconfigure", ["pytest_sessionstart", "pytest_configure"], config=config)


def _call(own_config: pytest.Config, hook: str, undone: Sequence[str], /, **arguments: object) -> None:
    def cleans_up(plugin: object) -> bool:
        if not project_of(own_config).is_own(getattr(plugin, "__file__", "")):
            return False
        return any(hasattr(plugin, name) for name in undone) and not any(hasattr(plugin, n) for n in _LISTENERS)

    manager = own_config.pluginmanager
    others = [plugin for plugin in manager.get_plugins() if not cleans_up(plugin)]
    manager.subset_hook_caller(hook, others)(**arguments)
