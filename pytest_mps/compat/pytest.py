"""Every use of a half-public part of pytest.

tox runs the tests on the oldest and the newest supported pytest to keep this file honest.
"""

from __future__ import annotations

import contextlib
import copy
import os
import sys
import traceback
from typing import TYPE_CHECKING, Any, Literal

import pytest

if TYPE_CHECKING:
    import ast
    from collections.abc import Callable, Iterator, Sequence
    from pathlib import Path


def _open(value: object) -> Any:
    return value


def option_dest(parser: pytest.Parser, flag: str) -> str | None:
    """Return the attribute under which `flag` is stored, or None if nobody has defined it."""
    for group in (parser._anonymous, *parser._groups):
        for option in group.options:
            if flag in option.names():
                return option.dest
    return None


def with_args_files(args: Sequence[object]) -> list[str]:
    """Return `args` with each `@file` replaced by the arguments in that file, as pytest reads them."""
    import argparse

    typed = [str(arg) for arg in args]
    if pytest.version_tuple < (8, 2):
        return typed
    parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
    vars(parser)["error"] = _raise_usage_error
    try:
        return parser._read_args_from_files(typed)
    except (argparse.ArgumentError, pytest.UsageError, ValueError, RecursionError):
        return typed  # pytest says what is wrong with the file.


def _raise_usage_error(message: str) -> None:

    raise pytest.UsageError(message)


def parser_of(config: pytest.Config) -> pytest.Parser:
    return config._parser


def config_of(pluginmanager: pytest.PytestPluginManager) -> pytest.Config:
    """Return the config in `pytest_addoption`, which is not given it."""
    config: pytest.Config = _open(pluginmanager.get_plugin("pytestconfig"))
    return config


def ini_text(config: pytest.Config, name: str) -> str:

    try:
        return str(config.getini(name))
    except (TypeError, pytest.UsageError):
        # A native [tool.pytest] table may hold a number, a boolean or a list where the key takes a string.
        value = _open(config)._inicfg[name].value
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def fixture_definitions(metafunc: pytest.Metafunc, name: str) -> Sequence[pytest.FixtureDef[Any]]:
    """Return the definitions of `name` that a test can see; the last one wins."""
    return metafunc._arg2fixturedefs.get(name) or ()


def fixtures_of(item: pytest.Item) -> set[pytest.FixtureDef[Any]]:
    """Return the fixtures that a test is known to need before it runs."""
    info = getattr(item, "_fixtureinfo", None)
    found = (definitions[-1] for definitions in info.name2fixturedefs.values()) if info else ()
    # pytest makes a fixture of each plain parameter.
    return {fixture for fixture in found if getattr(fixture.func, "__name__", "") != "get_direct_param_fixture_func"}


def is_parametrized(metafunc: pytest.Metafunc, name: str) -> bool:
    return any(name in call.params for call in metafunc._calls[:1])


def yield_to_other_fixtures(session: pytest.Session, name: str, module: str) -> None:
    """Let every other fixture of this name override the one that `module` defines."""
    manager = vars(session._fixturemanager)
    # Before pytest 9.2 the last definition wins, and from then on the first.
    manager.get("_arg2fixturedefs", {}).get(name, []).sort(key=lambda fixture: fixture.func.__module__ != module)
    of_plugins = manager.get("_arg2node2fixturedefs", {}).get(name, {}).get(session, [])
    of_plugins.sort(key=lambda fixture: fixture.func.__module__ == module)


def raised_by_scoped_fixture(error: BaseException) -> bool:
    """Return whether a teardown error comes only from fixtures whose scope is wider than one test."""
    if parts := getattr(error, "exceptions", None):
        return _in_scoped_fixture(error) or all(map(raised_by_scoped_fixture, parts))
    return _in_scoped_fixture(error)


def _in_scoped_fixture(error: BaseException) -> bool:
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "finish" and hasattr(owner := frame.f_locals.get("self"), "argname"):
            return bool(_open(owner).scope != "function")
    return False


def has_mark_in_effect(item: pytest.Item, name: Literal["skip", "xfail"]) -> bool:
    """Return whether the test has such a mark, and its condition holds."""
    from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

    try:
        return (evaluate_skip_marks(item) if name == "skip" else evaluate_xfail_marks(item)) is not None
    except (pytest.fail.Exception, TypeError):  # The test's own report has this error.
        return False


def is_in_effect(item: pytest.Item, mark: pytest.Mark) -> bool:
    """Return whether the condition of one skip, skipif or xfail mark holds."""
    from _pytest.skipping import evaluate_condition

    conditions = () if mark.name == "skip" else (mark.kwargs["condition"],) if "condition" in mark.kwargs else mark.args
    return not conditions or any(evaluate_condition(item, mark, condition)[0] for condition in conditions)


