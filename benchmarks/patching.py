"""Patches a copy of a real suite, and compares its runs before and after. Give pytest's arguments after the folder."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

from measuring import run_pytest

from pytest_mps.report.results import read_results

EMULATED = ("--device=mps", "--mps-emulate", "--mps-default-device", "--mps-for-cuda")


def run(folder: Path, *args: str):
    """Return the seconds, the output and each test's record."""
    results = folder.parent / "results.jsonl"
    seconds, output = run_pytest(folder, [*args, f"--mps-results={results}"], {"PYTHONPATH": str(folder)})
    return seconds, output, read_results(results).records


def survey(when: str, folder: Path, args: list[str]):
    """Print how the suite does on the device. Return the seconds of its audit, and its CPU outcomes."""
    seconds, output, audited = run(folder, *args, "--mps-audit")
    stopped = sum(any(site.breaks_library for site in record.sites) for record in audited)
    failing = sum(record.outcome not in ("pass", "skip") for record in run(folder, *args, *EMULATED)[2])
    print(f"{when}: {stopped:,} tests meet a finding, and {failing:,} fail emulated")
    print(*(line for line in output.splitlines() if "The library computed" in line))
    return seconds, {record.nodeid: record.outcome for record in run(folder, *args, "--device=cpu")[2]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the rootdir, from which the library can be imported")
    parser.add_argument("args", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    args = ["-p", "mps", "--mps-start=spawn", *given.args]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(given.folder, Path(scratch, "suite"), ignore=shutil.ignore_patterns(".git"))
        patch = Path(scratch, "fix.patch")
        audit, before = survey("before", folder, args)
        patching, output, _ = run(folder, *args, "--mps-audit", f"--mps-patch={patch}")
        print(output[output.index("mps, after the run") :].partition("\n")[2], patch.read_text(errors="replace"))
        print(f"audit {audit:.1f} s, with the patch {patching:.1f} s: {patching / audit:.2f}x")
        subprocess.run(["git", "apply", "--allow-empty", "--whitespace=nowarn", patch], cwd=folder, check=True)
        _, after = survey("after", folder, args)
        changed = [test for test in before if after.get(test) != before[test]]
        print(f"{len(before) - len(changed):,} of {len(before):,} CPU outcomes stay", *changed, sep="\n  ")


if __name__ == "__main__":
    main()
