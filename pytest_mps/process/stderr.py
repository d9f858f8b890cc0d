"""Passing on the native standard error of a run without descriptor capture, which goes to a file first."""

import contextlib

from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.protocol.status import Status
from pytest_mps.system import posix


def pass_on_stderr(run_dir: RunDir, status: Status, target: int, wait: bool = True) -> None:
    """Copy new native output to `target`.

    Both sides call this: the writer to keep the order of its output, and the guard so that none is late or lost.
    """
    fcntl, source = posix.fcntl, run_dir.open("console.err")
    if run_dir.size("console.err") <= status.shared.stderr_shown:
        return
    # The lock is taken, or nobody reads the target any more.
    with contextlib.suppress(OSError):
        fcntl.lockf(source, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            while chunk := posix.real_os.pread(source, 2**16, status.shared.stderr_shown):
                status.shared.stderr_shown += posix.real_os.write(target, chunk)
        finally:
            fcntl.lockf(source, fcntl.LOCK_UN)
