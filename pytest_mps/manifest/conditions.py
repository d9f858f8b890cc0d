"""The fewest conditions that give each environment its own expectation."""

from collections.abc import Iterator, Mapping
from itertools import combinations

from pytest_mps.manifest.entries import Entry
from pytest_mps.manifest.matching import narrowest_first
from pytest_mps.model.environment import Condition, Environment, in_key_order

# What each environment should find under one target; None is no entry.
Table = Mapping[Environment, Entry | None]


def entries_for(table: Table) -> list[Entry]:
    """Return entries that read back as `table`. Of the given entries' conditions only `dtype` is kept."""
    for keys in _key_sets():
        entries = _distinguished_by(keys, table)
        if all(_reads_back(entries, env, wanted) for env, wanted in table.items()):
            return entries
    # A typed @env line that lacks keys cannot be told from a fuller one, so spell out the passes too.
    passing = next(filter(None, table.values()))._replace(outcomes=("pass",), note="auto: pass", phase="")
    return _distinguished_by(Environment._fields, {env: entry or passing for env, entry in table.items()})


def _key_sets() -> Iterator[tuple[str, ...]]:
    for size in range(len(Environment._fields) + 1):
        yield from combinations(Environment._fields, size)


def _distinguished_by(keys: tuple[str, ...], table: Table) -> list[Entry]:
    entries: dict[tuple[Condition, ...], Entry] = {}
    # People's notes go first, so that they are the ones kept when environments share a line.
    listed = sorted((e.automatic, env.sort_key(), env, e) for env, e in table.items() if e is not None)
    for _, _, env, entry in listed:
        conditions = [Condition(key, "=", value) for key, value in env.as_dict().items() if key in keys]
        kept = in_key_order(conditions + [c for c in entry.conditions if c.key == "dtype"])
        entries.setdefault(kept, entry._replace(conditions=kept, comments=()))
    return list(entries.values())


def _reads_back(entries: list[Entry], env: Environment, wanted: Entry | None) -> bool:
    facts = env.as_dict()
    for entry in narrowest_first(entries):
        if all(c.key == "dtype" or c.holds(facts) for c in entry.conditions):
            return wanted is not None and entry.expects == wanted.expects
    return wanted is None
