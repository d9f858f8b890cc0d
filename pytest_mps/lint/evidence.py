"""What an audit's tests have shown, and from that, which public functions and classes work on a Mac."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

from pytest_mps.findings.source import Source
from pytest_mps.model.finding import Finding
from pytest_mps.model.review import BREAKS, NOT_CHECKED, STATUSES, WORKS, Support

_NOT_RUN = NOT_CHECKED, "no test ran it on the device"
_CALLS = (".forward", ".__call__")


@dataclass
class Evidence:
    """Paths are as findings have them."""

    findings: dict[tuple[str, int, str], Finding] = field(default_factory=dict)
    # The lines that have computed on the device in a test that passed.
    lines: set[tuple[str, int]] = field(default_factory=set)
    # For each file: the first line of a function, a status that one test has given it, and why.
    functions: dict[str, set[tuple[int, str, str]]] = field(default_factory=lambda: defaultdict(set))
    on_device: bool = False
    # Every test of the suite has run.
    whole: bool = False

    def statement_ran(self, path: str, lines: range) -> bool:
        return any((path, line) in self.lines for line in lines)

    def statuses(self, path: str, source: Source) -> dict[str, set[tuple[str, str]]]:
        """Return what the tests have shown of each function of a file, by its qualified name."""
        found = defaultdict(set)
        for line, status, why in self.functions.get(path, ()):
            found[source.scope_at(line).name].add((status, why))
        return found


def support_of(path: str, source: Source, evidence: Evidence, findings: Iterable[Finding]) -> Iterator[Support]:
    """Yield a row for each public function and class of a file."""
    seen = evidence.statuses(path, source)
    for finding in findings:
        if finding.path == path and finding._replace(ignored=False).breaks_library:
            seen[finding.function].add((BREAKS, finding.headline))
    for name, scope in sorted({scope.name: scope for scope in source.scope.children.values()}.items()):
        if _is_public(name, path, source):
            status, why = _verdict(set().union(*(seen[part.name] for part in (scope, *scope.descendants()))))
            # A class is there to be called, whatever its other methods do.
            calls = [method.name for method in scope.children.values() if method.name.endswith(_CALLS)]
            if status == WORKS and calls:
                status, why = _verdict(set().union(*(seen[method] for method in calls)))
            yield Support(path, name, status, why)


def _verdict(seen: set[tuple[str, str]]) -> tuple[str, str]:
    """Return a status and why. One test that breaks it outweighs all others, and one in which it works the rest."""
    return min(seen or [_NOT_RUN], key=lambda pair: (STATUSES.index(pair[0]), pair[1]))


def _is_public(name: str, path: str, source: Source) -> bool:
    """Return False for a name with an underscore, or that `__all__` leaves out. A private module is often exported."""
    match source.scope.assigned(ast.Name("__all__")):
        case [value] if isinstance(value.node, ast.List | ast.Tuple) and PurePath(path).stem != "__init__":
            return any(getattr(element, "value", None) == name for element in value.node.elts)
    return not name.startswith("_")
