"""Reading text as people save it, and writing it without ever leaving half a file."""

import contextlib
import json
import os
import re
import stat
import tempfile
from pathlib import Path
from typing import BinaryIO

from pytest_mps.model.errors import InputError

MAX_FILE_BYTES = 128 * 2**20

_LINE_END = re.compile(r"\r\n?")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise _too_large(str(path))
            return read_stream(file, str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None


def read_stream(stream: BinaryIO, source: str) -> bytes:
    chunks: list[bytes] = []
    size = 0
    while chunk := stream.read(2**20):
        size += len(chunk)
        if size > MAX_FILE_BYTES:
            raise _too_large(source)
        chunks.append(chunk)
    return b"".join(chunks)


def _too_large(source: str) -> InputError:
    return InputError(
        f"{source}: larger than the limit of {MAX_FILE_BYTES // 2**20} MiB. Check the path, or split the file."
    )


def decode(data: bytes, source: str, errors: str = "strict") -> str:
    """Give the text of `data` with plain line ends and no byte order mark."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{source}:{line}: not valid {encoding.upper()} text. Save it as UTF-8.") from None
    return _LINE_END.sub("\n", text.lstrip("\ufeff"))


def require_writable(path: Path, purpose: str) -> None:
    """Make `path`'s folder, and fail now if writing `path` would fail later."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
        if path.exists():
            os.close(os.open(path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0)))
    except OSError as error:
        raise unwritable(path, purpose, error) from None


def unwritable(path: Path, purpose: str, error: OSError) -> InputError:
    cause = "a file is in the way of its folder" if isinstance(error, FileExistsError) else error.strerror
    return InputError(f"{path}: cannot write {purpose}: {cause}. Fix that, or choose another path.")


def replace_text(path: Path, text: str) -> None:
    replace_bytes(path, text.encode(errors="backslashreplace"))


def replace_bytes(path: Path, data: bytes) -> None:
    """Replace `path` atomically. The draft has a fixed name, so writers need a lock and a kill leaves no pile."""
    draft = path.with_name(f".{path.name}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