def hide_marks(item: pytest.Item, is_hidden: Callable[[pytest.Mark], bool]) -> None:
    """Keep some of an item's marks from all who ask for them, whether it inherits them or gets them later."""
    real = item.iter_markers_with_node

    def iter_markers_with_node(name: str | None = None) -> Iterator[tuple[Any, pytest.Mark]]:
        return ((node, mark) for node, mark in real(name) if not is_hidden(mark))

    vars(item)["iter_markers_with_node"] = iter_markers_with_node


def collection_error(report: pytest.CollectReport) -> BaseException | None:
    """Return what a file raised as it was collected. pytest wraps some errors in one of its own."""

    raised = getattr(getattr(getattr(report, "call", None), "excinfo", None), "value", None)
    return raised.__cause__ if isinstance(raised, pytest.Collector.CollectError) else raised


def tear_down_for(session: pytest.Session, item: pytest.Item | None) -> None:
    """Tear down every fixture that `item` does not share."""
    session._setupstate.teardown_exact(item)


def capture_into(config: pytest.Config, stdout: int, stderr: int) -> None:
    """Back pytest's output capture with the given files, whose content outlives this process."""
    capturing = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    for capture, file in zip((capturing.out, capturing.err) if capturing else (), (stdout, stderr), strict=False):
        if not hasattr(capture, "targetfd_save"):
            continue
        backing = capture.tmpfile.fileno()
        captured = os.pread(backing, os.fstat(backing).st_size, 0)
        os.lseek(file, 0, os.SEEK_SET)
        os.write(file, captured)
        if os.path.sameopenfile(backing, capture.targetfd):
            os.dup2(file, capture.targetfd)
        os.dup2(file, backing, inheritable=False)


@contextlib.contextmanager
def output_dropped(config: pytest.Config) -> Iterator[None]:
    """Capture as during a test, for work that no report will show."""
    manager = _open(config.pluginmanager.get_plugin("capturemanager"))
    if manager is None:
        yield
        return
    manager.resume_global_capture()
    try:
        yield
    finally:
        manager.suspend_global_capture()
        manager.read_global_capture()


def stop_capturing(config: pytest.Config) -> None:
    """Give the standard descriptors back, and drop what was captured."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    if getattr(manager, "_global_capturing", None):
        _open(manager).read_global_capture()
        _open(manager).stop_global_capturing()


def on_captured_log(config: pytest.Config, listener: Callable[[str], None]) -> None:
    """Tell `listener` of each text that pytest adds to a test's captured log."""
    handler = getattr(config.pluginmanager.get_plugin("logging-plugin"), "report_handler", None)
    if handler is None:
        return
    emit = handler.emit

    def emit_and_tell(record: object) -> None:
        __tracebackhide__ = True
        start = handler.stream.tell()
        emit(record)
        handler.stream.seek(start)
        listener(handler.stream.read())

    handler.emit = emit_and_tell


def append_log_to(config: pytest.Config, path: str) -> None:
    """Make --log-file append to `path`, which pytest cannot do before 8.1."""
    handler = _open(config.pluginmanager.get_plugin("logging-plugin")).log_file_handler
    handler.setStream(open(path, "a", encoding="utf-8")).close()  # noqa: SIM115


def terminal_writer(config: pytest.Config | None = None) -> Any:
    """Return a writer for standard output as it is now. It follows `--color` if `config` is given."""
    from _pytest._io import TerminalWriter

    writer = TerminalWriter(sys.stdout)
    color = getattr(config.known_args_namespace, "color", "auto") if config else "auto"
    writer.hasmarkup = writer.hasmarkup if color == "auto" else color == "yes"
    return writer


def write_like(config: pytest.Config, writer: Any) -> None:
    """Give pytest's reporter, which was made while the terminal was hidden, the colours and width of `writer`."""
    if reporter := _open(config.pluginmanager.get_plugin("terminalreporter")):
        reporter.hasmarkup = reporter._tw.hasmarkup = writer.hasmarkup
        reporter._screen_width = reporter._tw.fullwidth = writer.fullwidth


