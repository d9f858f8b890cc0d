"""How a process ended, pieced together from what it left behind."""

import os
import re
import signal
from pathlib import Path
from typing import NamedTuple

from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.plaintext import no_commands

_NATIVE_LINES = 12
_LINE_CHARS = 2000
_FRAME = re.compile(r'\s+File "(?P<file>.*)", line (?P<line>\S+) in (?P<function>.*)')
# A line of a native stack, as Objective-C, c10, glibc, gdb and LLVM print them.
_NATIVE_FRAME = re.compile(
    r"\s*(?:(?:frame )?#\d+:? |\d+\s+\S.*\s0x[0-9a-fA-F]{6,}\b|\S*\(\S*\)\s?\[0x[0-9a-f]+\]$|@\s+0x[0-9a-f]+ "
    r"|<omitting python frames>|\*\*\* First throw call stack:$|[()]$)"
)
_MACHINERY = re.compile(
    r"^<(frozen |string>)|/runpy\.py$|/(_pytest|pluggy|pytest_mps|xdist|execnet|importlib)/|/pytest(/__main__\.py)?$"
)
# The first of these, going outwards, is where pytest called the test's own code.
_RUNNER = re.compile(r"/_pytest/(runner|main|config/__init__)\.py$")
_DEBUGGER_WAITS = (
    ("pydevd.py", "do_wait_suspend"),
    ("pydevd.py", "_wait_for_attach"),
    ("pydevd.py", "wait_for_ready_to_run"),
)


class Death(NamedTuple):
    """A crash or a timeout."""

    outcome: Outcome
    # In words: "SIGABRT", "exit status 0" or "no result after 600 s".
    ending: str
    signal: str = ""
    stdout: str = ""
    stderr: str = ""
    # The Python thread that died, if one did.
    thread: int = 0
    # The suite's own Python frames, innermost first.
    frames: tuple[str, ...] = ()
    # What pytest had captured of the log in the last phase.
    log: str = ""

    @classmethod
    def of(cls, status: int, limit: float | None, dump: str, stdout: str, stderr: str) -> "Death":
        """`status` is from `waitpid`; `limit` is given if the process was ended for passing it."""
        frames = own_frames(dump)
        if limit is not None:
            return cls(Outcome.TIMEOUT, f"no result after {limit:g} s", "", stdout, stderr, 0, frames)
        current = re.search(r"^Current thread (0x\w+)", dump, re.MULTILINE)
        thread = int(current[1], 16) if current else 0
        name = signal_name(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else ""
        return cls(Outcome.CRASH, name or f"exit status {os.WEXITSTATUS(status)}", name, stdout, stderr, thread, frames)

    @property
    def native(self) -> list[str]:
        """The last words, which is where Metal says why it aborts. An exception's reason precedes a long stack."""
        lines = [line.rstrip()[:_LINE_CHARS] for line in self.stderr.splitlines() if line.strip()]
        return [line for line in lines if not _NATIVE_FRAME.match(line)][-_NATIVE_LINES:]

    def describe(self, where: str) -> str:
        lines = [f"{self.outcome} {where}: {self.ending}"]
        if self.native:
            lines += ["", "Last native output:", *(f"  {line}" for line in self.native)]
        if self.frames:
            lines += ["", "Python stack, innermost first:", *(f"  {frame}" for frame in self.frames)]
        return no_commands("\n".join(lines))


def waits_in_debugger(dump: str) -> bool:
    """Return whether faulthandler's text shows a thread that has stopped in pdb, or in a debugger built on pydevd."""
    for match in filter(None, map(_FRAME.fullmatch, dump.splitlines())):
        path, function = Path(_unescaped(match["file"])), match["function"]
        in_stdlib = path.parent == Path(os.__file__).parent
        if in_stdlib and path.name in ("bdb.py", "pdb.py") and function.startswith(("dispatch_", "interaction")):
            return True
        if (path.name, function) in _DEBUGGER_WAITS:
            return True
    return False


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def own_frames(dump: str) -> tuple[str, ...]:
    """From faulthandler's text: the thread that died, then the main thread, which it prints last."""
    threads = re.split(r"^(?=(?:Current thread|Thread) 0x)", dump, flags=re.MULTILINE)[1:]
    chosen = [thread for thread in threads[:-1] if thread.startswith("Current")] + threads[-1:]
    frames = []
    for thread in chosen:
        for match in filter(None, map(_FRAME.fullmatch, thread.splitlines())):
            file = _unescaped(match["file"])
            if _RUNNER.search(file):
                break
            if not _MACHINERY.search(file):
                frames.append(f'File "{file}", line {match["line"]} in {_unescaped(match["function"])}')
    return tuple(frames)


def _unescaped(text: str) -> str:
    """faulthandler writes only ASCII."""
    return re.sub(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(000[0-9a-f]{5}))", lambda m: chr(int(m[0][2:], 16)), text)
