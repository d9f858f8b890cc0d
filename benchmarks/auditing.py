"""What an audit and the lint cost."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import environment, outcomes_in, run_pytest
from peers import KORNIA_ARGS


def audit(folder: Path, rounds: int) -> Iterator[str]:
    """The same kornia tests on the CPU and audited, by spawn"""
    audited = ["-p", "mps", "--mps-audit", "--mps-start=spawn"]
    ways = {"CPU": ["-p", "no:mps"], "audit": audited, "audit of a range": [*audited, "--mps-torch=2.6-2.16"]}
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, args in ways.items():
            seconds, output = run_pytest(folder, [*KORNIA_ARGS, *args], {})
            assert outcomes_in(output).counts.get("passed"), output[-2000:]
            times[name].append(seconds)
    for name, seconds in times.items():
        middle, ratio = statistics.median(seconds), statistics.median(seconds) / statistics.median(times["CPU"])
        yield f"{name}: {middle:.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), {ratio:.2f}x"


def lint(folder: Path, rounds: int) -> Iterator[str]:
    """The whole command on kornia's package"""
    lines, times = sum(path.read_bytes().count(b"\n") for path in folder.glob("kornia/**/*.py")), []
    for _ in range(rounds):
        began, command = time.perf_counter(), [sys.executable, "-m", "pytest_mps", "lint", "kornia"]
        done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, check=False)
        times.append(time.perf_counter() - began)
        assert "Read " in done.stdout, done
    yield f"{lines:,} lines in {statistics.median(times):.2f} s: {lines / statistics.median(times):,.0f} a second"
