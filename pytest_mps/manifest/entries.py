"""The manifest as values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pytest_mps.model.environment import Condition, Environment
from pytest_mps.model.kinds import KINDS

DEFAULT_NAME = "mps-known-failures.txt"
OUTCOMES = ("pass", "fail", "crash", "timeout")
CRASH_OUTCOMES = ("crash", "timeout")
# These tell the run what to do; the outcomes above tell it what to expect.
INSTRUCTIONS = ("skip", "isolate")
AUTO = "auto:"
IMPORT = "<import>"
# Those that an entry names. It says nothing for the call, and the target says it for an import.
PHASES = ("setup", "teardown")


def outcome_name(outcome: str) -> str:
    return outcome.partition(":")[0]


def in_outcome_order(outcomes: Iterable[str]) -> tuple[str, ...]:
    order = OUTCOMES + INSTRUCTIONS
    return tuple(sorted(set(outcomes), key=lambda outcome: (order.index(outcome_name(outcome)), outcome)))


class Entry(NamedTuple):
    """One line of the manifest: which tests, their outcomes, and where that holds."""

    target: str
    outcomes: tuple[str, ...]
    conditions: tuple[Condition, ...] = ()
    note: str = ""
    prefix: bool = False
    comments: tuple[str, ...] = ()
    # Empty for the call.
    phase: str = ""

    @property
    def automatic(self) -> bool:
        return self.note[: len(AUTO)].lower() == AUTO

    @property
    def kind(self) -> str:
        """The kind of failure that an automatic note names, if it names one."""
        first_word = self.note[len(AUTO) :].strip().partition(" ")[0]
        is_one_failure = self.automatic and not self.flaky and outcome_name(self.outcomes[0]) == "fail"
        return first_word if is_one_failure and first_word in KINDS and first_word != "other" else ""

    @property
    def expects(self) -> tuple[object, ...]:
        return self.outcomes, self.phase, self.kind

    @property
    def is_instruction(self) -> bool:
        return self.outcomes[0] in INSTRUCTIONS

    @property
    def flaky(self) -> bool:
        return len(self.outcomes) > 1

    @property
    def may_crash(self) -> bool:
        return any(outcome in CRASH_OUTCOMES for outcome in self.outcomes)

    def holds(self, facts: Mapping[str, str]) -> bool:
        return all(condition.holds(facts) for condition in self.conditions)

    def has_condition(self, key: str) -> bool:
        return any(condition.key == key for condition in self.conditions)

    def allows(self, observed: str) -> bool:
        """Return whether `observed`, such as `fail:TypeError`, is listed. A bare `fail` allows any exception."""
        wanted = (outcome_name(observed), _bare(observed))
        return any(_bare(outcome) in wanted for outcome in self.outcomes)

    def sort_key(self) -> tuple[object, ...]:
        return self.target, self.prefix, self.conditions, self.outcomes


def class_name(exception: str) -> str:
    """Return the `__name__` of an exception class that people write as `exception`."""
    return "Failed" if exception == "pytest.fail.Exception" else exception.rpartition(".")[2]


def _bare(outcome: str) -> str:
    """Normalize an outcome's exception name: torch.linalg.LinAlgError calls itself _LinAlgError."""
    name, colon, exception = outcome.partition(":")
    return name + colon + class_name(exception).lstrip("_")


@dataclass(frozen=True)
class Manifest:
    """The entries and environments of one file, with the comments around them."""

    entries: tuple[Entry, ...] = ()
    # Each environment with the note on its line.
    environments: Mapping[Environment, str] = field(default_factory=dict)
    header: tuple[str, ...] = ()
    footer: tuple[str, ...] = ()

    def sorted(self) -> "Manifest":
        return replace(self, entries=tuple(sorted(self.entries, key=Entry.sort_key)))
