"""How a process ended, pieced together from what it left behind."""

import os
import re
import signal
from typing import NamedTuple

from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.plaintext import no_commands

# Each with words of the dump that Python writes for it.
FATAL_SIGNALS = {
    "SIGABRT": "Fatal Python error: ",
    "SIGSEGV": "Fatal Python error: Segmentation fault",
    "SIGBUS": "Fatal Python error: Bus error",
    "SIGILL": "Fatal Python error: Illegal instruction",
    "SIGFPE": "Fatal Python error: Floating",
    "SIGTRAP": "(most recent call first)",
}
_NATIVE_LINES = 12
_LINE_CHARS = 2000
# A line of a native stack, as Objective-C, c10, glibc, gdb and LLVM print them.
_NATIVE_FRAME = re.compile(
    r"\s*(?:(?:frame )?#\d+:? |\d+\s+\S.*\s0x[0-9a-fA-F]{6,}\b|\S*\(\S*\)\s?\[0x[0-9a-f]+\]$|@\s+0x[0-9a-f]+ "
    r"|<omitting python frames>|\*\*\* First throw call stack:$|[()]$)"
)


class Crash(NamedTuple):
    """A crash or a timeout."""

    outcome: Outcome
    # In words: "SIGABRT", "exit status 0" or "no result after 600 s".
    ending: str
    signal: str = ""
    stdout: str = ""
    stderr: str = ""
    # The Python thread that crashed, if one did.
    thread: int = 0
    # The suite's own Python frames, innermost first.
    frames: tuple[str, ...] = ()
    # What pytest had captured of the log in the last phase.
    log: str = ""

    @classmethod
    def of(
        cls, status: int, limit: float | None, dump: str, frames: tuple[str, ...], stdout: str, stderr: str
    ) -> "Crash":
        """Describe how a process ended.

        `status` is from `waitpid`; `limit` is given if the process was ended for passing it.
        """
        if limit is not None:
            return cls(Outcome.TIMEOUT, f"no result after {limit:g} s", "", stdout, stderr, 0, frames)
        current = re.search(r"^Current thread (0x\w+)", dump, re.MULTILINE)
        thread = int(current[1], 16) if current else 0
        name = signal_name(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else _signal_behind(status, dump + stderr)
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


def _signal_behind(status: int, dump: str) -> str:
    """Return the signal whose handler has dumped the stack and exited with its number, if that is what happened."""
    name = signal_name(os.WEXITSTATUS(status))
    return name if name in FATAL_SIGNALS and FATAL_SIGNALS[name] in dump else ""


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
