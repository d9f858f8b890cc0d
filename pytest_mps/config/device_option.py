"""Sharing `--device` and `--dtype` with a suite that may define them itself, at any time.

pytest refuses an option that is defined twice, and a conftest can load as late as collection. So we never
define them: if they were typed and nobody has claimed them, we take them off the command line, and hand them
to a conftest that claims them later.
"""

import argparse
import itertools
from typing import NamedTuple

import pytest

from pytest_mps.compat.pytest import ini_text, option_dest, parser_of, with_args_files
from pytest_mps.model import device_names as names

FLAGS = ("--device", "--dtype")
_claimed_key = pytest.StashKey[dict[str, list[str]]]()


class Given(NamedTuple):
    """The value of `--device` or `--dtype`, and where it came from."""

    value: object
    # The option or ini key, for messages.
    source: str
    # A suite's own option may take values that mean nothing to us.
    suite_owned: bool = False


def split_option(args: list[str], flag: str) -> tuple[list[str], list[str]]:
    """Return the values typed for `flag`, and the other arguments. An `@file` stands for those in it."""
    values, others = [], []
    remaining = iter(with_args_files(args))
    for arg in remaining:
        if arg == "--":
            others += [arg, *remaining]
        elif arg == flag:
            value = next(remaining, "")
            values.append("" if value.startswith("-") else value)
            others += [value] if value.startswith("-") else []
        elif arg.startswith(flag + "="):
            values.append(arg.partition("=")[2])
        else:
            others.append(arg)
    return values, others


def typed_early(config: pytest.Config, args: list[str]) -> str:
    """Return the device names that are known before any conftest has loaded."""
    own = getattr(config.known_args_namespace, "mps_device", None)
    return own or "".join(split_option(args, "--device")[0][-1:]) or ini_text(config, "mps_device")


def names_accelerator_early(config: pytest.Config, args: list[str]) -> bool:
    """Return whether a device other than the CPU is named, before any conftest has loaded."""
    return names.names_accelerator(typed_early(config, args))


def forget_values_taken_for_paths(config: pytest.Config, args: list[str]) -> None:
    """Undo pytest's taking the `mps` of `--device mps` for a path, which would hide `testpaths`."""
    paths = config.known_args_namespace.file_or_dir
    for flag, value in itertools.pairwise(with_args_files(args)):
        if flag in FLAGS and value in paths and not option_dest(parser_of(config), flag):
            paths.remove(value)


def claim_unowned_options(config: pytest.Config, args: list[str]) -> None:
    """Take `--device` and `--dtype` off the command line if no plugin or conftest has defined them."""
    claimed = config.stash[_claimed_key] = {}
    for flag in FLAGS:
        values, others = split_option(args, flag)
        if values and not option_dest(parser_of(config), flag):
            claimed[flag] = values
            args[:] = others
            # Serves config.getoption("--device") and config.option.device.
            vars(config.option).update({flag: values[-1], flag[2:]: values[-1]})
    if claimed:
        config.pluginmanager.register(_LateOwner(config, dict(claimed)), "mps-late-owner")


class _LateOwner:
    """Gives the typed values to a conftest that defines the options during collection."""

    def __init__(self, config: pytest.Config, waiting: dict[str, list[str]]) -> None:
        self._config = config
        self._waiting = waiting

    def pytest_plugin_registered(self) -> None:
        parser = parser_of(self._config)
        for flag in list(self._waiting):
            if dest := option_dest(parser, flag):
                typed = [f"{flag}={value}" for value in self._waiting.pop(flag)]
                setattr(
                    self._config.option,
                    dest,
                    getattr(parser.parse_known_args(typed, argparse.Namespace()), dest),
                )


def suite_has_option(config: pytest.Config, flag: str) -> bool:
    return option_dest(parser_of(config), flag) is not None


def given(config: pytest.Config, flag: str) -> Given | None:
    """Return the value of `--device` or `--dtype`: our spelling first, then the shared one, then the ini file."""
    key = f"mps_{flag[2:]}"
    if (own := getattr(config.option, key, None)) is not None:
        return Given(own, f"--mps-{flag[2:]}")
    if values := config.stash.get(_claimed_key, {}).get(flag):
        return Given(values[-1], flag)
    dest = option_dest(parser_of(config), flag)
    suite = Given(getattr(config.option, dest, None), flag, suite_owned=True) if dest else None
    if (ini := ini_text(config, key)) and not (suite and split_option(list(config.invocation_params.args), flag)[0]):
        return Given(ini, key)
    return suite


def is_named(config: pytest.Config) -> bool:
    """Return whether the run names a device other than the CPU."""
    device = given(config, "--device")
    return device is not None and names.names_accelerator(device.value)


def choose_mps(config: pytest.Config) -> None:
    """Set the device to mps for a run whose command line was written for the CPU."""
    config.option.mps_device = "mps"
    dest = option_dest(parser_of(config), "--device")
    value = getattr(config.option, dest, None) if dest else False
    if dest and (value is None or (isinstance(value, str | list) and set(names.words(value)) <= {"cpu", "auto", ""})):
        setattr(config.option, dest, ["mps"] if isinstance(value, list) else "mps")
