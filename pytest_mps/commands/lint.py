"""`pytest-mps lint`"""

import argparse
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from pytest_mps.commands.common import say
from pytest_mps.model import releases
from pytest_mps.model.errors import InputError
from pytest_mps.model.finding import BASELINE_NAME, PATCH_SUFFIXES
from pytest_mps.model.releases import Release
from pytest_mps.model.review import Review
from pytest_mps.report import publishing
from pytest_mps.report.wording import count

# The nearest folder with one of these is the project's root, as it is for pytest.
_ROOT_MARKS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py", ".git")
_TEST_FILES = ("test_*.py", "*_test.py")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="files or folders (default: this folder)")
    parser.add_argument("--update", action="store_true", help=f"accept the findings, by writing {BASELINE_NAME}")
    parser.add_argument("--suspicions", action="store_true", help="also show what may break; that never fails")
    parser.add_argument(
        "--mps-torch", metavar="RELEASE", help="as 2.9, or 2.8-2.16 (default: the installed one, or else the newest)"
    )
    parser.add_argument("--patch", type=Path, metavar="PATH", help="write the fixes that need no run, for git apply")
    parser.add_argument("--report", type=Path, metavar="PATH", help="write a .sarif, .txt, .md or .html report")


def run(args: argparse.Namespace) -> int:
    # Every command imports this module, and these are slow to load.
    from pytest_mps.findings.project import Project
    from pytest_mps.lint.linter import library_files
    from pytest_mps.lint.review import review
    from pytest_mps.report import concise
    from pytest_mps.report.digest import Digest
    from pytest_mps.report.ranking import Ranking, annotations

    paths = args.paths or [Path()]
    if missing := next((path for path in paths if not path.exists()), None):
        raise InputError(f"{missing}: no such file or folder. Name the library's source.")
    if args.report:
        publishing.require_known_format(args.report)
    if args.patch and args.patch.suffix.lower() not in PATCH_SUFFIXES:
        raise InputError(f"{args.patch}: end the patch's name in .patch or .diff.")
    root = _root_of(paths)
    project = Project(root, _TEST_FILES)
    if not (filenames := library_files(paths, project)):
        raise InputError(f"{paths[0]}: no Python file to check, test code aside. Name the library's source.")
    chosen, patched = _releases(args.mps_torch), list[str]()
    options = {"update": args.update, "suspicions": args.suspicions, "releases_are_named": bool(args.mps_torch)}
    result = review(filenames, project, root, chosen, None, **options)
    if args.patch:
        result, patched = _write_patch(args.patch, root, result, chosen)
    ranking = Ranking(audit=True)
    ranking.apply(result)
    say(concise.lines(ranking, with_known=False))
    for command in annotations(ranking.to_fix, str(root)):
        print(command)
    command = shlex.join(
        ["pytest-mps", "lint", *([f"--mps-torch={args.mps_torch}"] if args.mps_torch else []), "--update"]
    )
    say([f"Read {count(len(filenames), 'file')}.", *ranking.closing_lines(args.update, command)])
    say(patched)
    if args.report:
        publishing.write_report(Digest(ranking), args.report)
    return int(result.fails)


def _write_patch(path: Path, root: Path, result: Review, chosen: Sequence[Release]) -> tuple[Review, list[str]]:
    """Write the fixes that the lint alone bears out. Return the review with them, and the lines that tell of them."""
    from pytest_mps.patching import output
    from pytest_mps.patching.draft import Library
    from pytest_mps.patching.proof import Proof
    from pytest_mps.system import files

    files.require_writable(path, "the patch")
    library, findings = Library(root), [finding for finding in result.findings if finding.breaks_library]
    lint = output.linter_for(root, findings, chosen)
    cases = Proof(library, {}, lambda changed, tests, on_cpu: {}, lint, lambda line: None).prove(findings)
    return output.with_remedies(result, cases), output.write(path, library, cases)


def _releases(typed: str | None) -> tuple[Release, ...]:
    from importlib import metadata

    if typed is not None:
        return releases.parse(typed)
    installed = next(iter(metadata.distributions(name="torch")), None)
    return (max(Release.of(installed.version), releases.KNOWN[0]) if installed else releases.NEWEST,)


def _root_of(paths: list[Path]) -> Path:
    common = Path(os.path.commonpath([os.path.abspath(path) for path in paths]))
    for folder in (common, *common.parents):
        if any(os.path.lexists(folder / name) for name in (BASELINE_NAME, *_ROOT_MARKS)):
            return folder
    return Path.cwd() if common.is_relative_to(Path.cwd()) else common if common.is_dir() else common.parent
