"""What an audit or the lint concludes about a library."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from pytest_mps.model.finding import Finding, checked, joined

# When shards disagree, the earlier one holds.
BREAKS, WORKS, NOT_CHECKED = STATUSES = "breaks", "works", "not checked"


class Support(NamedTuple):
    """Whether a public function or class works on a Mac."""

    path: str
    name: str
    status: str
    why: str = ""


class Review(NamedTuple):
    """The findings, set against the baseline, and what works."""

    findings: tuple[Finding, ...] = ()
    # The baseline's lines that no longer hold.
    fixed: tuple[str, ...] = ()
    support: tuple[Support, ...] = ()
    # No test made the library compute on the device.
    checked_nothing: bool = False

    @property
    def fails(self) -> bool:
        return self.checked_nothing or any(finding.is_new for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        findings, support = [finding.to_json() for finding in self.findings], [row._asdict() for row in self.support]
        return self._asdict() | {"findings": findings, "support": support}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Review":
        return cls(
            tuple(map(Finding.from_json, data["findings"])),
            tuple(map(str, data["fixed"])),
            tuple(checked(Support, row) for row in data["support"]),
            bool(data["checked_nothing"]),
        )


def by_status(rows: Iterable[Support]) -> list[Support]:
    return sorted((row for row in rows if row.status in STATUSES), key=lambda row: (STATUSES.index(row.status), row))


def combined(reviews: Iterable[Review]) -> Review:
    """Return one review for those of several shards."""
    parts = list(reviews)
    findings = joined(finding for part in parts for finding in part.findings)
    support = {row[:2]: row for row in reversed(by_status(row for part in parts for row in part.support))}
    fixed = tuple(dict.fromkeys(line for part in parts for line in part.fixed))
    nothing = all(part.checked_nothing for part in parts)
    return Review(tuple(findings), fixed, tuple(sorted(support.values())), nothing)
