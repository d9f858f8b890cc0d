"""Joins the lint's findings with an audit's, and sets them against the ignore comments and the baseline."""

import ast
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pytest_mps.findings import baseline
from pytest_mps.findings.baseline import Baseline, Key
from pytest_mps.findings.project import Project
from pytest_mps.findings.scopes import MODULE
from pytest_mps.findings.source import Ignore, Source
from pytest_mps.lint.evidence import Evidence, support_of
from pytest_mps.lint.linter import lint
from pytest_mps.model.finding import BASELINE_NAME, LIBRARY, LINT, UNUSED_IGNORE, Finding
from pytest_mps.model.kinds import KINDS
from pytest_mps.model.releases import Release
from pytest_mps.model.review import NOT_CHECKED, Review, Support
from pytest_mps.system import files

# These raise on a Mac, so a statement that has run on the device is cleared of them.
_RAISING = ("unsupported-dtype", "missing-op", "hard-coded-cuda")
# No run finds these, so the source alone shows that an ignore of them is unused.
_ONLY_IN_SOURCE = ("device-picker", "cuda-autocast", "cuda-package", "load-location")


def read_baseline(path: Path) -> Baseline:
    return baseline.parse(files.decode(files.read_bytes(path), str(path)) if path.exists() else "", str(path))


def review(
    filenames: Sequence[str],
    project: Project,
    root: Path,
    releases: Collection[Release],
    evidence: Evidence | None = None,
    *,
    update: bool = False,
    suspicions: bool = False,
    releases_are_named: bool = False,
) -> Review:
    """Review some files, with an audit's evidence if there is any. With `update`, write the baseline."""
    sources = {project.shown(filename): project.source(filename) for filename in filenames}
    linted, ran = lint(filenames, project, releases), evidence or Evidence()
    findings = _joined([f for f in linted if suspicions or not f.suspicion], list(ran.findings.values()), sources)
    before = read_baseline(root / BASELINE_NAME)
    sight = _Sight(root, sources, ran)
    after = before.updated(findings, lambda key: sight.could_see(key) and not before.holds_others(key, releases))
    after = after._replace(releases=before.releases.union(releases if releases_are_named else ()))
    if update and (after != before or not (root / BASELINE_NAME).exists()):
        _write(root / BASELINE_NAME, after)
    shown = [f for f in (after if update else before).marked(findings) if not _is_cleared(f, sources, ran)]
    support: list[Support] = []
    for filename in filenames:
        if source := project.source(filename):
            path = project.shown(filename)
            support += support_of(path, source, ran, shown) if evidence else ()
            if source.ignores:
                own = [finding for finding in (*linted, *ran.findings.values()) if finding.ignored]
                shown += _unused_ignores(filename, source, project, own, ran)
    fixed = tuple(map(str, sorted(before.counts - after.counts)))
    return Review(tuple(shown), fixed, tuple(support), checked_nothing=evidence is not None and not ran.on_device)


def _write(path: Path, known: Baseline) -> None:
    try:
        files.replace_text(path.resolve(), "".join(f"{line}\n" for line in known.lines()))
    except OSError as error:
        raise files.unwritable(path, "the baseline", error) from None


def _statement(path: str, line: int, sources: dict[str, Source | None]) -> range:
    source = sources.get(path)
    return source.statement_at(line) if source else range(line, line + 1)


def _joined(linted: list[Finding], of_run: list[Finding], sources: dict[str, Source | None]) -> list[Finding]:
    """Return both kinds of findings. What both have found has the run's details, and is listed as the lint's."""
    waiting = {(f.path, _statement(f.path, f.line, sources).start, f.kind): f for f in of_run}
    joined = []
    for finding in linted:
        keys = ((path, _statement(path, line, sources).start, finding.kind) for path, line in finding.lines)
        twin = next((waiting.pop(key) for key in keys if key in waiting), None)
        joined.append(twin._replace(finder=LINT, function=finding.function) if twin else finding)
    return [*joined, *waiting.values()]


def _is_cleared(finding: Finding, sources: dict[str, Source | None], ran: Evidence) -> bool:
    if finding.kind not in _RAISING or finding.identity in ran.findings:
        return False
    return ran.statement_ran(finding.path, _statement(finding.path, finding.line, sources))


class _Sight:
    """Tells whether this review would have found what an entry of the baseline stands for."""

    def __init__(self, root: Path, sources: dict[str, Source | None], ran: Evidence) -> None:
        self._root, self._sources, self._ran = root, sources, ran

    def could_see(self, key: Key) -> bool:
        if (source := self._sources.get(key.path)) is None:
            return not (self._root / key.path).exists()
        if key.finder == LINT or key.function not in (MODULE, *(scope.name for scope in source.scope.descendants())):
            return True
        if not (self._ran.whole and self._ran.on_device):
            return False
        # The line of a constant or a buffer is met by whatever uses it.
        statuses = self._ran.statuses(key.path, source)
        owner, _, name = key.function.rpartition(".")
        if key.function == MODULE or name == "__init__":
            prefix = owner and f"{owner}."
            seen = set().union(*(found for function, found in statuses.items() if function.startswith(prefix)))
        else:
            seen = statuses[key.function]
        return any(status != NOT_CHECKED for status, _ in seen)


def _unused_ignores(
    filename: str, source: Source, project: Project, ignored: list[Finding], ran: Evidence
) -> Iterator[Finding]:
    path = project.shown(filename)
    uses = [(line, finding.kind) for finding in ignored for where, line in finding.lines if where == path]
    for ignore in source.ignores:
        if unknown := [rule for rule in ignore.rules if rule not in KINDS]:
            note = f"There is no rule {unknown[0]!r}."
        elif not any(ignore.covers(*use) for use in uses) and _would_have_been_used(ignore, path, source, ran):
            note = "Nothing is found here."
        else:
            continue
        yield project.finding(filename, ignore.span, UNUSED_IGNORE, role=LIBRARY, note=note, finder=LINT)._replace(
            ignored=False
        )


def _would_have_been_used(ignore: Ignore, path: str, source: Source, ran: Evidence) -> bool:
    """Return whether this review would have found whatever an ignore may be meant for."""
    if ignore.rules and all(rule in _ONLY_IN_SOURCE for rule in ignore.rules):
        return True
    around = [node for node in source.statements_around(ignore.span.line)[-1:] if node.lineno in ignore.lines]
    is_inert = all(isinstance(node, ast.Pass | ast.Break | ast.Continue) for node in around)
    return is_inert or (ran.whole and ran.statement_ran(path, ignore.lines))
