"""Passing on the native standard error of a run without descriptor capture, which goes to a file first."""

import contextlib

from pytest_mps.process import system
from pytest_mps.process.blackbox import Blackbox
from pytest_mps.process.status import Counter, Status


def pass_on_stderr(box: Blackbox, status: Status, target: int, wait: bool = True) -> None:
    """Both sides call this: the writer to keep the order of its output, and the guard so that none is late or lost."""
    fcntl, source = system.fcntl, box.open("console.err")
    if box.size("console.err") <= status[Counter.STDERR_SHOWN]:
        return
    # The lock is taken, or nobody reads the target any more.
    with contextlib.suppress(OSError):
        fcntl.lockf(source, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            while chunk := system.real_os.pread(source, 2**16, status[Counter.STDERR_SHOWN]):
                status[Counter.STDERR_SHOWN] += system.real_os.write(target, chunk)
        finally:
            fcntl.lockf(source, fcntl.LOCK_UN)
