"""Which entry speaks for a test."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_mps.manifest.entries import Entry, Manifest
from pytest_mps.manifest.stamps import stamp_in
from pytest_mps.model.environment import CONDITION_KEYS, Environment, line_naming, nearest


def function_id(nodeid: str) -> str:
    """Return `nodeid` without its parameters. Brackets in the path are not parameters."""
    path, separator, name = nodeid.partition("::")
    return path + separator + name.partition("[")[0]


def file_id(nodeid: str) -> str:
    return nodeid.partition("::")[0]


def normal_target(entry: Entry) -> str:
    """Return the target as pytest would spell it: people type `./tests/`, or a Windows path."""
    if entry.automatic:
        return entry.target
    path, separator, name = entry.target.partition("::")
    path = path.replace("\\", "/").removeprefix("./")
    return (path if entry.prefix else path.rstrip("/")) + separator + name


def lies_under(entry: Entry, places: Sequence[str]) -> bool:
    """Return whether an entry is within one of `places`: folders, files or classes, relative to the rootdir."""
    target = normal_target(entry)
    return any(place in (".", target) or target.startswith((f"{place}/", f"{place}::")) for place in places)


def enclosing(nodeid: str) -> Iterator[str]:
    """Yield the function, classes, file and folders that hold a test, from the inside out."""
    target = function_id(nodeid)
    if target != nodeid:
        yield target
    while "::" in target:
        target = target.rpartition("::")[0]
        yield target
    while "/" in target:
        target = target.rpartition("/")[0]
        yield target


def narrowest_first(entries: Iterable[Entry]) -> list[Entry]:
    """Sort the entries of one target: more conditions first, then the keys that an update prefers."""

    def rank(entry: Entry) -> tuple[object, ...]:
        keys = [(CONDITION_KEYS.index(c.key), c.operator != "=") for c in entry.conditions]
        return -len(keys), keys, entry.automatic, entry.sort_key()

    return sorted(entries, key=rank)


class Index:
    """Finds the entries that cover an id in a time that does not grow with their number."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._targets: dict[str, list[Entry]] = {}
        self._prefixes: dict[str, list[Entry]] = {}
        for entry in entries:
            table = self._prefixes if entry.prefix else self._targets
            table.setdefault(normal_target(entry), []).append(entry)
        for table in (self._targets, self._prefixes):
            table.update({target: narrowest_first(group) for target, group in table.items() if len(group) > 1})
        self._prefix_lengths = sorted({len(prefix) for prefix in self._prefixes})
        self._any_covering = any(not entry.automatic for group in self._targets.values() for entry in group)

    def exact(self, nodeid: str) -> Sequence[Entry]:
        return self._targets.get(nodeid, ())

    def covering(self, nodeid: str) -> list[Entry]:
        """Return entries that cover `nodeid` among other tests, the most specific first."""
        found: list[tuple[int, bool, list[Entry]]] = []
        if self._any_covering:
            found += [(len(t), False, self._targets[t]) for t in enclosing(nodeid) if t in self._targets]
        for length in self._prefix_lengths:
            if length <= len(nodeid) and nodeid[:length] in self._prefixes:
                found.append((length, True, self._prefixes[nodeid[:length]]))
        if not found:
            return []
        found.sort(key=lambda match: (-match[0], match[1]))
        return [entry for _, _, group in found for entry in group if not entry.automatic]


class EnvironmentView:
    """The manifest as one environment sees it."""

    def __init__(self, run: Environment, declared: Iterable[Environment], run_devices: Iterable[str] = ()) -> None:
        declared = list(declared)
        self.line = line_naming(run, declared)
        self.lender = None if self.line else nearest(run, declared)
        self._facts = (self.lender or run).as_dict()
        if declared:
            self._named_device = any(env.device == run.device for env in declared)
            self.strict = self.line is not None or not self._named_device
        else:
            self._named_device = run.device != "cpu" or set(run_devices) <= {"cpu"}
            # With no @env line the entries came from real hardware, whose crashes emulation cannot show.
            self.strict = not run.emulated

    def applies(self, entry: Entry, dtype: str | None) -> bool:
        """Return whether an entry holds here, for a test of `dtype`. None stands for any."""
        if not entry.conditions:
            return self._named_device
        facts: Mapping[str, str] = self._facts
        if entry.has_condition("dtype"):
            wanted = next(c.value for c in entry.conditions if c.key == "dtype")
            facts = {**facts, "dtype": wanted if dtype is None else dtype}
        return (self._named_device or entry.has_condition("device")) and entry.holds(facts)

    def first(self, entries: Iterable[Entry], dtype: str) -> Entry | None:
        return next((e for e in entries if e.outcomes[0] != "isolate" and self.applies(e, dtype)), None)


class Expectation(NamedTuple):
    """The entry that applies to one test, if any, and how strictly."""

    entry: Entry | None = None
    covers_several: bool = False
    isolate: bool = False
    strict: bool = True
    # As with --mps-strict=exact.
    exact: bool = False
    # The checksum of the error patterns that gave the entry's kind, if known.
    stamp: str = ""
    # The entry was written for a test that is gone, and this one is taken to be it. That may be wrong.
    moved: bool = False

    @property
    def text(self) -> str:
        return "|".join(self.entry.outcomes) if self.entry else "pass"


NOTHING = Expectation()


class Expectations:
    """What the manifest expects of each test in a run."""

    def __init__(self, manifest: Manifest, run_devices: Iterable[str] = (), exact: bool = False) -> None:
        self.manifest = manifest
        self.exact = exact
        self.index = Index(manifest.entries)
        self._run_devices = tuple(run_devices)
        self._views: dict[Environment, EnvironmentView] = {}
        self._moved: set[str] = set()

    def use(self, manifest: Manifest, moved: Iterable[str]) -> None:
        """Go on with a manifest that differs only by the `moved` targets."""
        self.manifest, self.index = manifest, Index(manifest.entries)
        self._moved.update(moved)

    def view(self, run: Environment) -> EnvironmentView:
        if run not in self._views:
            self._views[run] = EnvironmentView(run, self.manifest.environments, self._run_devices)
        return self._views[run]

    def of(self, nodeid: str, run: Environment, dtype: str = "") -> Expectation:
        exact, covering = self.index.exact(nodeid), self.index.covering(nodeid)
        if not exact and not covering:
            return NOTHING
        view = self.view(run)
        found, covers_several, isolate = None, False, False
        for position, entry in enumerate((*exact, *covering)):
            if view.applies(entry, dtype):
                if entry.outcomes[0] == "isolate":
                    isolate = True
                elif found is None:
                    found, covers_several = entry, position >= len(exact)
        stamp = stamp_in(self.manifest.environments[view.line]) if view.line else ""
        moved = found is not None and found.target in self._moved
        return Expectation(found, covers_several, isolate, view.strict, self.exact and not moved, stamp, moved)

    def automatic_isolation(self, nodeid: str, run: Environment) -> Entry | None:
        entries = (entry for entry in self.index.exact(nodeid) if entry.automatic and entry.outcomes == ("isolate",))
        return next((entry for entry in entries if self.view(run).applies(entry, None)), None)
