"""`pytest-mps prune`"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from pytest_mps.commands.common import say
from pytest_mps.commands.locating import Location, add_manifest_option, locate, manifest_path
from pytest_mps.manifest import store, update
from pytest_mps.manifest.entries import Manifest
from pytest_mps.manifest.pruning import Inventory, prune
from pytest_mps.manifest.syntax import parse_conditions
from pytest_mps.model.errors import InputError
from pytest_mps.report.wording import describe_change

# All tests were collected, some files crashed on import, or there were no tests.
_COLLECTED = (0, 1, 5)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env", action="append", metavar="KEY=VALUE", help="retire the environments that match all of these instead"
    )
    parser.add_argument("pytest_args", nargs="*", metavar="-- PYTEST ARGS", help="such as --device=mps tests")
    add_manifest_option(parser)


def run(args: argparse.Namespace) -> int:
    collects = args.pytest_args or not args.env
    location = locate(args, args.pytest_args) if collects else None
    path = location.manifest if location else manifest_path(args)
    if not path.exists():
        raise InputError(f"{path}: no such file. Pass --manifest PATH.")
    store.load(path)  # A broken line is better reported now than after the collection.
    inventory = _collect(location, args.pytest_args) if location else None

    def change(manifest: Manifest) -> Manifest:
        manifest = _retire(manifest, " ".join(args.env)) if args.env else manifest
        return prune(manifest, inventory) if inventory else manifest

    say(describe_change(store.edit(path, change), path))
    return 0


def _retire(manifest: Manifest, text: str) -> Manifest:
    conditions = parse_conditions(text)
    retired = [env for env in manifest.environments if all(c.holds(env.as_dict()) for c in conditions)]
    if not retired:
        declared = "; ".join(map(str, manifest.environments)) or "none"
        raise InputError(f"--env {text} matches no @env line. The manifest has: {declared}.")
    return update.retire(manifest, retired)


def _collect(location: Location, pytest_args: list[str]) -> Inventory:
    with tempfile.TemporaryDirectory(prefix="pytest-mps-") as folder:
        file = Path(folder, "inventory.json")
        ours = ["--collect-only", "-qq", "-p", "pytest_mps.commands.prune_plugin"]
        ours += [f"--mps-manifest={location.manifest}", f"--rootdir={location.rootdir}"]
        command = [sys.executable, "-m", "pytest", *ours, f"--inventory-for-prune={file}", *pytest_args]
        pytest = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        if pytest.returncode not in _COLLECTED or not file.exists():
            say(pytest.stdout.decode(errors="replace").strip().splitlines()[-30:])
            raise InputError(f"collection ended with exit {pytest.returncode}, so nothing was pruned. Fix the above.")
        inventory = Inventory(**json.loads(file.read_text(encoding="ascii")))
    if inventory.partial:
        raise InputError("pruning needs whole files. Leave out node ids, --lf and --sw.")
    return inventory
