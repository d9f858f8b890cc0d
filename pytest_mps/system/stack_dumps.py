"""Reading the Python stacks that faulthandler prints."""

import os
import re
from pathlib import Path

from pytest_mps.findings.project import is_runner

_FRAME = re.compile(r'\s+File "(?P<file>.*)", line (?P<line>\S+) in (?P<function>.*)')
# The first of these, going outwards, is where pytest called the test's own code.
_PYTEST_CALLS_TEST = re.compile(r"/_pytest/(runner|main|config/__init__)\.py$")
_DEBUGGER_WAITS = (
    ("pydevd.py", "do_wait_suspend"),
    ("pydevd.py", "_wait_for_attach"),
    ("pydevd.py", "wait_for_ready_to_run"),
)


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


def own_frames(dump: str) -> tuple[str, ...]:
    """Return the frames above the test runner's: of the thread that crashed, then of the main thread."""
    threads = re.split(r"^(?=(?:Current thread|Thread) 0x)", dump, flags=re.MULTILINE)[1:]
    chosen = [thread for thread in threads[:-1] if thread.startswith("Current")] + threads[-1:]
    frames = []
    for thread in chosen:
        for match in filter(None, map(_FRAME.fullmatch, thread.splitlines())):
            file = _unescaped(match["file"])
            if _PYTEST_CALLS_TEST.search(file):
                break
            if not is_runner(file):
                frames.append(f'File "{file}", line {match["line"]} in {_unescaped(match["function"])}')
    return tuple(frames)


def _unescaped(text: str) -> str:
    """Undo the escapes of faulthandler, which writes only ASCII."""
    return re.sub(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(000[0-9a-f]{5}))", lambda m: chr(int(m[0][2:], 16)), text)
