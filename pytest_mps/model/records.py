"""What is known about one test after it ran: the unit of result files, updates and reports."""

import re
from typing import Any, NamedTuple

from pytest_mps.model.causes import classify
from pytest_mps.model.confirmation import Confirmation
from pytest_mps.model.crash import Crash
from pytest_mps.model.environment import Environment
from pytest_mps.model.finding import Finding
from pytest_mps.model.outcomes import Outcome, Phase

NOT_RUN = "known, and not run"
_REASON_CHARS = 300
_OUTCOME = re.compile(r"pass|crash|timeout|skip|fail(:\w+)?")


def lifted_skip(place: str, reason: str) -> str:
    """Return a skip's `path:line` and its reason as one line."""
    return f"{place}  {' '.join(reason.split())[:_REASON_CHARS]}"


class Record(NamedTuple):
    """One line of the result file."""

    nodeid: str
    outcome: Outcome
    environment: Environment
    dtype: str = ""
    expected: str = "pass"
    verdict: str = "passed"
    phase: Phase = Phase.CALL
    duration: float = 0.0
    signal: str = ""
    # How a crash or timeout ended, in words: the signal, the exit status or the limit.
    ending: str = ""
    exception: str = ""
    kind: str = ""
    op: str = ""
    message: str = ""
    # The Python frames under the test at a failure, crash or timeout, innermost first.
    stack: tuple[str, ...] = ()
    # Operators that ran on the CPU instead.
    fallbacks: tuple[str, ...] = ()
    # Operators that --mps-compare had nothing to compare with.
    uncompared: tuple[str, ...] = ()
    # The innermost line of the project's own code at a failure or crash, or else the first of `sites`.
    site: Finding | None = None
    # The lines that fell back, or that an audit found.
    sites: tuple[Finding, ...] = ()
    # In an audit, the library computed on the device.
    on_device: bool = False
    # What the test needed and the emulation lacks.
    unchecked: str = ""
    # What --mps-diagnose or --mps-compare found, as lines for people, and the path of the reproducer.
    diagnosis: tuple[str, ...] = ()
    repro: str = ""
    marked_xfail: bool = False
    # How earlier attempts ended, when --mps-retries led to this one.
    retried: tuple[str, ...] = ()
    confirmation: Confirmation = Confirmation()
    # Known only for a listed test.
    has_xfail_mark: bool = False
    # The skips and xfails that --mps-unskip has lifted, each as `lifted_skip` gives it.
    unskipped: tuple[str, ...] = ()
    # The errors that led to `message`, and those of its subtests and later phases.
    other_errors: tuple[str, ...] = ()
    # The manifest's line for it.
    entry: str = ""
    # The reason of the suite's own skip or xfail.
    reason: str = ""
    # It passed or stopped under the suite's own xfail, so pytest counts it as xpassed or xfailed.
    under_xfail: bool = False

    @property
    def observed(self) -> str:
        """The outcome as an update would write it."""
        typed = self.outcome == "fail" and self.exception.isidentifier()
        return f"fail:{self.exception}" if typed else self.outcome

    @property
    def goes_wrong(self) -> bool:
        return self.outcome not in ("pass", "skip")

    @property
    def as_listed(self) -> str:
        """A failure that the suite's own mark expects needs no entry, like a pass."""
        return "pass" if self.marked_xfail else self.observed

    @property
    def as_counted(self) -> "Record":
        """The record for totals and reports, in which a known crash or timeout that was not run counts as one."""
        if self.outcome is not Outcome.SKIP or self.verdict != "xfailed":
            return self
        outcome = Outcome.CRASH if Outcome.CRASH in self.expected.split("|") else Outcome.TIMEOUT
        return self._replace(outcome=outcome, phase=Phase.CALL, ending=NOT_RUN)

    @property
    def stale(self) -> bool:
        """Listed, but it went another way."""
        return self.expected != "pass" and self.verdict in ("failed", "xpassed")

    @property
    def may_lack_memory(self) -> bool:
        """Whether an allocation failed, or the process was killed as macOS and Linux kill one that holds too much."""
        return self.kind == "out-of-memory" or self.signal == "SIGKILL"

    def rerun(self, outcome: Outcome) -> "Record":
        """Return the bare record of another run of the same test."""
        return Record(self.nodeid, outcome, self.environment, self.dtype, self.expected)

    def with_confirmation(self, **found: Any) -> "Record":
        return self._replace(confirmation=self.confirmation._replace(**found))

    def with_message(self, message: str) -> "Record":
        cause = classify(message)
        return self._replace(message=message, kind=cause.kind, op=cause.op or "")

    def with_crash(self, crash: Crash, phase: Phase) -> "Record":
        ended = self._replace(outcome=crash.outcome, phase=phase, signal=crash.signal, ending=crash.ending)
        return ended._replace(stack=crash.frames).with_message("\n".join(crash.native))

    def at(self, site: Finding | None) -> "Record":
        """Return the record of a failure or crash with its site, which gets the record's kind."""
        kind = self.outcome if self.kind == "other" and self.ending else self.kind
        return self._replace(site=site._replace(kind=str(kind), op=self.op)) if site else self

    def _flat(self) -> dict[str, Any]:
        """Return the fields under their keys in a result file, where those of `confirmation` stand beside the rest."""
        return self._asdict() | dict(zip(_CONFIRMATION_KEYS, self.confirmation, strict=True))

    def checked(self) -> "Record":
        """Return a record from a file, or raise ValueError if no run could have written it."""
        for name, value in self._flat().items():
            if name in ("environment", "site", "sites"):
                continue  # They were checked as they were read.
            expected = float | int if name == "duration" else type(_DEFAULTS[name])
            if not isinstance(value, expected) or (type(value) is tuple and not all(type(v) is str for v in value)):
                raise ValueError(f"{name!r} has the wrong type")
        if not self.nodeid or not all(map(_OUTCOME.fullmatch, (self.observed, *self.confirmation.alone))):
            raise ValueError("the id or an outcome is not valid")
        return self

    def to_json(self) -> dict[str, Any]:
        data = {name: value for name, value in self._flat().items() if value or name in _ALWAYS_WRITTEN}
        if self.site:
            data["site"] = self.site.to_json()
        if self.sites:
            data["sites"] = [site.to_json() for site in self.sites]
        return {**data, "environment": self.environment.as_dict()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Record":
        """Read a line of a result file. Keys of later versions are passed over."""
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in data.items()
            if name in _DEFAULTS and value is not None
        }
        values["confirmation"] = Confirmation(*(values.pop(key, _DEFAULTS[key]) for key in _CONFIRMATION_KEYS))
        values["environment"] = Environment(**data["environment"])
        values["site"] = Finding.from_json(values["site"]) if "site" in values else None
        values["sites"] = tuple(map(Finding.from_json, values.get("sites", ())))
        for name, words in (("outcome", Outcome), ("phase", Phase)):
            if isinstance(values.get(name), str):
                values[name] = words(values[name])
        return cls(**values)


_CONFIRMATION_KEYS = ("confirmation", *Confirmation._fields[1:])
_DEFAULTS = {name: Record._field_defaults.get(name, "") for name in Record._fields}
_DEFAULTS |= dict(zip(_CONFIRMATION_KEYS, Confirmation(), strict=True))
_ALWAYS_WRITTEN = ("nodeid", "outcome", "expected", "verdict", "phase", "duration")
