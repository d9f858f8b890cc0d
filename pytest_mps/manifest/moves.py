"""Finding where listed tests have gone, after a move of their file or folder, or a rename of their class."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple, TypeVar

from pytest_mps.manifest.editing import Swap, swap_entries
from pytest_mps.manifest.entries import Entry, Manifest
from pytest_mps.manifest.matching import Expectations, Index, enclosing, file_id, function_id, lies_under, normal_target
from pytest_mps.manifest.verdict import explains
from pytest_mps.model.records import Record
from pytest_mps.system.git import History

# The new target for each old one.
Moves = Mapping[str, str]
_Score = TypeVar("_Score", bound=tuple[int, ...])


class Collected(NamedTuple):
    """What a collection has found. Paths are relative to the rootdir."""

    rootdir: str
    nodeids: Collection[str]
    # The files of which every test is among `nodeids`.
    whole_files: Collection[str]
    # The folders of which every file is.
    whole_folders: Sequence[str]


def find(manifest: Manifest, collected: Collected) -> dict[str, str]:
    """Return the moves of the entries whose file, folder or class is gone, and which fit exactly one other."""
    by_path = defaultdict(list)
    for entry in manifest.entries:
        if "::" in entry.target or not entry.prefix or entry.target.endswith("/"):
            by_path[_path(entry)].append(entry)
    finder, moves = _Finder(manifest, collected), {}
    for path, entries in by_path.items():
        if path in collected.whole_files:
            moves.update(finder.moves_to(path, entries))
        elif not os.path.lexists(os.path.join(collected.rootdir, path)) and (new := finder.new_path(entries)):
            moves.update(finder.moves_to(new, entries))
            # The file may have been split.
            for entry in [entry for entry in entries if normal_target(entry) not in moves and "::" in entry.target]:
                moves.update(finder.moves_to(finder.best_path([entry]) or new, [entry]))
    claims = Counter(moves.values())
    return {old: new for old, new in moves.items() if claims[new] == 1}


class _Fit(NamedTuple):
    """How well a file fits the entries of one that is gone. The earlier field counts more."""

    has_its_name: bool
    functions_in_their_classes: int
    functions: int
    common_folders: int
    ids: int


class _Finder:
    """Compares the entries of a file or class that is gone with the collected tests.

    Where git remembers the old one, what existed beside it is not its new name.
    """

    def __init__(self, manifest: Manifest, collected: Collected) -> None:
        self._index = Index(manifest.entries)
        self._collected = collected
        self._history = History(collected.rootdir)
        self._listed_classes = {_parent(normal_target(entry)) for entry in manifest.entries}

    @cached_property
    def _ids_in(self) -> dict[str, list[str]]:
        by_file = defaultdict(list)
        for nodeid in self._collected.nodeids:
            by_file[file_id(nodeid)].append(nodeid)
        return by_file

    @cached_property
    def _places(self) -> set[str]:
        """The tests, and the functions, classes, files and folders that hold one."""
        return {*self._collected.nodeids, *(place for nodeid in self._collected.nodeids for place in enclosing(nodeid))}

    @cached_property
    def _places_named(self) -> dict[str, list[str]]:
        """Those places, by their last part."""
        by_name = defaultdict(list)
        for place in self._places:
            if place == function_id(place):
                by_name[_name(place)].append(place)
        return by_name

    def _has(self, entry: Entry, target: str) -> bool:
        """Return whether an entry would have a function under this target."""
        if entry.prefix and "::" in target:
            return any(nodeid.startswith(target) for nodeid in self._ids_in.get(file_id(target), ()))
        return function_id(target).rstrip("/") in self._places

    def new_path(self, entries: Sequence[Entry]) -> str | None:
        """Return the new name of the entries' file or folder: git's, or else the one that fits best."""
        renamed = self._history.new_name(_path(entries[0]))
        return (renamed if renamed in self._places else None) if renamed else self.best_path(entries)

    def best_path(self, entries: Sequence[Entry]) -> str | None:
        """Return the one file or folder that fits best. It must have half of the listed functions."""
        path = _path(entries[0])
        inner = {function_id(normal_target(entry))[len(path) :]: entry for entry in entries if _names_tests(entry)}
        with_function: Counter[str] = Counter()
        for tail, entry in inner.items():
            if entry.prefix:
                with_function.update(file for file in self._ids_in if self._has(entry, file + tail))
            else:
                places = self._places_named.get(_name(tail), ())
                with_function.update({file_id(place) for place in places if _depth(place) == _depth(tail)})
        namesakes = [place for place in self._places_named.get(_name(path), ()) if "::" not in place]
        tails = [normal_target(entry)[len(path) :] for entry in entries]
        candidates = [
            file
            for file in {*with_function, *namesakes} - self._history.files_beside(path)
            if 2 * with_function[file] >= len(inner) and not all(self._index.exact(file + tail) for tail in tails)
        ]

        def fit(file: str) -> _Fit:
            in_their_classes = sum(self._has(entry, file + tail) for tail, entry in inner.items())
            ids = sum(file + tail in self._places for tail in tails)
            return _Fit(file in namesakes, in_their_classes, with_function[file], _common_end(path, file), ids)

        best = _single_best(candidates, fit)
        if best is None or lies_under(entries[0], self._collected.whole_folders):
            return best
        # A file that was not collected may fit as well, so one function's name is too little to go by.
        shares_class = any(_depth(tail) > 1 and self._has(entry, best + tail) for tail, entry in inner.items())
        return best if best in namesakes or shares_class or with_function[best] > 1 else None

    def moves_to(self, path: str, entries: Sequence[Entry]) -> dict[str, str]:
        """Return the moves of one file's entries to `path`, under new class names where the old ones are gone."""
        targets = {entry: path + normal_target(entry)[len(_path(entry)) :] for entry in entries}
        of_gone_classes: dict[str, dict[Entry, str]] = defaultdict(dict)
        for entry, target in targets.items():
            # An entry for a whole class looks like one for a function.
            owner = _parent(target) if _depth(target) > 1 else function_id(target)
            if "::" in owner and owner not in self._places:
                of_gone_classes[owner][entry] = target[len(owner) :]
        renamed = {old: new for old, tails in of_gone_classes.items() if (new := self._new_class(old, tails))}
        moves = {}
        for entry, target in targets.items():
            old = target if target in renamed else _parent(target)
            new = renamed.get(old, old) + target[len(old) :]
            if new != normal_target(entry) and self._has(entry, new) and not self._index.exact(new):
                moves[normal_target(entry)] = new
        return moves

    def _new_class(self, old: str, tails: Mapping[Entry, str]) -> str | None:
        """Return the one class of the same file that has most of the listed methods, and at least half of them."""
        methods = {function_id(old + tail)[len(old) :]: entry for entry, tail in tails.items() if tail.startswith("::")}
        if not methods and (any(tails.values()) or any(e.automatic or e.prefix for e in tails)):
            return None
        beside = self._history.classes_beside(_path(next(iter(tails))), _name(old))

        def fit(new: str) -> tuple[int, int]:
            ids = sum(new + tail in self._places for tail in tails.values())
            return sum(self._has(entry, new + method) for method, entry in methods.items()), ids

        # A class with entries of its own was there before.
        classes = {_parent(nodeid) for nodeid in self._ids_in.get(file_id(old), ())} - self._listed_classes
        new_ones = [new for new in classes if _depth(new) == _depth(old) and _name(new) not in beside]
        return _single_best([new for new in new_ones if (methods or beside) and 2 * fit(new)[0] >= len(methods)], fit)


