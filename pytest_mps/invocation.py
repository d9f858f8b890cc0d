"""How this pytest was started, noted before a conftest can change it, so that a child can start the same way."""

from collections.abc import MutableMapping
from typing import NamedTuple

import pytest

# Names a file that tells a process which of ours started it, and why.
HANDOFF_VARIABLE = "PYTEST_MPS_HANDOFF"


class Invocation(NamedTuple):
    args: list[str]
    folder: str
    environ: dict[str, str]
    path: list[str]
    plugin_names: list[str]
    # Plugin objects given to `pytest.main()` cannot travel to a spawned process.
    has_plugin_objects: bool
    handoff: str
    # Functions, as "module:name", that a new interpreter calls before it loads pytest's plugins.
    first_calls: list[str]

    @classmethod
    def of(cls, config: pytest.Config, environ: MutableMapping[str, str], path: list[str]) -> "Invocation":
        # Removed, so that a pytest which a test starts does not take itself for our child.
        handoff = environ.pop(HANDOFF_VARIABLE, "")
        given = config.invocation_params
        names = [plugin for plugin in given.plugins or () if isinstance(plugin, str)]
        return cls(
            args=[str(arg) for arg in given.args],
            folder=str(given.dir),
            environ=dict(environ),
            path=[str(entry) for entry in path],
            plugin_names=names,
            has_plugin_objects=len(names) < len(given.plugins or ()),
            handoff=handoff,
            first_calls=[],
        )
