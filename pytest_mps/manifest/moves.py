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
    """Return the moves of the entries whose file or class is gone, and which fit exactly one other."""
    by_path = defaultdict(list)
    for entry in manifest.entries:
        if "::" in entry.target or not entry.prefix:
            by_path[file_id(normal_target(entry))].append(entry)
    finder, moves = _Finder(manifest, collected), {}
    for path, entries in by_path.items():
        if path in collected.whole_files:
            moves.update(finder.follow(entries, path))
        elif not os.path.lexists(os.path.join(collected.rootdir, path)) and (new := finder.new_path(path, entries)):
            moves.update(finder.follow(entries, new))
    claims = Counter(moves.values())
    return {old: new for old, new in moves.items() if claims[new] == 1}


class _Finder:
    """Compares the entries of a file or class that is gone with the tests that no entry lists."""

    def __init__(self, manifest: Manifest, collected: Collected) -> None:
        self._index = Index(manifest.entries)
        self._collected = collected
        self._listed_classes = {_parent(normal_target(entry)) for entry in manifest.entries}

    @cached_property
    def _ids_in(self) -> dict[str, list[str]]:
        by_file = defaultdict(list)
        for nodeid in self._collected.nodeids:
            by_file[file_id(nodeid)].append(nodeid)
        return by_file

    @cached_property
    def _classes(self) -> set[str]:
        return {_parent(nodeid) for nodeid in self._collected.nodeids}

    @cached_property
    def _unlisted(self) -> set[str]:
        """The unlisted tests, and the functions, classes, files and folders that hold one."""
        exact = self._index.exact
        nodeids = [nodeid for nodeid in self._collected.nodeids if not (exact(nodeid) or exact(function_id(nodeid)))]
        return {*nodeids, *(place for nodeid in nodeids for place in enclosing(nodeid))}

    @cached_property
    def _places_named(self) -> dict[str, list[str]]:
        """Those places, by their last part."""
        by_name = defaultdict(list)
        for place in self._unlisted:
            if place == function_id(place):
                by_name[_name(place)].append(place)
        return by_name

    def _has(self, entry: Entry, target: str) -> bool:
        """Return whether an entry would have an unlisted function under this target."""
        if entry.prefix:
            return any(nodeid.startswith(target) for nodeid in self._ids_in.get(file_id(target), ()))
        return function_id(target) in self._unlisted

    def new_path(self, path: str, entries: Sequence[Entry]) -> str | None:
        """Return the one file or folder that fits the entries of `path` best.

        It must have half of their functions. The same file name counts most, and then the same classes.
        """
        inner = {function_id(normal_target(entry))[len(path) :]: entry for entry in entries if "::" in entry.target}
        with_function: Counter[str] = Counter()
        for tail, entry in inner.items():
            if entry.prefix:
                with_function.update(file for file in self._ids_in if self._has(entry, file + tail))
            else:
                places = self._places_named.get(_name(tail), ())
                with_function.update({file_id(place) for place in places if _depth(place) == _depth(tail)})
        namesakes = [place for place in self._places_named.get(_name(path), ()) if "::" not in place]
        candidates = [file for file in {*with_function, *namesakes} if 2 * with_function[file] >= len(inner)]

        def score(file: str) -> tuple[int, ...]:
            in_same_class = sum(self._has(entry, file + tail) for tail, entry in inner.items())
            same_ids = sum(file + normal_target(entry)[len(path) :] in self._unlisted for entry in entries)
            return file in namesakes, in_same_class, with_function[file], _common_end(path, file), same_ids

        best = _single_best(candidates, score)
        if best is None or lies_under(entries[0], self._collected.whole_folders):
            return best
        # A file that was not collected may fit as well, so one function's name is too little to go by.
        shares_class = any(_depth(tail) > 1 and self._has(entry, best + tail) for tail, entry in inner.items())
        return best if best in namesakes or shares_class or with_function[best] > 1 else None

    def follow(self, entries: Sequence[Entry], path: str) -> dict[str, str]:
        """Return the moves of one file's entries to `path`, under new class names where the old ones are gone."""
        targets = {e: path + normal_target(e)[len(file_id(normal_target(e))) :] for e in entries}
        of_gone_classes: dict[str, dict[Entry, str]] = defaultdict(dict)
        for entry, target in targets.items():
            if _depth(target) > 1 and _parent(target) not in self._classes:
                of_gone_classes[_parent(target)][entry] = target[len(_parent(target)) :]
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
        methods = {function_id(old + tail)[len(old) :]: entry for entry, tail in tails.items()}

        def score(new: str) -> tuple[int, int]:
            same_ids = sum(new + tail in self._unlisted for tail in tails.values())
            return sum(self._has(entry, new + method) for method, entry in methods.items()), same_ids

        # A class with entries of its own was there before.
        classes = {_parent(nodeid) for nodeid in self._ids_in.get(file_id(old), ())} - self._listed_classes
        fitting = [new for new in classes if _depth(new) == _depth(old) and 2 * score(new)[0] >= len(methods)]
        return _single_best(fitting, score)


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

    If no test of a moved file or class ends as listed and some end otherwise, the match may be wrong. The entries
    that were tried then go, since they hold for neither test, and the others stay where they are.
    """
    if not moves:
        return manifest
    group_of = {new: file_id(old) if file_id(old) != file_id(new) else _parent(old) for old, new in moves.items()}
    moved = retargeted(manifest, moves)
    expectations, as_listed, refuted = Expectations(moved, devices), set(), defaultdict(set)
    for record in (record for record in records if record.outcome != "skip"):
        expectation = expectations.of(record.nodeid, record.environment, record.dtype)
        if expectation.entry and (group := group_of.get(normal_target(expectation.entry))):
            as_listed.add(group) if explains(expectation, record) else refuted[group].add(expectation.entry)
    dropped = {entry for group in refuted.keys() - as_listed for entry in refuted[group]}
    swaps: list[Swap] = [
        ([old], []) for old, new in zip(manifest.entries, moved.entries, strict=True) if new in dropped
    ]
    kept = {old: new for old, new in moves.items() if group_of[new] in as_listed or group_of[new] not in refuted}
    return retargeted(swap_entries(manifest, swaps), kept)
