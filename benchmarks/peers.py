"""pytest-mps beside plain pytest and its peers."""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import suites
from measuring import Contender, Outcomes, outcomes_in, race, run_pytest

_OURS = {"pytest-mps, fork": "-p mps --mps-start=fork", "pytest-mps, spawn": "-p mps --mps-start=spawn"}
_XDIST = {"xdist -n 1": "-p xdist -n 1 --max-worker-restart=1000"}
# These start a process for each test.
SLOW_PEERS = {
    "pytest-forked": "-p pytest_forked --forked",
    "pytest-isolate": "-p pytest_isolate --isolate",
    "pytest-isolated": "-p isolated --isolated",
}
KORNIA_ARGS = (
    *(f"tests/{name}" for name in ("color", "enhance", "filters", "losses", "metrics", "morphology")),
    *("--device=cpu", "--dtype=float32"),
)
# The commit to compare the cost of listed crashes with, and their number.
_RELEASED, _LISTED = "06cbb36", 20


def _contenders(ways: Mapping[str, str], args: tuple[str, ...] = (), **environ: str) -> list[Contender]:
    """Options go through the environment, so that a peer's own subprocesses load it too."""
    return [Contender(name, args, {"PYTEST_ADDOPTS": options, **environ}) for name, options in ways.items()]


def _compare(folder: Path, rounds: int, limit: float, *args: str, aborts_among: int = 0) -> Iterator[str]:
    plain = Contender("plain pytest" + (", no aborts" if aborts_among else ""), args)
    others = _contenders(_OURS | _XDIST, args) + [replace(peer, budget=30) for peer in _contenders(SLOW_PEERS, args)]
    if aborts_among:
        expected = suites.with_aborts(aborts_among)
        others = [replace(other, environ={**other.environ, "ABORT": "1"}, expected=expected) for other in others]
    return _results(folder, [plain, *others], rounds, limit)


def _results(folder: Path, contenders: list[Contender], rounds: int, limit: float) -> Iterator[str]:
    race(folder, contenders, rounds, limit)
    for contender in contenders:
        yield f"{contender.name}: {contender.describe(contenders[0])}"
    if failed := [other.name for other in contenders if other.name in _OURS and other.trouble]:
        raise SystemExit(f"No figure for {' and '.join(failed)}.")


def tiny(folder: Path, rounds: int) -> Iterator[str]:
    """2,000 tiny torch tests; short runs, so more rounds"""
    return _compare(suites.write(folder, 2000), 2 * rounds + 1, 60)


def aborting(folder: Path, rounds: int) -> Iterator[str]:
    """1,000 tiny torch tests, of which 20 abort"""
    return _compare(suites.write(folder, 1000), rounds, 90, aborts_among=1000)


def _released(folder: Path) -> str:
    """Unpack the released package into a folder, for PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", _RELEASED, "pytest_mps"], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return str(folder)


def listed(checkout: Path, rounds: int) -> Iterator[str]:
    """Listed crashes by spawn, with all of kornia collected and few of its tests run"""
    args = ("tests", "--device=cpu", "--dtype=float32", "-k", "test_smoke and (filters or color or losses)")
    with tempfile.TemporaryDirectory() as scratch:
        spawn = _OURS["pytest-mps, spawn"]
        output = run_pytest(checkout, [*args, "-rp"], {"PYTEST_ADDOPTS": spawn})[1]
        by_file = {nodeid.partition("::")[0]: nodeid for nodeid in re.findall(r"^PASSED (\S+)$", output, re.MULTILINE)}
        crashes, folder = list(by_file.values())[:_LISTED], Path(scratch)
        (folder / "crashes.txt").write_text("".join(f"{nodeid}  crash\n" for nodeid in crashes))
        (folder / "aborting.py").write_text(
            f"import os\ndef pytest_runtest_call(item):\n    if item.nodeid in {crashes!r}: os.abort()\n"
        )
        (folder / "released").mkdir()
        listing = f"{spawn} -p aborting --mps-manifest={folder / 'crashes.txt'}"
        (none,) = _contenders({"no crashes": spawn}, args)
        counts = outcomes_in(output).counts
        counts |= {"passed": counts["passed"] - len(crashes), "xfailed": counts.get("xfailed", 0) + len(crashes)}
        ways = _contenders(
            {"now": listing, "--mps-known=skip": f"{listing} --mps-known=skip"}, args, PYTHONPATH=scratch
        )
        ways += _contenders(
            {f"at {_RELEASED}": listing}, args, PYTHONPATH=f"{_released(folder / 'released')}:{scratch}"
        )
        ways = [replace(way, expected=Outcomes(counts, set()), budget=150) for way in ways]
        yield from _results(checkout, [none, *ways], rounds, 600)
    for way in (ways[0], ways[2]):
        yield f"each of {len(crashes)} crashes, {way.name}: {(way.median - none.median) / len(crashes):.2f} s"


def kornia(checkout: Path, rounds: int) -> Iterator[str]:
    """Six of kornia's test folders"""
    return _compare(checkout, rounds, 75, *KORNIA_ARGS)
