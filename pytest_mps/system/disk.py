"""A full disk or a file size limit, which makes any test fail and leaves a crash no room for its last words."""

import contextlib
import errno
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_mps.model.errors import InputError
from pytest_mps.system.posix import real_os

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TRIAL_BYTES = 2**16


def no_room(folder: str | Path, error: OSError) -> InputError:
    """Explain an error whose number is in NO_ROOM."""
    if error.errno == errno.EFBIG:
        return InputError(f"A file in {folder} has reached the file size limit. Raise that limit with 'ulimit -f'.")
    return InputError(f"The disk that holds {folder} is full. Free some space, or set TMPDIR if that is the folder.")


def require_room(folder: str | Path) -> None:
    """Raise InputError if a trial file cannot be written. Free space as reported ignores quotas."""
    trial = f"{folder}/.pytest-mps-{real_os.urandom(8).hex()}"
    try:
        descriptor = real_os.open(trial, real_os.O_WRONLY | real_os.O_CREAT | real_os.O_EXCL, 0o600)
        try:
            write_all(descriptor, real_os.urandom(_TRIAL_BYTES))
        finally:
            real_os.close(descriptor)
            real_os.unlink(trial)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise no_room(folder, error) from None


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[real_os.write(descriptor, data) :]


@contextlib.contextmanager
def writing_temporary_files() -> Iterator[None]:
    """Turn a full disk, or the lack of a temporary folder, into an InputError."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise no_room(tempfile.gettempdir(), error) from None
        if tempfile.tempdir is None:
            raise InputError(f"{error.strerror}. Free some space, or set TMPDIR.") from None
        raise
