"""Two threads in device operators at once, which MPS's one command queue does not survive."""

import threading
import time
import weakref

from pytest_mps.audit.collector import Collector, Refusal
from pytest_mps.audit.stack import Place, Stack
from pytest_mps.compat.torch import in_backward_pass
from pytest_mps.findings.project import Project
from pytest_mps.model.finding import TEST

NOTE = (
    "Two threads are in device operators at once. Hold one lock around their work on the device. "
    "See https://github.com/pytorch/pytorch/issues/197805"
)
_PAUSE_SECONDS, _MOST_PAUSES = 0.05, 10


class Threads:
    """Detects threads that overlap on the device. Ignores those that test code has started."""

    def __init__(self, project: Project, collector: Collector) -> None:
        self._project = project
        self._collector = collector
        self._of_the_library: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._on_device: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self.start_test()

    def start_test(self) -> None:
        self._pauses, self._found, self._last_place = 0, False, Place()

    def starting(self, thread: threading.Thread, role: str) -> None:
        if role != TEST:
            self._of_the_library.add(thread)

    def entering(self, op: str, crowded: bool) -> None:
        """Note that an operator starts in another thread than the last. It is `crowded` if one is still running."""
        # Autograd's own thread works while the caller of backward() waits.
        if self._found or not self._of_the_library or in_backward_pass():
            return
        self._on_device.add(threading.current_thread())
        stack = Stack.now(self._project)
        if stack.role not in ("", TEST):
            self._last_place = stack.place
        alive = [thread for thread in list(self._of_the_library) if thread.is_alive()]
        if crowded and any(thread in self._on_device for thread in alive):
            self._found = True
            self._collector.add(Refusal(self._last_place, "wrong-result", op, NOTE))
        elif alive and self._pauses < _MOST_PAUSES:
            # A test's operators are too short to overlap by luck. Where a lock is held, no pause lets another in.
            self._pauses += 1
            time.sleep(_PAUSE_SECONDS)
