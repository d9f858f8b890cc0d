"""Releases of torch, such as 2.13, and spans of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from pytest_mps.model.environment import version_numbers
from pytest_mps.model.errors import InputError


class Release(NamedTuple):
    """A release, whatever its patch number."""

    major: int
    minor: int

    @classmethod
    def of(cls, version: str) -> "Release":
        return cls(*(*version_numbers(version), 0, 0)[:2])

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


# Those whose macOS wheels scripts/derive_releases.py has read.
KNOWN = tuple(Release(2, minor) for minor in range(6, 17))
NEWEST = KNOWN[-1]


@dataclass(frozen=True)
class Span:
    """The releases from `first` to `last`. With no `last`, it goes on past the newest that we know."""

    first: Release
    last: Release | None = None

    def __contains__(self, release: Release) -> bool:
        return self.first <= release and (self.last is None or release <= self.last)

    @property
    def known(self) -> tuple[Release, ...]:
        return tuple(release for release in KNOWN if release in self)

    def __str__(self) -> str:
        return f"{self.first}-{self.last}" if self.last != self.first else str(self.first)


def since(first: str) -> Span:
    return Span(Release.of(first))


def between(first: str, last: str) -> Span:
    return Span(Release.of(first), Release.of(last))


def parse(text: str) -> tuple[Release, ...]:
    """Return the known releases that "2.9" or "2.8-2.16" stands for. Raises InputError if it is anything else."""
    ends = [part.strip() for part in text.split("-")]
    found = [Release.of(end) for end in ends if re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,3}(\.[0-9]{1,3}(\+\w+)?)?", end)]
    if len(found) != len(ends) or len(found) > 2 or not set(found) <= set(KNOWN) or found[0] > found[-1]:
        raise InputError(
            f"{text[:40]!r} is not a known release of torch, or a range of them from old to new. "
            f"Write, say, 2.9 or {KNOWN[2]}-{NEWEST}. The known ones are {', '.join(map(str, KNOWN))}."
        )
    return Span(found[0], found[-1]).known


def spans_of(releases: Iterable[Release]) -> list[Span]:
    """Return some known releases as unbroken spans."""
    runs = (list(run) for is_in, run in groupby(KNOWN, set(releases).__contains__) if is_in)
    return [Span(run[0], run[-1]) for run in runs]


def written(releases: Iterable[Release]) -> str:
    """Return some known releases as our tables have them: "2.6,2.10-2.13"."""
    return ",".join(map(str, spans_of(releases)))


def read(spans: str) -> frozenset[Release]:
    """Return the releases that `written` has given. Raises InputError as `parse` does."""
    return frozenset(release for span in spans.split(",") for release in parse(span))


def described(releases: Iterable[Release]) -> str:
    """Return where something holds, as in "torch < 2.12". Empty if that is in every known release, or in none."""

    def words(span: Span) -> str:
        if span.last == NEWEST:
            return f">= {span.first}"
        return f"< {KNOWN[len(span.known)]}" if span.first == KNOWN[0] else str(span).replace("-", " to ")

    spans = spans_of(releases)
    return f"torch {' or '.join(map(words, spans))}" if spans and spans[0].known != KNOWN else ""
