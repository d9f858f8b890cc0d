"""Every use of a half-public part of pytest, pluggy, xdist, coverage or CPython.

tox runs the tests on the oldest and the newest supported pytest to keep this file honest.
"""

from __future__ import annotations

import os
import sys
import traceback
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from pluggy import HookImpl


def _open(value: object) -> Any:
    return value


def hook_implementations(config: pytest.Config, name: str) -> list[HookImpl]:
    """The live list behind a hook. pluggy calls it from the end."""
    implementations: list[HookImpl] = getattr(config.hook, name)._hookimpls
    return implementations


def option_dest(parser: pytest.Parser, flag: str) -> str | None:
    """The attribute under which `flag` is stored, or None if nobody has defined it."""
    for group in (parser._anonymous, *parser._groups):
        for option in group.options:
            if flag in option.names():
                return option.dest
    return None


def parser_of(config: pytest.Config) -> pytest.Parser:
    return config._parser


def ini_text(config: pytest.Config, name: str) -> str:
    try:
        return str(config.getini(name))
    except (TypeError, pytest.UsageError):
        # A native [tool.pytest] table may hold a number, a boolean or a list where the key takes a string.
        value = _open(config)._inicfg[name].value
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def fixture_definitions(metafunc: pytest.Metafunc, name: str) -> Sequence[pytest.FixtureDef[Any]]:
    """The definitions of `name` that a test can see; the last one wins."""
    return metafunc._arg2fixturedefs.get(name) or ()


def fixtures_of(item: pytest.Item) -> set[pytest.FixtureDef[Any]]:
    """Those that a test is known to need before it runs."""
    info = getattr(item, "_fixtureinfo", None)
    found = (definitions[-1] for definitions in info.name2fixturedefs.values()) if info else ()
    # pytest makes a fixture of each plain parameter.
    return {fixture for fixture in found if getattr(fixture.func, "__name__", "") != "get_direct_param_fixture_func"}


def is_parametrized(metafunc: pytest.Metafunc, name: str) -> bool:
    return any(name in call.params for call in metafunc._calls[:1])


def yield_to_other_fixtures(config: pytest.Config, plugin_name: str) -> None:
    """Have pytest read a plugin's fixtures first, so that any other of the same name overrides them."""
    registrations = _open(config.hook.pytest_plugin_registered)._call_history
    ours = config.pluginmanager.get_plugin(plugin_name)
    registrations.sort(key=lambda call: call[0]["plugin"] is not ours)


def raised_by_wide_fixture(error: BaseException) -> bool:
    """Whether a teardown error comes only from fixtures that outlive one test."""
    if parts := getattr(error, "exceptions", None):
        return _in_wide_fixture(error) or all(map(raised_by_wide_fixture, parts))
    return _in_wide_fixture(error)


def _in_wide_fixture(error: BaseException) -> bool:
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "finish" and hasattr(owner := frame.f_locals.get("self"), "argname"):
            return bool(_open(owner).scope != "function")
    return False


def tear_down_for(session: pytest.Session, item: pytest.Item | None) -> None:
    """Tear down every fixture that `item` does not share."""
    session._setupstate.teardown_exact(item)


def _descriptor_captures(config: pytest.Config) -> list[Any]:
    capturing = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    captures = (capturing.out, capturing.err) if capturing else ()
    return [capture for capture in captures if hasattr(capture, "targetfd_save")]


def capture_into(config: pytest.Config, stdout: int, stderr: int, keep: bool) -> None:
    """Back pytest's output capture with the given files, whose content outlives this process."""
    for capture, file in zip(_descriptor_captures(config), (stdout, stderr), strict=False):
        backing = capture.tmpfile.fileno()
        if keep:
            os.write(file, os.pread(backing, os.fstat(backing).st_size, 0))
        if os.path.sameopenfile(backing, capture.targetfd):
            os.dup2(file, capture.targetfd)
        os.dup2(file, backing, inheritable=False)


def redirect_console(config: pytest.Config, stdout: int, stderr: int) -> None:
    """Send what pytest does not capture to the given files. Capture must be suspended."""
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for capture in _descriptor_captures(config):
        os.dup2(capture.targetfd, capture.targetfd_save, inheritable=False)


def base_temp(config: pytest.Config) -> Path | None:
    factory: pytest.TempPathFactory | None = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory else None


def use_base_temp(config: pytest.Config, folder: Path) -> None:
    """Unlike --basetemp, this does not empty the folder."""
    _open(config)._tmp_path_factory._basetemp = folder


def log_file_handler(config: pytest.Config) -> Any:
    return getattr(config.pluginmanager.get_plugin("logging-plugin"), "log_file_handler", None)


def junit_writer(config: pytest.Config) -> Any:
    from _pytest.junitxml import xml_key

    return config.stash.get(xml_key, None)


def set_junit_writer(config: pytest.Config, writer: Any) -> None:
    from _pytest.junitxml import xml_key

    config.stash[xml_key] = writer


def is_subtest(report: pytest.TestReport) -> bool:
    """The class is private in pytest 9 and comes from pytest-subtests in pytest 8."""
    return type(report).__name__.lower() == "subtestreport"


def load_report(config: pytest.Config, data: dict[str, Any]) -> pytest.TestReport:
    report: pytest.TestReport = config.hook.pytest_report_from_serializable(config=config, data=data)
    if context := data.get("_subtest.context"):
        # pytest takes the repr of a subtest's parameters again each time it loads them.
        object.__setattr__(_open(report).context, "kwargs", context["kwargs"])
    return report


def in_xdist_worker() -> bool:
    """Works before `config.workerinput` exists. xdist's variables will not do: nested runs inherit them."""
    return any(frame.f_globals.get("__name__") == "__channelexec__" for frame, _ in traceback.walk_stack(None))


def worker_input(config: pytest.Config) -> dict[str, Any] | None:
    return getattr(config, "workerinput", None)


def worker_count(config: pytest.Config) -> int:
    return int((worker_input(config) or {}).get("workercount", 1))


def worker_output(config: pytest.Config) -> dict[str, Any]:
    output: dict[str, Any] = _open(config).workeroutput
    return output


def pose_as_worker(config: pytest.Config, workerinput: dict[str, Any]) -> None:
    _open(config).workerinput = workerinput
    _open(config).workeroutput = {}


def flush_coverage() -> None:
    """Write the lines seen so far. `save()` would also walk the source tree, too slow for every test."""
    module = sys.modules.get("coverage")
    current = module.Coverage.current() if module and hasattr(module, "Coverage") else None
    if current is not None:
        current._collector.flush_data()


def interpreter_flags() -> list[str]:
    """This Python's -O, -W, -X and the like, as multiprocessing passes them on."""
    import subprocess

    return list(_open(subprocess)._args_from_interpreter_flags())


def forget_exit_handlers() -> None:
    import atexit

    atexit._clear()


def run_exit_handlers() -> None:
    import atexit

    atexit._run_exitfuncs()
