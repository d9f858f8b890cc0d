"""`pytest-mps report`"""

import argparse
from pathlib import Path

from pytest_mps.commands.common import say
from pytest_mps.report import publishing
from pytest_mps.report.combining import digest_of
from pytest_mps.report.results import read_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS", help="files from --mps-results")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PATH", help="a .md or .html file")


def run(args: argparse.Namespace) -> int:
    publishing.require_known_format(args.output)
    digest = digest_of([read_results(file) for file in args.results])
    publishing.write_report(digest, args.output)
    if publishing.is_markdown(args.output):
        publishing.append_step_summary(digest)
    say([f"Wrote {args.output}"])
    return 0
