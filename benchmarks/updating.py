"""What it costs to make a first list."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import suites
from measuring import outcomes_in, run_pytest

from pytest_mps.importers.found import FoundTests
from pytest_mps.importers.text import read_text

# Lines that have made patterns slow.
_LINES = {
    "ids": "tests/test_a.py::test_it[mps-{n}], ",
    "open brackets": "tests/test_a.py::test_it[[{n}] ",
    "log lines run together": "FAILED tests/test_a.py::test_{n} - assert 0 ",
    "one long word": "a.b/c-{n}::",
    "frames": 'Fatal Python error File "a{n}.py ',
}


def recording(folder: Path, rounds: int) -> Iterator[str]:
    """500 new failures among 2,000 torch tests, by spawn"""
    manifest, args = suites.write(folder, 2000) / "mps-known-failures.txt", ["-p", "mps", "--mps-start=spawn"]
    for where, causes in (("library", "3 causes"), ("tests", "20 causes")):
        times: dict[str, list[float]] = {"a run": [], "an update": []}
        for _ in range(rounds):
            for name, more in (("a run", []), ("an update", ["--mps-update"])):
                manifest.unlink(missing_ok=True)
                seconds, output = run_pytest(folder, [*args, *more], {"FAIL": where})
                assert outcomes_in(output).counts == {"passed": 1500, "failed": 500}, output[-2000:]
                times[name].append(seconds)
            assert manifest.read_text().count("fail:") == 500
        for name, seconds in times.items():
            middle, ratio = statistics.median(seconds), statistics.median(seconds) / statistics.median(times["a run"])
            yield f"{causes}, {name}: {middle:.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), {ratio:.2f}x"


def importing(folder: Path, rounds: int) -> Iterator[str]:
    """Reading one line of 2,500 and of 25,000 pieces; one run"""
    for name, piece in _LINES.items():
        times = []
        for size in (2500, 25_000):
            line, began = "".join(piece.format(n=n) for n in range(size)), time.perf_counter()
            read_text(line, folder, FoundTests())
            times.append(time.perf_counter() - began)
        yield f"{name}: {times[0]:.2f} s and {times[1]:.2f} s"
