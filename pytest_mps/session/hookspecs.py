"""The hooks by which features and integrations attach to an active run. They are not a public interface."""

# mypy: disable-error-code="empty-body"

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pytest

from pytest_mps.model.review import Review
from pytest_mps.model.run_info import RunInfo
from pytest_mps.protocol.events import Result
from pytest_mps.session.context import Context
from pytest_mps.session.resume.state import RunState
from pytest_mps.session.runtest.time_limits import Limits


def pytest_mps_option_overrides(is_rerun: bool) -> Mapping[str, object]:
    """Return values for `config.option` in a process after the first, so that it spoils no earlier output.

    The keys are argparse's `dest` names, and those that no plugin has defined are passed over. A rerun comes after
    pytest's reports are written, and must write none.
    """


def pytest_mps_random_options() -> Sequence[str]:
    """Return the names of options that are drawn at random. Later processes get the first one's values."""


@pytest.hookspec(firstresult=True)
def pytest_mps_make_loop(context: Context, state: RunState) -> object:
    """Return a plugin to register in place of our test loop, if the tests are to run in other processes."""


@pytest.hookspec(firstresult=True)
def pytest_mps_import_skip_reason(error: BaseException) -> str | None:
    """Return what this machine lacks, if that is why a file's import raised `error`. The file then skips."""


def pytest_mps_before_loop(session: pytest.Session, context: Context, state: RunState) -> None:
    """Prepare a process that has collected, and is about to run tests. Plugins registered now come before conftests."""


@pytest.hookspec(firstresult=True)
def pytest_mps_share_ahead(items: Mapping[int, pytest.Item]) -> list[int] | None:
    """Return the numbers of the known crashes and isolated tests that this guard runs first. By default, all."""


def pytest_mps_planned() -> None:
    """Act once the devices have been tried, before the run's first test."""


def pytest_mps_ran_ahead() -> None:
    """Act once those tests have run, before the others do."""


@pytest.hookspec(firstresult=True)
def pytest_mps_isolates(item: pytest.Item) -> bool | None:
    """Return True if the test needs a process of its own."""


@pytest.hookspec(firstresult=True)
def pytest_mps_time_limits(item: pytest.Item, context: Context) -> Limits | None:
    """Return the test's time limits, in place of `--mps-timeout`."""


def pytest_mps_test_is_next() -> None:
    """Act as a test's turn comes, before it is decided whether it still has to run."""


def pytest_mps_test_will_run() -> None:
    """Act before a test runs in its place."""


def pytest_mps_phase_stderr(text: str) -> None:
    """Hear what a phase of a test has written to standard error, captured or not, as its report is made."""


def pytest_mps_checkpoint(config: pytest.Config) -> None:
    """Save what is held in memory, since the process may crash or be replaced. Called after each test."""


def pytest_mps_test_finished(result: Result) -> None:
    """Hear a test's final outcome, whichever process ran it."""


def pytest_mps_mute_streams(config: pytest.Config, patch: pytest.MonkeyPatch, files_are_open: bool) -> None:
    """Patch a plugin that streams results, so that it does not send again those that are about to be replayed.

    `files_are_open` says that this process is a fork of the first, and still has the files that it opened.
    """


@pytest.hookspec(firstresult=True)
def pytest_mps_run_info() -> RunInfo:
    """Return what the test loop has learned besides the outcomes of tests."""


@pytest.hookspec(firstresult=True)
def pytest_mps_review(whole: bool, update: bool) -> Review | None:
    """Return the conclusions of an audit, once its tests have run. `whole` says that they were all of the suite's."""


@pytest.hookspec(firstresult=True)
def pytest_mps_advice_for_tests_without_device(files: Iterable[Path]) -> str | None:
    """Return what to do, if none of the tests in these files takes the run's device and there is better advice."""
