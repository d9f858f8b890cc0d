"""Patches a copy of a real suite, and compares its runs before and after. Give pytest's arguments after the folder."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

from measuring import run_pytest

from pytest_mps.report.results import read_results

EMULATED = ("--device=mps", "--mps-emulate", "--mps-default-device", "--mps-for-cuda")


def outcomes(folder: Path, *args: str) -> dict[str, str]:
    results = folder.parent / "results.jsonl"
    run_pytest(folder, [*args, f"--mps-results={results}"], {"PYTHONPATH": str(folder)})
    return {record.nodeid: record.outcome for record in read_results(results).records}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the rootdir, from which the library can be imported")
    parser.add_argument("args", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    args = ["-p", "mps", "--mps-start=spawn", *given.args]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(given.folder, Path(scratch, "suite"), ignore=shutil.ignore_patterns(".git"))
        variables, patch = {"PYTHONPATH": str(folder)}, Path(scratch, "fix.patch")
        cpu, emulated = outcomes(folder, *args, "--device=cpu"), outcomes(folder, *args, *EMULATED)
        audit, _ = run_pytest(folder, [*args, "--mps-audit"], variables)
        patching, output = run_pytest(folder, [*args, "--mps-audit", f"--mps-patch={patch}"], variables)
        print(output[output.index("mps, after the run") :].partition("\n")[2], patch.read_text(errors="replace"))
        print(f"audit {audit:.1f} s, with the patch {patching:.1f} s: {patching / audit:.2f}x")
        subprocess.run(["git", "apply", "--allow-empty", patch], cwd=folder, check=True)
        after = outcomes(folder, *args, "--device=cpu")
        changed = [test for test in cpu if after.get(test) != cpu[test]]
        print(f"{len(cpu) - len(changed):,} of {len(cpu):,} CPU outcomes stay", *changed, sep="\n  ")
        for name, run in (("before", emulated), ("after", outcomes(folder, *args, *EMULATED))):
            print(f"emulated failures {name}: {sum(outcome not in ('pass', 'skip') for outcome in run.values()):,}")


if __name__ == "__main__":
    main()
