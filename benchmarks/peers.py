"""pytest-mps beside plain pytest and its peers."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import suites
from measuring import Contender, race

_OURS = {"pytest-mps, fork": "-p mps --mps-start=fork", "pytest-mps, spawn": "-p mps --mps-start=spawn"}
_XDIST = {"xdist -n 1": "-p xdist -n 1 --max-worker-restart=1000"}
# These start a process for each test.
SLOW_PEERS = {
    "pytest-forked": "-p pytest_forked --forked",
    "pytest-isolate": "-p pytest_isolate --isolate",
    "pytest-isolated": "-p isolated --isolated",
}
_KORNIA_FOLDERS = ("color", "enhance", "filters", "losses", "metrics", "morphology")


def _compare(folder: Path, rounds: int, limit: float, *args: str, aborts_among: int = 0) -> Iterator[str]:
    plain = Contender("plain pytest" + (", no aborts" if aborts_among else ""), args)
    # Through the environment, so that a peer's own subprocesses load it too.
    others = [Contender(name, args, {"PYTEST_ADDOPTS": options}) for name, options in (_OURS | _XDIST).items()]
    others += [Contender(name, args, {"PYTEST_ADDOPTS": options}, budget=30) for name, options in SLOW_PEERS.items()]
    if aborts_among:
        expected = suites.with_aborts(aborts_among)
        others = [replace(other, environ={**other.environ, "ABORT": "1"}, expected=expected) for other in others]
    race(folder, [plain, *others], rounds, limit)
    for contender in (plain, *others):
        yield f"{contender.name}: {contender.describe(plain)}"
    if failed := [other.name for other in others if other.name in _OURS and other.trouble]:
        raise SystemExit(f"No figure for {' and '.join(failed)}.")


def tiny(folder: Path, rounds: int) -> Iterator[str]:
    """2,000 tiny torch tests; short runs, so more rounds"""
    return _compare(suites.write(folder, 2000), 2 * rounds + 1, 60)


def waiting(folder: Path, rounds: int) -> Iterator[str]:
    """400 tests that wait 50 ms, of which 8 abort"""
    return _compare(suites.write(folder, 400, suites.WAITING), rounds, 60, aborts_among=400)


def aborting(folder: Path, rounds: int) -> Iterator[str]:
    """1,000 tiny torch tests, of which 20 abort"""
    return _compare(suites.write(folder, 1000), rounds, 60, aborts_among=1000)


def kornia(checkout: Path, rounds: int) -> Iterator[str]:
    """Six of kornia's test folders"""
    folders = (f"tests/{name}" for name in _KORNIA_FOLDERS)
    return _compare(checkout, rounds, 75, *folders, "--device=cpu", "--dtype=float32")
