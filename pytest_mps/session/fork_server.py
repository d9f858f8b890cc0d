"""A copy of the process that has collected, which sleeps until the guard needs a successor and then forks one."""

import atexit
import os
import signal
import socket
import traceback
from collections.abc import Callable

import pytest

from pytest_mps import compat
from pytest_mps.model.causes import classify
from pytest_mps.process.children import fork
from pytest_mps.process.status import Stage
from pytest_mps.process.system import move_high
from pytest_mps.session import orders
from pytest_mps.session.clean_up import undo_start_up
from pytest_mps.session.context import Context
from pytest_mps.session.lifetime import end_if_leaving


def leave_fork_server(session: pytest.Session, context: Context, catch_up: Callable[[], None]) -> None:
    """Returns in this process at once, and later in each successor, for which `catch_up` has been called.

    The tests stay in this process, so that it is still the parent of what its conftests have started. Those
    processes keep the server's group, and outlive a crash.
    """
    handoff = context.handoff
    assert handoff.control is not None
    handoff.shares_start_up = True
    atexit.register(end_if_leaving, context)
    # Twice, so that no test finds a child that it did not start.
    if go_between := fork():
        os.waitpid(go_between, 0)
    elif server := fork():
        orders.send_note(handoff.control, orders.READY, server)
        os._exit(0)
    else:
        _serve(session, context, handoff.control, catch_up)
    os.setpgid(0, handoff.order.group)


def _serve(session: pytest.Session, context: Context, control: socket.socket, catch_up: Callable[[], None]) -> None:
    """Returns only in a successor."""
    handoff = context.handoff
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        while True:
            word, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if not word:
                break
            handoff.take_order()
            handoff.status.enter(Stage.STARTUP, context.settings.finish_timeout)
            context.console.mute()
            catch_up()
            classify("")  # Compiles its patterns, once for all successors.
            if (successor := fork()) == 0:
                handoff.pid = os.getpid()
                signal.signal(signal.SIGINT, on_interrupt)
                compat.capture_into(context.config, handoff.box.open("capture.out"), handoff.box.open("capture.err"))
                if handoff.channel:
                    handoff.channel.connect(move_high(descriptors[0]))
                return
            for descriptor in descriptors:
                os.close(descriptor)
            orders.send_note(control, orders.FORKED, successor)
            orders.send_note(control, orders.ENDED, os.waitpid(successor, 0)[1])
        # In a run, the last successor has done this. No rerun does.
        if handoff.order.rerun:
            undo_start_up(session)
            compat.run_exit_handlers()
    except BaseException:
        handoff.give_up(traceback.format_exc())
    os._exit(0)
