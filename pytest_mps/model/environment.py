"""Where a test ran, and the conditions that tell such places apart."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

# In the order in which an update prefers them.
CONDITION_KEYS = ("device", "dtype", "gpu", "torch", "macos", "fallback")
# How many leading numbers of a version identify a release.
VERSION_PARTS = {"torch": 2, "macos": 1}


@cache
def version_numbers(version: str) -> tuple[int, ...]:
    try:
        return Version(version).release
    except InvalidVersion:
        return ()


def release(key: str, version: str) -> str:
    """Shorten a version to its release: torch's `2.14.0.dev20261201` is `2.14`."""
    return ".".join(map(str, version_numbers(version)[: VERSION_PARTS[key]]))


def macos_release(reported: str) -> str:
    """Return the release of macOS. macOS 26 calls itself 16 to a Python that was built with an older SDK."""
    number = release("macos", reported)
    return "26" if number == "16" else number


class Environment(NamedTuple):
    """An `@env` line. An empty value is unknown or does not apply."""

    device: str
    gpu: str = ""
    torch: str = ""
    macos: str = ""
    fallback: str = ""

    def as_dict(self) -> dict[str, str]:
        return {key: value for key, value in self._asdict().items() if value}

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.as_dict().items())

    @property
    def emulated(self) -> bool:
        return self.gpu == "emulated"

    def names(self, run: "Environment") -> bool:
        """Return whether this `@env` line is for `run`. A typed line may leave keys out."""
        agree = all(not mine or mine == theirs for mine, theirs in zip(self, run, strict=True))
        return agree and self.emulated == run.emulated

    def is_upgrade_of(self, older: "Environment") -> bool:
        same_otherwise = self._replace(torch=older.torch, macos=older.macos) == older
        no_older = all(
            version_numbers(getattr(self, key)) >= version_numbers(getattr(older, key)) for key in VERSION_PARTS
        )
        return self != older and same_otherwise and no_older

    def sort_key(self) -> tuple[object, ...]:
        return self.device, self.gpu, version_numbers(self.torch), version_numbers(self.macos), self.fallback


def line_naming(run: Environment, declared: Iterable[Environment]) -> Environment | None:
    return max((env for env in declared if env.names(run)), key=lambda env: len(env.as_dict()), default=None)


def nearest(run: Environment, declared: Iterable[Environment]) -> Environment | None:
    """Return the environment whose expectations `run` borrows. Real hardware never borrows from emulation."""

    def distance(env: Environment) -> tuple[object, ...]:
        gaps = [_version_gap(getattr(env, key), getattr(run, key)) for key in VERSION_PARTS]
        return env.gpu != run.gpu, env.fallback != run.fallback, *gaps, env

    lenders = [env for env in declared if env.device == run.device and (run.emulated or not env.emulated)]
    return min(lenders, key=distance, default=None)


def _version_gap(theirs: str, mine: str) -> tuple[int, ...]:
    a, b = ((*version_numbers(version), 0, 0)[:2] for version in (theirs, mine))
    return abs((a[0] - b[0]) * 1000 + a[1] - b[1]), a < b


class Condition(NamedTuple):
    """One comparison after an entry's `if`, such as torch<2.14."""

    key: str
    operator: str
    value: str

    def __str__(self) -> str:
        return "".join(self)

    def holds(self, facts: Mapping[str, str]) -> bool:
        actual = facts.get(self.key)
        if not actual:
            return False
        if self.operator == "=":
            return actual == self.value or (self.key in VERSION_PARTS and actual.startswith(self.value + "."))
        older = version_numbers(actual) < version_numbers(self.value)
        return older if self.operator == "<" else not older


def in_key_order(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    return tuple(sorted(set(conditions), key=lambda c: (CONDITION_KEYS.index(c.key), c)))
