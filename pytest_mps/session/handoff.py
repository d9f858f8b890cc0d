"""A process's ties to its guard."""

import contextlib
import os
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from pytest_mps.process.blackbox import Blackbox
from pytest_mps.process.children import BROKEN
from pytest_mps.process.status import Status
from pytest_mps.process.system import real_os
from pytest_mps.session.invocation import Invocation
from pytest_mps.session.orders import Order

if TYPE_CHECKING:
    from pytest_mps.session.worker import Channel

ORDER, INVOCATION, TORCH_IMPORT, WORKER_SETUP = "order", "invocation", "torch-import", "worker-setup"


class Handoff:
    """A process with no guard has one too, without `control`, because it keeps a journal for after the run."""

    def __init__(self, box: Blackbox, invocation: Invocation, control: socket.socket | None = None) -> None:
        self.box = box
        self.invocation = invocation
        self.control = control
        self.guarded = control is not None
        self.status = Status(box if self.guarded else None)
        box.open_outputs()
        self.channel: Channel | None = None
        self.order = Order()
        self.pid = os.getpid()
        # Whether a fork server still needs what the suite's start-up hooks did.
        self.shares_start_up = False
        # With no guard to follow the journal, this is called in its stead.
        self.on_result: Callable[[], None] = lambda: None

    def take_order(self) -> None:
        self.order, self.pid = self.box.load(ORDER), os.getpid()

    def give_up(self, reason: str) -> NoReturn:
        """End this process at once. The guard takes that for a crash, with `reason` as its last words."""
        with contextlib.suppress(OSError), open(self.box.folder / "console.err", "ab") as file:
            file.write(f"{reason}\n".encode(errors="replace"))
        real_os._exit(BROKEN)
