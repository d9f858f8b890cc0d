"""What several commands share."""

import sys
from collections.abc import Iterable
from pathlib import Path

from pytest_mps.model.plaintext import inert
from pytest_mps.system import files


def read_input(name: str) -> str:
    """Read a file, or standard input for "-". Logs hold stray bytes, which are no reason to refuse them."""
    data = files.read_stream(sys.stdin.buffer, "standard input") if name == "-" else files.read_bytes(Path(name))
    return files.decode(data, name, errors="replace")


def say(lines: Iterable[str]) -> None:
    for line in lines:
        print(inert(line))
