"""Which operators lack an MPS kernel in which releases of torch. Nothing here imports torch."""

from functools import cache
from importlib import resources

from pytest_mps.model import releases
from pytest_mps.model.releases import Release

_releases = cache(releases.read)


def read_table(name: str) -> list[tuple[list[str], frozenset[Release]]]:
    """Return the rows of a table that a script has written: some words, and then spans of releases."""
    lines = (resources.files(__package__) / name).read_text("utf-8").splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return [(row[:-1], _releases(row[-1])) for row in rows]


@cache
def lacking_operators() -> dict[str, frozenset[Release]]:
    """Return the releases without a kernel, for each overload such as "mode" or "take.out" that any release lacks."""
    return {name: lacking for (name,), lacking in read_table("lacking_operators.txt")}


@cache
def lacking_functions() -> dict[str, tuple[str, frozenset[Release]]]:
    """Return an operator that each Python function needs, and the releases in which it lacks that or another."""
    return {name: (operator, lacking) for (name, operator), lacking in read_table("lacking_functions.txt")}
