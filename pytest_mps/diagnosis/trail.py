"""The files that a tracer leaves, and what may be concluded from them."""

import re
from pathlib import Path
from typing import NamedTuple

from pytest_mps.diagnosis.calls import OperatorCall
from pytest_mps.model.causes import common_line
from pytest_mps.model.crash import Crash

# The width of a dtype is part of a cause.
_SIZES = re.compile(r"(?<!\d)(?<!float)(?<!int)(?<!complex)\d+")


class Failure(NamedTuple):
    """How something went wrong, without the sizes and addresses that a smaller case would change."""

    # A signal or exit status, or an exception's type.
    ending: str
    words: str
    crashed: bool

    @classmethod
    def of_crash(cls, crash: Crash) -> "Failure":
        # Only an abort comes with last words. A progress bar may have left its own at the start of their line.
        last_lines = "\n".join(crash.native[-2:]) if crash.signal == "SIGABRT" else ""
        words = re.search(r"(?i)(?:assert|error|terminat).*", common_line(last_lines[-600:], limit=600))
        return cls(crash.ending, words[0][:200] if words else "", True)

    @classmethod
    def of_error(cls, text: str) -> "Failure":
        """Read an error that starts as "TypeError: message" does."""
        name, _, message = text.strip().partition(":")
        first_line = message.strip().partition("\n")[0]
        return cls(name.rpartition(".")[2], _SIZES.sub("N", first_line)[:200], False)

    def is_met_by(self, other: "Failure | None") -> bool:
        """Return whether `other` is the same failure. An error without words stands for any of its type."""
        return other is not None and (other == self or (not self.crashed and other._replace(words="") == self))


class Culprit(NamedTuple):
    """The call that a crash or an error came from."""

    call: OperatorCall
    # Where the tracer saved its inputs, if it was asked to.
    values: Path


class Trail:
    """The folder of one traced run."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.raised = folder / "raised"

    def slot(self, thread: int) -> Path:
        return self._folder / f"running-{thread}"

    def values(self, thread: int) -> Path:
        return self._folder / f"values-{thread}.pt"

    def values_at_error(self, position: int) -> Path:
        return self._folder / f"values-at-{position}.pt"

    def running_at(self, crash: Crash) -> Culprit | None:
        """Return the operator that the crashing thread was inside. One that had finished is never blamed."""
        running = {}
        for slot in self._folder.glob("running-*"):
            if line := slot.read_text(encoding="ascii").partition("\n")[0]:
                thread = int(slot.name.partition("-")[2])
                running[thread] = Culprit(OperatorCall.from_json(line), self.values(thread))
        if crash.thread:
            return running.get(crash.thread)
        # A thread of torch's own pool, or of the driver, has no Python stack: it works for whoever is waiting.
        return next(iter(running.values())) if len(running) == 1 else None

    def raiser_of(self, failure: Failure) -> Culprit | None:
        """Return the first operator to raise this very error. Others were caught, or only repeat a stuck device's."""
        position = 0
        for line in self.raised.read_text(encoding="ascii").splitlines(keepends=True) if self.raised.exists() else ():
            call = OperatorCall.from_json(line)
            if Failure.of_error(call.error) == failure:
                return Culprit(call, self.values_at_error(position))
            position += len(line)
        return None