def _path(entry: Entry) -> str:
    return file_id(normal_target(entry)).rstrip("/")


def _names_tests(entry: Entry) -> bool:
    """Return whether an entry says what its file holds. `a.py::*` and `a.py::test_*` fit any file."""
    name = entry.target.partition("::")[2]
    return bool(name) and not (entry.prefix and any(usual.startswith(name) for usual in ("test_", "Test")))


def _single_best(candidates: Iterable[str], score: Callable[[str], _Score]) -> str | None:
    ranked = sorted(((score(candidate), candidate) for candidate in candidates), reverse=True)
    return ranked[0][1] if ranked and (len(ranked) == 1 or ranked[0][0] > ranked[1][0]) else None


def _parent(target: str) -> str:
    """Return the class that a test is in, or else its file."""
    return function_id(target).rpartition("::")[0] or target


def _name(place: str) -> str:
    return place.rpartition("::" if "::" in place else "/")[2]


def _depth(target: str) -> int:
    return function_id(target).count("::")


def _common_end(path: str, other: str) -> int:
    """Return how many of their last parts two paths share."""
    pairs = zip(reversed(path.split("/")), reversed(other.split("/")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def retargeted(manifest: Manifest, moves: Moves) -> Manifest:
    """Return the manifest with the same entries in the same order, under their new targets."""
    entries = (entry._replace(target=moves.get(normal_target(entry), entry.target)) for entry in manifest.entries)
    return replace(manifest, entries=tuple(entries)) if moves else manifest


def follow(expectations: Expectations, moves: Moves) -> None:
    """Apply moves for the rest of a run."""
    if moves:
        expectations.use(retargeted(expectations.manifest, moves), moves.values())


def settled(manifest: Manifest, moves: Moves, records: Iterable[Record], devices: Iterable[str]) -> Manifest:
    """Return the manifest with the moves made for good.

    If no test of a moved file or class ends as listed, the match may be wrong. The entries that were tried then go, in
    every environment, since they hold for neither test.
    """
    if not moves:
        return manifest
    group_of = {new: file_id(old) if file_id(old) != file_id(new) else _parent(old) for old, new in moves.items()}
    moved = retargeted(manifest, moves)
    expectations, as_listed, refuted = Expectations(moved, devices), set(), defaultdict(set)
    for record in (record for record in records if record.outcome != "skip"):
        expectation = expectations.of(record.nodeid, record.environment, record.dtype)
        if expectation.entry and (group := group_of.get(normal_target(expectation.entry))):
            if explains(expectation, record):
                as_listed.add(group)
            else:
                refuted[group].add(expectation.entry)
    dropped = {entry for group in refuted.keys() - as_listed for entry in refuted[group]}
    swaps: list[Swap] = [
        ([old], []) for old, new in zip(manifest.entries, moved.entries, strict=True) if new in dropped
    ]
    return retargeted(swap_entries(manifest, swaps), moves)
