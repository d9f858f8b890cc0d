"""`pytest-mps explain`"""

import argparse
import json

from pytest_mps.commands.common import read_input, say
from pytest_mps.model.advice import next_step
from pytest_mps.model.causes import classify
from pytest_mps.model.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="an error or log (default: stdin)")
    parser.add_argument("--json", action="store_true", help="print one object with kind, op and next_step")


def run(args: argparse.Namespace) -> int:
    text = read_input(args.file)
    if not text.strip():
        raise InputError("nothing to explain. Name a file, or pipe an error message in.")
    cause, advice = classify(text), next_step(text)
    if args.json:
        print(json.dumps({"kind": cause.kind, "op": cause.op, "next_step": advice}))
    else:
        say([f"kind: {cause.kind}", *([f"operator: {cause.op}"] if cause.op else []), f"next: {advice}"])
    return 0
