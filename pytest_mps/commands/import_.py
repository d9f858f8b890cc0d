"""`pytest-mps import`"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_mps.commands.common import read_input, say
from pytest_mps.commands.locating import add_manifest_option, locate
from pytest_mps.importers.definitions import defined_tests
from pytest_mps.importers.found import FoundTests
from pytest_mps.importers.junit import looks_like_junit, read_junit
from pytest_mps.importers.results import looks_like_json, read_result_file
from pytest_mps.importers.text import read_text
from pytest_mps.manifest import moves, store
from pytest_mps.manifest.entries import Manifest
from pytest_mps.manifest.matching import Index
from pytest_mps.manifest.syntax import format_entry, parse_conditions
from pytest_mps.manifest.update import MAX_ID_CHARS
from pytest_mps.model.environment import Condition
from pytest_mps.model.errors import InputError
from pytest_mps.report.wording import MOVED, count, listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="an issue, log, JUnit file, result file or list; - is stdin"
    )
    parser.add_argument(
        "--as",
        dest="outcome",
        type=str.lower,
        choices=("crash", "fail", "timeout"),
        help="the outcome of ids that stand alone (default: what the text above them says, or else crash)",
    )
    parser.add_argument("--if", dest="conditions", metavar="CONDITIONS", help="add these, such as 'torch<2.14'")
    add_manifest_option(parser)


def run(args: argparse.Namespace) -> int:
    path, root = (args.manifest, args.manifest.parent) if args.manifest else locate(args)
    found_tests = FoundTests()
    conditions = parse_conditions(args.conditions) if args.conditions else ()
    for name in args.files:
        text = read_input(name)
        if looks_like_junit(text):
            read_junit(text, name, root, found_tests)
        elif looks_like_json(text):
            read_result_file(text, name, found_tests)
        else:
            read_text(text, root, found_tests, args.outcome)
    if not found_tests.mentions and not found_tests.skipped:
        raise InputError(f"{', '.join(args.files)}: no test id found. One looks like tests/test_x.py::test_y[mps].")
    moved = _follow_moves(found_tests, root)
    added = store.edit(path, lambda manifest: _with_mentions(manifest, found_tests, conditions)).added
    say([f"Imported {count(len(added), 'entry', 'entries')} into {path}" + (":" if added else ".")])
    say(f"  {format_entry(entry)}" for entry in added)
    say(listing(MOVED, [f"{old} -> {new}" for old, new in moved.items()]))
    say(_skipped(found_tests))
    if added:
        say(["Next, on a Mac or in CI: pytest --device=mps --mps-update"])
    return 0


def _follow_moves(found_tests: FoundTests, root: Path) -> dict[str, str]:
    """Give the tests of an old list the ids that they have in the checkout now."""
    mentions = found_tests.mentions
    listed = Manifest(tuple(mention.entry() for mention in mentions.values()))
    moved = moves.find(listed, defined_tests(root, mentions))
    followed = zip(moves.retargeted(listed, moved).entries, mentions.values(), strict=True)
    found_tests.mentions = {entry.target: mention._replace(nodeid=entry.target) for entry, mention in followed}
    return moved


def _with_mentions(manifest: Manifest, found_tests: FoundTests, conditions: tuple[Condition, ...]) -> Manifest:
    index, new = Index(manifest.entries), []
    for nodeid, mention in found_tests.mentions.items():
        if len(nodeid) > MAX_ID_CHARS:
            found_tests.skip(nodeid[:120], f"ids longer than {MAX_ID_CHARS:,} characters")
        elif any(
            entry.outcomes != ("isolate",) and (not conditions or entry.conditions in ((), conditions))
            for entry in index.exact(nodeid)
        ):
            found_tests.skip(nodeid, "already listed")
        else:
            new.append(mention.entry()._replace(conditions=conditions))
    return replace(manifest, entries=(*manifest.entries, *new))


def _skipped(found_tests: FoundTests) -> Iterator[str]:
    for reason, things in found_tests.skipped.items():
        rows = [thing for thing in things if reason.startswith(("already", "ids")) or thing not in found_tests.mentions]
        if rows and reason.startswith("passed"):
            yield f"Skipped {len(rows):,} ({reason})."
        else:
            yield from listing(f"Skipped {len(rows):,} ({reason})", rows)
