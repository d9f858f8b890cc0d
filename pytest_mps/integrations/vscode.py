"""VS Code's pytest plugin, which streams results to a pipe: it gets each one once, and the pipe stays open."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_mps.session.context import Context


def pytest_mps_mute_streams(patch: pytest.MonkeyPatch) -> None:
    if hasattr(vscode := sys.modules.get("vscode_pytest"), "send_execution_message"):
        patch.setattr(vscode, "send_execution_message", lambda *args: None)


def pytest_mps_before_loop(context: "Context") -> None:
    # A successor's plugin would start the stream anew, which empties it if it is a plain file.
    names = vars(sys.modules["vscode_pytest"]) if "vscode_pytest" in sys.modules else {}
    if context.link.launch.number and names.get("__writer", True) is None and names.get("TEST_RUN_PIPE"):
        with contextlib.suppress(OSError):
            names["__writer"] = open(names["TEST_RUN_PIPE"], "ab")  # noqa: SIM115


@contextlib.contextmanager
def pipe_held_open() -> Iterator[None]:
    """Hold the pipe open in the guard. VS Code stops reading once it has no writer, as it would after a crash."""
    with contextlib.ExitStack() as cleanup:
        if "vscode_pytest" in sys.modules:
            with contextlib.suppress(OSError):
                pipe = os.open(os.environ.get("TEST_RUN_PIPE", ""), os.O_WRONLY | os.O_NONBLOCK)
                cleanup.callback(os.close, pipe)
        yield
