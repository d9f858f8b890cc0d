"""The result file: JSON Lines, whole up to wherever the run got."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_mps import __version__
from pytest_mps.manifest.environment import Environment
from pytest_mps.records import Record

FORMAT = 1


def current_commit(folder: Path) -> str | None:
    try:
        git = subprocess.run(
            ["git", "-C", str(folder), "rev-parse", "HEAD"], capture_output=True, text=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return os.environ.get("GITHUB_SHA")
    return git.stdout.strip()


class ResultWriter:
    def __init__(self, path: Path, environments: Sequence[Environment], **about: Any) -> None:
        """The first of `environments` is the run's; a test record names its own only if it is another."""
        self._environment = environments[0]
        self._file = path.open("wb", buffering=0)
        self._whole_bytes = 0
        devices = [environment.device for environment in environments]
        run = {"format": FORMAT, "environment": self._environment.as_dict(), "devices": devices, **about}
        self._write("run", {**run, "pytest_mps": __version__})

    def test(self, record: Record) -> None:
        data = record.to_json()
        if record.environment == self._environment:
            del data["environment"]
        self._write("test", data)

    def fault(self, nodeid: str, outcome: str, message: str) -> None:
        self._write("fault", {"nodeid": nodeid, "outcome": outcome, "message": message})

    def end(self, **about: Any) -> None:
        self._write("end", about)
        self.close()

    def close(self) -> None:
        self._file.close()

    def _write(self, kind: str, data: dict[str, Any]) -> None:
        line = (json.dumps({"type": kind, **data}) + "\n").encode()
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            # A full disk must not leave half a line.
            if Path(self._file.name).is_file():
                self._file.truncate(self._whole_bytes)
            raise
        self._whole_bytes += len(line)
