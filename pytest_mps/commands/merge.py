"""`pytest-mps merge`"""

import argparse
from pathlib import Path

from pytest_mps.commands.common import say
from pytest_mps.commands.locating import add_manifest_option, manifest_path
from pytest_mps.manifest import store, update
from pytest_mps.report.combining import require_one_commit, runs_of, what_is_missing
from pytest_mps.report.results import read_results
from pytest_mps.report.wording import describe_change, listing, why_unexplained


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS", help="files from --mps-results")
    parser.add_argument("--keep-envs", action="store_true", help="keep the older environment after an upgrade")
    add_manifest_option(parser)


def run(args: argparse.Namespace) -> int:
    path = manifest_path(args)
    results = [read_results(file).require_device_outcomes() for file in args.results]
    require_one_commit(results)
    runs = runs_of(results)
    change = store.edit(path, lambda manifest: update.update(manifest, runs, args.keep_envs), merging=True)
    say(describe_change(change, path))
    unexplained = update.unexplained(change.after, runs)
    say(listing("Not recorded", [f"{record.nodeid}  {why_unexplained(record)}" for record in unexplained]))
    faults = sorted({nodeid for result in results for nodeid, _, _ in result.faults})
    say(listing("Faults outside tests, which cannot be listed in the manifest", faults))
    missing = what_is_missing(results)
    say(listing("Incomplete, so the tests that did not run keep their entries", missing))
    added = [env for env in change.after.environments if env not in change.before.environments]
    for old in (env for env in change.after.environments if missing and any(new.is_upgrade_of(env) for new in added)):
        say([f"An incomplete run replaces no environment. After a whole one: pytest-mps prune --env '{old}'"])
    return 1 if unexplained or faults or missing else 0
