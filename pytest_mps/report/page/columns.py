"""The environments that the page sets side by side."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_mps.model.environment import Environment
from pytest_mps.report.digest import Digest


class Column(NamedTuple):
    """The runs of one environment, or its audits."""

    digest: Digest
    environment: Environment
    # What tells it from the others.
    label: str


def columns_of(digest: Digest) -> list[Column]:
    columns = []
    for part in digest.parts:
        environments = sorted((one for one, _ in part.environments()), key=lambda one: one.device == "cpu")
        differing = _telling_keys(environments)
        for environment in environments:
            words = [f"{key}={value}" for key, value in environment.as_dict().items() if key in differing]
            kind = ["audit"] if part.sites.audit else [] if words else ["run"]
            columns.append(Column(part, environment, " ".join([*kind, *words])))
    return columns


def _telling_keys(environments: Sequence[Environment]) -> list[str]:
    """Return the keys that it takes to tell environments apart."""
    keys: list[str] = []

    def kinds(*names: str) -> int:
        return len({tuple(getattr(one, name) for name in names) for one in environments})

    for key in Environment._fields:
        keys += [key] if kinds(*keys, key) > kinds(*keys) else []
    return keys
