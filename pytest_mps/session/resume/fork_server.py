"""A copy of the process that has collected, which sleeps until the guard needs a successor and then forks one."""

import atexit
import os
import signal
import socket
import traceback
from collections.abc import Callable

import pytest

from pytest_mps.compat.cpython import run_exit_handlers
from pytest_mps.compat.pytest import capture_into
from pytest_mps.process.children import fork
from pytest_mps.protocol.control import ENDED, FORKED, READY, send_note
from pytest_mps.protocol.status import Stage
from pytest_mps.session.context import Context
from pytest_mps.session.health.clean_up import undo_start_up
from pytest_mps.session.health.recycle import exit_if_recycling
from pytest_mps.system.posix import move_high


def leave_fork_server(session: pytest.Session, context: Context, catch_up: Callable[[], None]) -> None:
    """Fork a server. Return here at once, and later in each successor, for which `catch_up` has been called.

    The tests stay in this process, so that it is still the parent of what its conftests have started. Those processes
    keep the server's group, and outlive a crash.
    """
    link = context.link
    assert link.control is not None
    link.shares_start_up = True
    atexit.register(exit_if_recycling, context)
    # Twice, so that no test finds a child that it did not start.
    if go_between := fork():
        os.waitpid(go_between, 0)
    elif server := fork():
        send_note(link.control, READY, server)
        os._exit(0)
    else:
        _serve(session, context, link.control, catch_up)
    os.setpgid(0, link.launch.group)


def _serve(session: pytest.Session, context: Context, control: socket.socket, catch_up: Callable[[], None]) -> None:
    """Fork a successor whenever the guard asks. Return only in a successor."""
    link = context.link
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        while True:
            word, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if not word:
                break
            link.read_launch()
            link.status.enter(Stage.STARTUP, context.settings.finish_timeout)
            context.console.mute()
            catch_up()
            if (successor := fork()) == 0:
                link.pid = os.getpid()
                signal.signal(signal.SIGINT, on_interrupt)
                capture_into(context.config, link.run_dir.open("capture.out"), link.run_dir.open("capture.err"))
                if link.channel:
                    link.channel.connect(move_high(descriptors[0]))
                return
            for descriptor in descriptors:
                os.close(descriptor)
            send_note(control, FORKED, successor)
            send_note(control, ENDED, os.waitpid(successor, 0)[1])
        # In a run, the last successor has done this. No rerun does.
        if link.launch.rerun:
            undo_start_up(session)
            run_exit_handlers()
    except BaseException:
        link.give_up(traceback.format_exc())
    os._exit(0)
