"""What real MPS may do but the emulation cannot. A test that needs it skips; it must never look like an MPS failure."""

import re
import traceback
from typing import NoReturn

from pytest_mps.model.causes import classify

_WORDS = "pytest-mps cannot emulate "
_OURS = re.compile(rf"RuntimeError: {_WORDS}(.+)")
# Failures from code that a Linux build of torch leaves out, which we cannot intercept.
_LEFT_OUT = re.compile(
    r"DispatchStub: (?:unsupported device type|missing kernel for) ?mps|without (?:ATen_mps|MPS backend)"
    r"|An unexpected device type was provided mps"
)
_NO_SPARSE_KERNEL = re.compile(r"Could not run 'aten::([\w.]+)' with arguments from the '(\w+MPS)' backend")

# Operators that real MPS runs on sparse tensors; set as torch loads.
sparse_operators: set[str] = set()
# The last gap met. Code under test may catch the error, or wrap it in its own.
_met: list[str] = []


def meet(what: str) -> str:
    """Note that a test has met a gap, and return the text of the RuntimeError to raise."""
    _met[:] = [what]
    return _WORDS + what


def gap(what: str) -> NoReturn:
    __tracebackhide__ = True
    raise RuntimeError(meet(what))


def take_met() -> str:
    return _met.pop() if _met else ""


def gap_behind(error: BaseException | None, printed: str = "") -> str:
    """Return the gap that caused `error`, if one did.

    `printed` is standard error, which ends in the traceback of a process that the test started if a gap ended that one.
    """
    seen = set()
    has_cause_of_its_own = classify("".join(traceback.format_exception_only(error))).kind != "other"
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        text = f"{type(error).__name__}: {error}" if isinstance(error, RuntimeError | AssertionError) else ""
        output = vars(error).get("stderr")
        if what := _gap_in(text) or _gap_ending(
            output.decode(errors="replace") if isinstance(output, bytes) else f"{output}"
        ):
            return what
        error = error.__cause__ or error.__context__
    return "" if has_cause_of_its_own else _gap_ending(printed)


def _gap_ending(output: str) -> str:
    """Return the gap in the last traceback of a process's output."""
    return _gap_in(output.rpartition("Traceback (most recent call last):")[2])


def _gap_in(text: str) -> str:
    if match := _OURS.search(text):
        return match[1]
    if _LEFT_OUT.search(text):
        return "a part of torch that only its macOS build has"
    if (match := _NO_SPARSE_KERNEL.search(text)) and f"{match[1]} {match[2]}" in sparse_operators:
        return "sparse tensors"
    return ""
