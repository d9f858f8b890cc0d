"""The pytest plugin with which the commands learn the rootdir and the manifest's path. It loads none of the suite."""

import json
import os
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_mps.config.settings import path_option
from pytest_mps.model.errors import InputError


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    try:
        named = path_option(early_config, early_config.known_args_namespace, "manifest")
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    answer = [str(early_config.rootpath), early_config.inipath is not None, named and str(named)]
    Path(os.environ["PYTEST_MPS_LOCATION"]).write_text(json.dumps(answer), encoding="ascii")
    os._exit(0)
    yield  # A wrapper, to come before the one in our own plugin.
