"""What an importer finds."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_mps.manifest.entries import Entry, outcome_name
from pytest_mps.manifest.notes import note_for
from pytest_mps.model.causes import classify, fatal_signal
from pytest_mps.model.environment import Environment
from pytest_mps.model.outcomes import Outcome
from pytest_mps.model.records import Record

_SIGNAL = re.compile(r"\bSIG[A-Z]{3,4}\b")
_CRASH = re.compile(r"Fatal Python error|crashed while running|CRASHED with signal|^crash (?:in|on) \w+: ")
_TIMEOUT = re.compile(r"^(?:Failed: )?Timeout \(?>|^timeout (?:in|on) \w+: ")
_EXCEPTION = re.compile(r"(?:\w+\.)*(\w*(?:Error|Exception|Warning|Exit|Failed))(?::|$)")
PASSED, OVERRULED = "passed, skipped or already expected to fail", "named in the text, but a log shows it passing"
_SEVERITY = ("fail", "timeout", "crash")


class Mention(NamedTuple):
    """One place where the input says that a test fails or crashes."""

    nodeid: str
    outcome: str
    # Whether the id is known to be one test's, and not that of a function or class typed from memory.
    exact: bool
    message: str = ""
    # A person wrote it, not a tool.
    from_prose: bool = False
    phase: str = ""
    note: str = ""
    comments: tuple[str, ...] = ()

    def entry(self) -> Entry:
        note = (self.note or self._note_from_message()) if self.exact else ""
        return Entry(self.nodeid, (self.outcome,), note=note, comments=self.comments, phase=self.phase)

    def _note_from_message(self) -> str:
        cause, name = classify(self.message), outcome_name(self.outcome)
        named = _SIGNAL.search(self.message)
        signal = (named[0] if named else fatal_signal(self.message)) if name == "crash" else ""
        record = Record(self.nodeid, Outcome(name), Environment(""), signal=signal, kind=cause.kind, op=cause.op or "")
        return note_for(record)

    def weight(self) -> tuple[object, ...]:
        """Rank the mentions of one test: a tool's first, then the gravest and most detailed."""
        gravity = _SEVERITY.index(outcome_name(self.outcome))
        return not self.from_prose, gravity, ":" in self.outcome, self.exact, bool(self.phase), len(self.message)


@dataclass
class FoundTests:
    """The best mention of each test so far, and what was skipped."""

    mentions: dict[str, Mention] = field(default_factory=dict)
    # For each reason, what was skipped because of it.
    skipped: dict[str, dict[str, None]] = field(default_factory=dict)

    def add(self, mention: Mention) -> None:
        if mention.from_prose and mention.nodeid in self.skipped.get(PASSED, ()):
            self.skip(mention.nodeid, OVERRULED)
            return
        earlier = self.mentions.get(mention.nodeid, mention)
        comments = earlier.comments + mention.comments if earlier is not mention else mention.comments
        self.mentions[mention.nodeid] = max(earlier, mention, key=Mention.weight)._replace(comments=comments)

    def note_pass(self, nodeid: str) -> None:
        """Note that a tool has reported the test as passing, which outranks prose."""
        self.skip(nodeid, PASSED)
        if nodeid in self.mentions and self.mentions[nodeid].from_prose:
            self.add(self.mentions.pop(nodeid))

    def retract(self, nodeid: str, reason: str) -> None:
        """Skip a test after all, unless a tool has reported it."""
        if nodeid in self.mentions and self.mentions[nodeid].from_prose:
            del self.mentions[nodeid]
            self.skip(nodeid, reason)

    def skip(self, what: str, reason: str) -> None:
        self.skipped.setdefault(reason, {})[what] = None


def outcome_of(message: str) -> str:
    """Return the outcome of a test that a runner reported as failed with `message`."""
    if _CRASH.search(message):
        return "crash"
    if _TIMEOUT.search(message):
        return "timeout"
    if message.startswith("assert "):
        return "fail:AssertionError"
    exception = _EXCEPTION.match(message.partition("\n")[0].strip())
    return f"fail:{exception[1]}" if exception else "fail"
