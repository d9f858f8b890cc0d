"""Running a candidate reproducer in a process of its own."""

import os
import sys
from pathlib import Path

from pytest_mps.diagnosis.trail import Failure
from pytest_mps.emulation import loader
from pytest_mps.process.children import Process, python_command
from pytest_mps.process.crash_reporter import crash_reporter_avoided
from pytest_mps.protocol.run_dir import RunDir

_REACHED = "pytest-mps: reached the last line"
_RAISED = "pytest-mps: raised "
_SECONDS = 60


def failure_of(script: Path, emulated: bool, fork: bool = False) -> Failure | None:
    """Return how the script's last line fails. None if it does not, or if the script never gets there."""

    def forked(process: Process) -> None:
        os.dup2(process.run_dir.open("console.out"), 1)
        os.dup2(process.run_dir.open("console.err"), 2)
        main(str(script), str(process.run_dir.folder))

    def spawned(run_dir: RunDir) -> Process:
        command = python_command(__name__, "main", str(script), str(run_dir.folder), "emulated" if emulated else "")
        return Process.spawn(command, os.environ, run_dir)

    process = Process.fork(forked) if fork else spawned(RunDir.create())
    try:
        finished = process.wait(_SECONDS)
        crash, said = process.crash(), process.run_dir.tail("console.out")
    finally:
        process.close()
    if not finished or _REACHED not in said:
        return None
    if _RAISED in said:
        return Failure.of_error(said.partition(_RAISED)[2])
    return Failure.of_crash(crash) if process.status else None


def main(script: str, folder: str, emulated: str = "") -> None:
    if emulated:
        loader.start()
    # Only what the script itself imports may count, not what this process's path happens to offer.
    sys.path[:] = [entry for entry in sys.path if entry and Path(entry).resolve() != Path.cwd()]
    preparation, _, last_line = Path(script).read_text(encoding="utf-8").rstrip().rpartition("\n")
    names = {"__name__": "__main__", "__file__": script}
    exec(compile(preparation, script, "exec"), names)
    os.write(1, f"{_REACHED}\n".encode())
    try:
        with crash_reporter_avoided(RunDir(folder)):
            exec(last_line, names)
    except Exception as error:
        os.write(1, f"{_RAISED}{type(error).__name__}: {error}".encode(errors="replace"))
    os._exit(0)  # Unloading torch is slow.
