"""Noting how this pytest was started, before a conftest can change it."""

import os
import sys

import pytest

from pytest_mps.protocol.invocation import Invocation


def invocation_of(config: pytest.Config) -> Invocation:
    given, main = config.invocation_params, sys.modules.get("__main__")
    names = [plugin for plugin in given.plugins or () if isinstance(plugin, str)]
    seed = os.environ.get("PYTHONHASHSEED", "")
    return Invocation(
        args=[str(arg) for arg in given.args],
        folder=str(given.dir),
        environ=dict(os.environ),
        path=[str(entry) for entry in sys.path],
        argv=[str(arg) for arg in sys.argv],
        main_file=getattr(main, "__file__", None),
        main_module=getattr(getattr(main, "__spec__", None), "name", None),
        plugin_names=names,
        has_plugin_objects=len(names) < len(given.plugins or ()),
        hash_seed=seed if seed.isdigit() else str(int.from_bytes(os.urandom(4), "big")),
    )
