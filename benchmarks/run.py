"""Runs the benchmarks. `make bench` installs what they need."""

import argparse
import tempfile
from importlib.metadata import version
from pathlib import Path

import auditing
import manifest
import memory
import overheads
import page
import peers
import updating

BENCHMARKS = {
    function.__name__: function
    for function in (
        *(peers.tiny, peers.kornia, memory.memory, peers.aborting, peers.listed),
        *(overheads.inactive, overheads.scale, overheads.tracer, updating.recording, updating.importing),
        *(auditing.audit, auditing.lint, manifest.matching, page.page),
    )
}
_PACKAGES = ("pytest", "torch", "pytest-xdist", "pytest-forked", "pytest-isolate", "pytest-isolated")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=7, help="default: 7")
    parser.add_argument("--kornia", type=Path, metavar="FOLDER", help="a checkout of github.com/kornia/kornia")
    parser.add_argument("--quick", action="store_true", help="leave out the peers that start a process for each test")
    args = parser.parse_args()
    if args.quick:
        peers.SLOW_PEERS.clear()
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    print(", ".join(f"{name} {version(name)}" for name in _PACKAGES))
    # In this order: a run inherits our peak memory, which `matching` raises.
    for name in (name for name in BENCHMARKS if name in (args.names or BENCHMARKS)):
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            folder = args.kornia if name in ("kornia", "listed", "memory", "audit", "lint") else Path(scratch)
            for line in BENCHMARKS[name](folder, args.rounds) if folder else ["left out: give --kornia=FOLDER"]:
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
