"""The patch as a file, the lines that tell of it, and the review that holds each fix beside its finding."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from pytest_mps.findings.project import Project
from pytest_mps.lint.linter import lint
from pytest_mps.model.finding import LEFT_OUT, PROVED, UNPROVED, Edit, Finding, Remedy
from pytest_mps.model.paths import shown_path
from pytest_mps.model.plaintext import printable
from pytest_mps.model.releases import Release
from pytest_mps.model.review import Review
from pytest_mps.patching.draft import Draft, Library, by_file
from pytest_mps.patching.files import in_order
from pytest_mps.patching.proof import Case, Lint
from pytest_mps.patching.site import CAVEATS
from pytest_mps.report.wording import count
from pytest_mps.system import files

_HEADINGS = {PROVED: "Fixed and proved", UNPROVED: "Fixed, unproved", LEFT_OUT: "Left out"}


def linter_for(root: Path, findings: Sequence[Finding], releases: Sequence[Release]) -> Lint:
    """Return a function that lints the files of some findings, given changed contents."""
    filenames = sorted({str(root / finding.path) for finding in findings})

    def run(changed: Mapping[str, bytes]) -> list[Finding]:
        project = Project(root)
        project.changed = changed
        return [finding for finding in lint(filenames, project, releases) if not finding.suspicion]

    return run


def _remedy(cases: Sequence[Case]) -> Remedy:
    """Return what the patch does about the causes of one finding."""
    fixes = [case.fixes[0] for case in cases if case.is_applied]
    if left := next((case for case in cases if case.is_open), None):
        return Remedy(LEFT_OUT, left.why_not + " The patch mends another cause on this line." * bool(fixes))
    tests = {test for case in cases for test in case.proved_by}
    status = PROVED if tests else UNPROVED
    if not fixes:
        return Remedy(status, "Another fix mends it.")
    evidence = f"{count(len(tests), 'test')} met it." if tests else "No test that passes reliably meets it."
    caveats = (caveat for caveat in CAVEATS if any(caveat in fix.caveat for fix in fixes))
    changed = by_file(fixes).items()
    edits = (
        Edit(file.path, *file.position(change.start), *file.position(change.end), file.text_of(change))
        for file, changes in changed
        for change in in_order(changes)
    )
    diff = b"".join(line for file, changes in changed for line in file.diff(changes, context=0))
    return Remedy(status, " ".join((evidence, *caveats)), diff.decode(errors="replace"), tuple(edits))


def _by_finding(cases: Sequence[Case]) -> list[list[Case]]:
    ordered = sorted(cases, key=lambda case: case.finding.identity)
    return [list(group) for _, group in groupby(ordered, key=lambda case: case.finding.identity)]


def with_remedies(review: Review, cases: Sequence[Case]) -> Review:
    """Return a review with a remedy for each finding of the library, and the findings that fixes have uncovered."""
    findings = {finding.identity: finding for finding in review.findings}
    for group in _by_finding(cases):
        first = group[0].finding
        findings[first.identity] = findings.get(first.identity, first)._replace(remedy=_remedy(group))
    return review._replace(findings=tuple(findings.values()))


def _lines(groups: Sequence[Sequence[Case]]) -> Iterator[str]:
    remedies = [(group[0], _remedy(group)) for group in groups]
    for status, heading in _HEADINGS.items():
        if rows := [(case, remedy) for case, remedy in remedies if remedy.status == status]:
            yield f"{heading} ({len(rows):,}):"
            for case, remedy in rows:
                uncovered = ", uncovered by a fix" if case.is_uncovered else ""
                yield f"  {case.finding.place}: {case.finding.kind}{uncovered}. {remedy.note}"


def write(path: Path, library: Library, cases: Sequence[Case]) -> list[str]:
    """Write the patch, under comments that list its fixes. Return those, and what to do next."""
    applied, groups = [case.fixes[0] for case in cases if case.is_applied], _by_finding(cases)
    lines = list(_lines(groups))
    head = "".join(f"# {printable(line)}\n" for line in ("MPS patch", *lines)).encode()
    try:
        files.replace_bytes(path.resolve(), head + b"".join(Draft(library, applied).diff()))
    except OSError as error:
        raise files.unwritable(path, "the patch", error) from None
    shown = shown_path(path.absolute(), library.root)
    if not applied:
        return [*lines, f"There is nothing to apply, so {shown} holds no change."]
    mended = sum(not any(case.is_open for case in group) for group in groups)
    return [
        *lines,
        f"{shown} mends {mended:,} of {count(len(groups), 'finding')}.",
        f"Read it, and then in the rootdir: git apply {shlex.quote(shown)}",
    ]
