"""Running a script as if from the shell, while keeping what a crash would lose."""

import contextlib
import os
import select
import signal
import sys
from dataclasses import dataclass, field

from pytest_mps.diagnosis import inside_script
from pytest_mps.diagnosis.diagnosis import Diagnosis, diagnose_divergence
from pytest_mps.diagnosis.fallbacks import FallbackListener
from pytest_mps.diagnosis.inside_script import Script
from pytest_mps.diagnosis.reproducers import Reproducers
from pytest_mps.model.crash import Crash
from pytest_mps.model.finding import Finding
from pytest_mps.process.children import Process, python_command
from pytest_mps.process.signals import Signals
from pytest_mps.process.supervisor import Supervisor
from pytest_mps.protocol.events import SavedDivergence
from pytest_mps.protocol.journal import Journal
from pytest_mps.protocol.run_dir import RunDir
from pytest_mps.protocol.status import Stage
from pytest_mps.system.posix import disable_core_dumps

_CHUNK_BYTES = 64 * 1024
_ASKED_TO_STOP = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE)


@dataclass
class ScriptResult:
    """How a script ended, and what it journalled as it ran."""

    # As a shell gives it: 128 and the number for a signal.
    exit_code: int
    # A crash by a signal, or an uncaught error as "TypeError: message".
    fault: Crash | str | None = None
    # The uncaught error came from a backward pass, so its traceback does not name the line that is to blame.
    in_backward: bool = False
    uses_torch: bool = False
    fallbacks: list[str] = field(default_factory=list)
    # What an audit found, and whether anything was computed on the device.
    sites: list[Finding] = field(default_factory=list)
    on_device: bool = False
    # What comparing found: the operators that it passed over, and the first that diverged.
    uncompared: list[str] = field(default_factory=list)
    divergence: SavedDivergence | None = None
    diagnosis: Diagnosis | None = None


def run_script(script: Script, reproducers: Reproducers) -> ScriptResult:
    """Run a script with our standard input and output. Standard error passes through us, for a crash's last words."""
    disable_core_dumps()
    signals, run_dir, printed = Signals(for_pytest=False), RunDir.create(), list[str]()
    supervisor, stderr = Supervisor(run_dir, signals), _StderrRelay(FallbackListener(printed.append))
    supervisor.status.enter(Stage.CALL, 0)
    with contextlib.closing(_spawn(script, run_dir, {0: 0, 1: 1, 2: stderr.write_end})) as process:
        stderr.listen_to(process)
        with signals.handled(), signals.deferred():
            supervisor.watch(process, [process.group], lambda: stderr.pass_on(process))
            signals.take_terminal_back()
        process.group.close()  # Ends its workers, which could write for ever.
        os.write(run_dir.open("console.err"), stderr.finish(process))
        result = _result_of(process)
        result.fallbacks = list(dict.fromkeys([*result.fallbacks, *printed]))
        if found := result.divergence:
            result.diagnosis = diagnose_divergence(found, reproducers)
        return result


def rerun_traced(script: Script, folder: str, save_inputs_of: str) -> Crash | str | None:
    """Run a script under the tracer with its output hidden, and return its crash or error."""
    with contextlib.closing(_spawn(script._replace(trace=(folder, save_inputs_of)), RunDir.create(), {})) as process:
        process.wait(float("inf"))
        return _result_of(process).fault


def _spawn(script: Script, run_dir: RunDir, descriptors: dict[int, int]) -> Process:
    run_dir.save(inside_script.SCRIPT, script)
    return Process.spawn(
        python_command(inside_script.__name__, "main", str(run_dir.folder)), os.environ, run_dir, descriptors
    )


def _result_of(process: Process) -> ScriptResult:
    code = os.waitstatus_to_exitcode(process.kill())
    result = ScriptResult(128 - code if code < 0 else code)
    for noted in Journal(process.run_dir).read():
        for name, value in noted.items():
            setattr(result, name, getattr(result, name) + value if isinstance(value, list) else value)
    if code < 0 and -code not in _ASKED_TO_STOP:
        result.fault = process.crash()
    return result


class _StderrRelay:
    """Copies a script's standard error to ours, and keeps its end. It is a terminal if ours is one."""

    def __init__(self, listener: FallbackListener) -> None:
        self._listener = listener
        self._kept = b""
        self._source, self.write_end = _open_terminal_like_stderr() if os.isatty(2) else os.pipe()

    def listen_to(self, process: Process) -> None:
        os.close(self.write_end)
        process.news = self._source

    def pass_on(self, process: Process) -> None:
        chunk = b""
        if process.news is None or not select.select([self._source], [], [], 0)[0]:
            return
        with contextlib.suppress(OSError):  # How a pseudo-terminal says that it has ended.
            chunk = os.read(self._source, _CHUNK_BYTES)
        process.news = self._source if chunk else None
        sys.stderr.buffer.write(self._listener.read_stderr(chunk.decode("latin-1")).encode("latin-1"))
        sys.stderr.flush()
        self._kept = (self._kept + chunk)[-_CHUNK_BYTES:]

    def finish(self, process: Process) -> bytes:
        """Pass the rest on, and return the last of the output."""
        while process.news is not None and select.select([self._source], [], [], 0)[0]:
            self.pass_on(process)
        os.close(self._source)
        return self._kept


def _open_terminal_like_stderr() -> tuple[int, int]:
    """Open a pseudo-terminal of our width, which progress bars ask for. Our own already translates line ends."""
    import fcntl
    import termios
    import tty

    ours, theirs = os.openpty()
    tty.setraw(theirs)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))
    return ours, theirs