def backdate_session(config: pytest.Config, seconds: float) -> None:
    """Add `seconds` to the time that the terminal and JUnit XML give for the whole run."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    for owner, instant, number in (
        (reporter, "_session_start", "_sessionstarttime"),
        (junit_writer(config), "suite_start", "suite_start_time"),
    ):
        if start := getattr(owner, instant, None):
            vars(start).update(time=start.time - seconds, perf_count=start.perf_count - seconds)
        elif hasattr(owner, number):
            setattr(owner, number, getattr(owner, number) - seconds)


def base_temp(config: pytest.Config) -> Path | None:
    factory: pytest.TempPathFactory | None = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory else None


def use_base_temp(config: pytest.Config, folder: Path) -> None:
    """Make `folder` the base of `tmp_path`. Unlike --basetemp, this does not empty it."""
    _open(config)._tmp_path_factory._basetemp = folder


def junit_writer(config: pytest.Config) -> Any:
    from _pytest.junitxml import xml_key

    return config.stash.get(xml_key, None)


def summary_counts(config: pytest.Config) -> dict[str, int]:
    """Return the numbers of tests in pytest's last line, under its words for them."""
    stats = getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
    words = ("failed", "passed", "skipped", "xfailed", "xpassed", "error")
    counts = {word: sum(getattr(r, "count_towards_summary", True) for r in stats.get(word, ())) for word in words}
    return {word: number for word, number in counts.items() if number}


def is_subtest(report: pytest.TestReport) -> bool:
    """Return whether a report is a subtest's. Its class is private in pytest 9, and a plugin's in pytest 8."""
    return type(report).__name__.lower() == "subtestreport"


def load_report(config: pytest.Config, data: dict[str, Any]) -> pytest.TestReport:
    context = data.get("_subtest.context")
    # pytest builds the traceback in place.
    data = {**data, "longrepr": copy.deepcopy(data["longrepr"])}
    report: pytest.TestReport = config.hook.pytest_report_from_serializable(config=config, data=data)
    if context:
        # pytest takes the repr of a subtest's parameters again each time it loads them.
        object.__setattr__(_open(report).context, "kwargs", context["kwargs"])
    return report


@contextlib.contextmanager
def item_hooks_through(session: pytest.Session, proxy: Callable[[Any], object]) -> Iterator[None]:
    """Replace `item.ihook`, by which a test's reports are logged, with `proxy(the real one)`."""
    real, is_nested = session.gethookproxy, "gethookproxy" in vars(session)
    vars(session)["gethookproxy"] = lambda path: proxy(real(path))
    try:
        yield
    finally:
        del vars(session)["gethookproxy"]
        vars(session).update({"gethookproxy": real} if is_nested else {})


def run_protocol_after(plugin: object, item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Go on with `pytest_runtest_protocol` from within `plugin`'s implementation, as though that had returned None."""
    __tracebackhide__ = True
    hooks, given = item.config.hook.pytest_runtest_protocol.get_hookimpls(), {"item": item, "nextitem": nextitem}
    own = next(position for position, hook in enumerate(hooks) if hook.plugin is plugin)
    for hook in reversed(hooks[:own]):
        if hook.function(*(given[name] for name in hook.argnames)) is not None:
            return


def state_before_running(item: pytest.Item) -> tuple[list[Any], dict[str, Any]]:
    """Return what `reset_item` needs: the item's properties, and a doctest's names."""
    return list(item.user_properties), dict(getattr(getattr(item, "dtest", None), "globs", {}))


def reset_item(item: pytest.Item, state: tuple[list[Any], dict[str, Any]]) -> None:
    """Make an item forget its runs so far, so that it can run again."""
    item.user_properties[:], item._report_sections[:] = state[0], []
    if doctest := getattr(item, "dtest", None):
        doctest.globs = dict(state[1])
    if vars(item).pop("_instance", None) is not None:
        vars(item)["_obj"] = None


def rewrite_asserts_like(loader: object, tree: ast.Module, source: bytes, path: str, config: pytest.Config) -> None:
    """Rewrite the asserts in `tree` if `loader` is pytest's, and so would have."""
    from _pytest.assertion import rewrite

    if isinstance(loader, rewrite.AssertionRewritingHook):
        rewrite.rewrite_asserts(tree, source, path, config)


def worker_input(config: pytest.Config) -> dict[str, Any] | None:
    return getattr(config, "workerinput", None)


def behind_doctest(error: BaseException) -> BaseException:
    """Return the exception that an example raised, which doctest wraps in its own, and pytest may put in a list."""
    doctest = sys.modules.get("doctest")
    if doctest is None:
        return error
    failures = vars(error).get("failures", ()) if type(error).__name__ == "MultipleDoctestFailures" else [error]
    first = next(iter(failures), None)
    return first.exc_info[1] if isinstance(first, doctest.UnexpectedException) else error


def fixture_value(definition: pytest.FixtureDef[Any]) -> object:
    """Return the value that pytest has cached for a fixture, or None."""
    return definition.cached_result[0] if definition.cached_result else None


def replace_fixture_value(definition: pytest.FixtureDef[Any], value: object) -> None:
    """Replace a fixture's cached value. Tests get that, not what `pytest_fixture_setup` returns."""
    _open(definition).cached_result = (value, *_open(definition).cached_result[1:])
