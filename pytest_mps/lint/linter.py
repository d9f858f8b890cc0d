"""Linting a set of files. Code that the project only calls or imports under a guard is guarded too."""

import ast
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from pytest_mps.findings.project import Project, python_files
from pytest_mps.findings.scopes import MODULE, Scope
from pytest_mps.findings.source import UNREADABLE, Source
from pytest_mps.lint.callers import Callers
from pytest_mps.lint.conditions import Reach
from pytest_mps.lint.rules import Hit
from pytest_mps.lint.walk import Walk
from pytest_mps.model.finding import LIBRARY, LINT, TEST, Finding
from pytest_mps.model.releases import NEWEST, Release

_MOST_CALLERS = 10


def library_files(paths: Iterable[Path], project: Project) -> list[str]:
    """Return the Python files under `paths`, without test code, hidden folders, builds and environments."""
    return [filename for filename in python_files(paths) if project[filename] != TEST]


def top_package(path: Path) -> Path:
    """Return the outermost package that a file or folder is in, or else itself."""
    while (path.parent / "__init__.py").exists() and path.parent != path:
        path = path.parent
    return path


def lint(filenames: Sequence[str], project: Project, releases: Collection[Release]) -> list[Finding]:
    """Return the findings in some files, suspicions included. The rest of their packages is read for guards."""
    packages = {top_package(Path(filename)) for filename in filenames}
    walks, findings = {}, []
    for filename in {*filenames, *library_files(packages, project)}:
        try:
            walks[filename] = Walk(project.source(filename) or Source(Path(filename).read_bytes()))
        except (OSError, *UNREADABLE) as error:
            findings += [_unreadable(project.shown(filename), error)] if filename in filenames else []
    callers, own_names = Callers(walks, packages), {package.stem for package in packages}
    for filename in filenames:
        for hit, scope, reach in walks[filename].hits if filename in walks else ():
            holds = not hit.releases or any(min(release, NEWEST) in hit.releases for release in releases)
            if holds and not (hit.rule == "cuda-package" and hit.op in own_names):
                is_certain = hit.is_certain and reach is Reach.SURELY and _is_unguarded(hit, scope, callers)
                is_certain = is_certain and not (hit.releases and min(releases) > NEWEST)
                found = _finding(hit, filename, project)._replace(suspicion=not is_certain)
                findings.append(_with_callers(found, walks, project) if hit.rule == "device-picker" else found)
    return _one_for_each_cause(findings, project, filenames)


def _is_unguarded(hit: Hit, scope: Scope, callers: Callers) -> bool:
    """Return whether nothing outside a hit's function keeps a Mac from it. No flag makes a picker pick MPS."""
    if hit.rule == "hard-coded-cuda" and _class_tests_for_cuda(scope):
        return False
    return callers.reach(scope) >= (Reach.MAYBE if hit.rule == "device-picker" else Reach.SURELY)


def _class_tests_for_cuda(scope: Scope) -> bool:
    """Return whether a method's class asks for CUDA anywhere, and so may see to it that the method is not called."""
    owner = scope.parent
    nodes = ast.walk(owner.node) if owner and isinstance(owner.node, ast.ClassDef) else ()
    return any(scope.imported_name(node) == "torch.cuda.is_available" for node in nodes)


def _finding(hit: Hit, filename: str, project: Project) -> Finding:
    source = project.source(filename)
    assert source is not None
    origins = (project.related(filename, hit.origin[0].lineno, hit.origin[1]),) if hit.origin else ()
    ignored = any(source.is_ignored(origin.line, hit.rule) for origin in origins)
    details = {"op": hit.op, "note": hit.note, "fix": hit.fix, "origins": origins, "ignored": ignored}
    found = project.finding(filename, source.span_of(hit.node), hit.rule, role=LIBRARY, finder=LINT, **details)
    return found._replace(releases=tuple(map(str, sorted(hit.releases))))


def _with_callers(picker: Finding, walks: dict[str, Walk], project: Project) -> Finding:
    """Add the lines that call a picker's function, since they are where a Mac gets the CPU."""
    calls = sorted((name, line) for name, walk in walks.items() if (line := walk.first_calls.get(picker.function)))
    return picker._replace(origins=tuple(project.related(*call, "It is called at") for call in calls[:_MOST_CALLERS]))


def _unreadable(path: str, error: BaseException) -> Finding:
    cause = getattr(error, "msg", None) or getattr(error, "strerror", None) or str(error) or "it is nested too deeply"
    line, column = (getattr(error, name, None) or 1 for name in ("lineno", "offset"))
    note = f"It does not parse: {cause}."
    return Finding(path, line, LIBRARY, kind="unreadable", note=note, column=column, function=MODULE, finder=LINT)


def _one_for_each_cause(findings: list[Finding], project: Project, filenames: Sequence[str]) -> list[Finding]:
    sources = {project.shown(filename): project.source(filename) for filename in filenames}
    kept, seen = [], set[tuple[str, int, str]]()
    for finding in sorted(
        findings, key=lambda finding: (finding.ignored, finding.suspicion, *finding.lines[0], finding.column)
    ):
        source = sources[finding.path]
        starts = [source.statement_at(line).start if source else 0 for _, line in finding.lines]
        # The dtype of one default argument may be used on many lines.
        is_shared = finding.kind == "unsupported-dtype" and not finding.ignored
        causes = {(finding.path, start, finding.kind) for start in (starts if is_shared else starts[:1])}
        kept += [finding] if seen.isdisjoint(causes) else []
        seen |= causes
    return sorted(kept)
