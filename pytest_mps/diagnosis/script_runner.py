"""Running a script as if from the shell, while keeping what a crash would lose."""

import contextlib
import json
import os
import select
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_mps.diagnosis import inside_script
from pytest_mps.diagnosis.calls import Call
from pytest_mps.diagnosis.diagnosis import Diagnosis, diagnose_divergence
from pytest_mps.diagnosis.fallbacks import FallbackListener
from pytest_mps.diagnosis.reproducers import Reproducers
from pytest_mps.model.death import Death
from pytest_mps.model.sites import Site
from pytest_mps.process.blackbox import Blackbox
from pytest_mps.process.children import Process, python_command
from pytest_mps.process.system import disable_core_dumps

_KEPT_BYTES = 64 * 1024
_PASSED_ON = (signal.SIGINT, signal.SIGTERM)


class Ending(NamedTuple):
    """How a script ended, and what was noted as it ran."""

    # As a shell gives it: 128 and the number for a signal.
    exit_code: int
    # A death by signal, or an uncaught error as "TypeError: message".
    fault: Death | str | None
    uses_torch: bool
    fallbacks: list[str]
    # What an audit found, and whether anything was computed on the device.
    sites: list[Site]
    on_device: bool
    # The uncaught error came from a backward pass, so its traceback does not name the line that is to blame.
    in_backward: bool
    # What comparing found: the operators that it passed over, and the first that diverged.
    uncompared: list[str]
    divergence: Diagnosis | None = None


class Script:
    """A script or module, and how to run it."""

    def __init__(self, argv: Sequence[str], is_module: bool, emulated: bool, audited: bool, compared: bool) -> None:
        self._compared = compared
        self._audited = audited
        self._argv = argv
        self._is_module = is_module
        self._emulated = emulated

    def _command(self, box: Blackbox, trace: Sequence[str] = ()) -> list[str]:
        orders = json.dumps([str(box.folder), self._is_module, self._emulated, self._audited, self._compared, trace])
        return python_command(inside_script.__name__, "main", orders, *self._argv)

    def run(self, reproducers: Reproducers) -> Ending:
        """With our standard input and output. Standard error passes through us, for a crash's last words."""
        disable_core_dumps()
        ours, theirs = os.openpty() if os.isatty(2) else os.pipe()
        if os.isatty(2):
            _match_terminal(theirs)
        box, printed = Blackbox.create(), list[str]()
        process = Process.spawn(self._command(box), os.environ, box, {0: 0, 1: 1, 2: theirs})
        os.close(theirs)
        try:
            with _in_the_foreground(process):
                os.write(box.open("console.err"), _relay_until_exit(process, ours, FallbackListener(printed.append)))
            ending = _ending(box, process.status or 0)
            fallbacks = list(dict.fromkeys([*ending.fallbacks, *printed]))
            return ending._replace(fallbacks=fallbacks, divergence=_divergence(box, reproducers))
        finally:
            os.close(ours)
            process.close()

    def rerun_traced(self, folder: str, save_inputs_of: str) -> Death | str | None:
        box = Blackbox.create()
        process = Process.spawn(self._command(box, (folder, save_inputs_of)), os.environ, box)
        try:
            process.wait(float("inf"))
            return _ending(box, process.status or 0).fault
        finally:
            process.close()


def _match_terminal(descriptor: int) -> None:
    """Progress bars ask for the width, and our own terminal already translates line ends."""
    import fcntl
    import termios
    import tty

    tty.setraw(descriptor)
    fcntl.ioctl(descriptor, termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))


@contextlib.contextmanager
def _in_the_foreground(process: Process) -> Iterator[None]:
    """The script has a process group of its own, so that no worker outlives it. Give it our terminal and signals."""
    group = os.getpgid(process.pid)
    handlers = {number: signal.signal(number, lambda n, _: os.killpg(group, n)) for number in _PASSED_ON}
    handlers[signal.SIGTTOU] = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    owns_terminal = False
    with contextlib.suppress(OSError):  # There is no terminal.
        if owns_terminal := os.tcgetpgrp(0) == os.getpgrp():
            os.tcsetpgrp(0, group)
            os.killpg(group, signal.SIGCONT)  # It may have tried to read already.
    try:
        yield
    finally:
        if owns_terminal:
            os.tcsetpgrp(0, os.getpgrp())
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _relay_until_exit(process: Process, source: int, listener: FallbackListener) -> bytes:
    """Workers may hold the pipe open after the script has died, so its end is not waited for."""
    kept = b""
    while True:
        ended, chunk = process.has_ended(), b""
        if select.select([source], [], [], 0 if ended else 0.05)[0]:
            with contextlib.suppress(OSError):  # How a pseudo-terminal says that it has ended.
                chunk = os.read(source, _KEPT_BYTES)
            if not chunk:
                process.wait(float("inf"))
                return kept
            sys.stderr.buffer.write(listener.read_stderr(chunk.decode("latin-1")).encode("latin-1"))
            sys.stderr.flush()
            kept = (kept + chunk)[-_KEPT_BYTES:]
        elif ended:
            return kept
        if ended:
            process.death()  # Ends the workers, which could write for ever.


def _ending(box: Blackbox, status: int) -> Ending:
    def written(name: str) -> str:
        return (box.folder / name).read_text(encoding="utf-8") if (box.folder / name).exists() else ""

    code = os.waitstatus_to_exitcode(status)
    asked_to_stop = -code in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE)
    fault = box.death(status) if code < 0 and not asked_to_stop else written(inside_script.ERROR) or None
    uses_torch = (box.folder / inside_script.USES_TORCH).exists()
    fallbacks = written(inside_script.FALLBACKS).splitlines()
    sites = [Site.from_json(json.loads(line)) for line in written(inside_script.SITES).splitlines()]
    on_device = (box.folder / inside_script.ON_DEVICE).exists()
    in_backward = (box.folder / inside_script.IN_BACKWARD).exists()
    uncompared = written(inside_script.UNCOMPARED).splitlines()
    exit_code = 128 - code if code < 0 else code
    return Ending(exit_code, fault, uses_torch, fallbacks, sites, on_device, in_backward, uncompared)


def _divergence(box: Blackbox, reproducers: Reproducers) -> Diagnosis | None:
    if not (path := box.folder / inside_script.DIVERGENCE).exists():
        return None
    call, message, output, allowed = json.loads(path.read_text(encoding="utf-8"))
    values = box.folder / inside_script.VALUES
    return diagnose_divergence(Call.from_json(call), message, values, (output, allowed), reproducers)
