"""`pytest-mps run`"""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_mps.devices.variables import RELEASES_VARIABLE
from pytest_mps.model import releases
from pytest_mps.model.advice import next_step
from pytest_mps.model.causes import Cause, classify
from pytest_mps.model.device_names import parse_devices
from pytest_mps.model.errors import InputError
from pytest_mps.model.plaintext import inert
from pytest_mps.report.wording import EMULATED, UNCOMPARED, listing
from pytest_mps.system.posix import require_guard

if TYPE_CHECKING:
    from pytest_mps.diagnosis.script_runner import ScriptResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", help="refuse to start unless this device is usable")
    parser.add_argument("--emulate", action="store_true", help="provide an mps device that computes on the CPU")
    parser.add_argument("--mps-torch", metavar="RELEASE", help="the torch release to emulate, or for --audit a range")
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--audit", action="store_true", help="list the lines that will break on a Mac; emulates")
    job.add_argument("--compare", action="store_true", help="name the first device operator that diverges from the CPU")
    parser.add_argument(
        "--rerun",
        type=str.lower,
        choices=("auto", "always", "never"),
        default="auto",
        help="whether to run a script that went wrong again, to name the operator "
        "(default: auto, where no traceback names the right line)",
    )
    parser.add_argument("--repro-dir", type=Path, default=Path("mps-repro"), metavar="PATH", help="default: mps-repro")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("script", metavar="SCRIPT", help="a Python file, or with -m the name of a module")
    parser.add_argument("args", nargs=argparse.REMAINDER, metavar="ARGS", help="passed to the script")


def run(args: argparse.Namespace) -> int:
    require_guard("'pytest-mps run'")
    # Every command imports this module, and these are slow to load.
    from pytest_mps.devices.machine import Machine
    from pytest_mps.diagnosis.diagnosis import diagnose
    from pytest_mps.diagnosis.inside_script import Script
    from pytest_mps.diagnosis.reproducers import Reproducers
    from pytest_mps.diagnosis.script_runner import rerun_traced, run_script
    from pytest_mps.emulation import build

    if not args.is_module and not Path(args.script).is_file():
        raise InputError(f"{args.script}: no such file. Name a Python script, or a module after -m.")
    machine = Machine()
    args.emulate |= args.audit
    if args.mps_torch:
        if not args.emulate or (len(releases.parse(args.mps_torch)) > 1 and not args.audit):
            raise InputError("--mps-torch takes one release with --emulate, or also a range with --audit.")
        os.environ[RELEASES_VARIABLE] = args.mps_torch
    if args.emulate:
        machine.emulate_mps(build.ensure_built().torch_version)
        _tell([EMULATED])
    machine.require(parse_devices(args.device, "--device") if args.device else [])
    script = Script(args.script, args.args, args.is_module, args.emulate, args.audit, args.compare)
    reproducers = Reproducers(args.repro_dir, args.emulate, time.time())
    result = run_script(script, reproducers)
    if args.audit:
        return _report_audit(result)
    _tell(listing("Fell back to the CPU", result.fallbacks))
    if args.compare:
        _report_comparison(result)
    if (fault := result.fault) is None:
        return result.exit_code or int(result.divergence is not None)
    message = fault if isinstance(fault, str) else fault.stderr
    cause = classify(message)
    _tell([] if isinstance(fault, str) else fault.describe(f"in {args.script}").splitlines())
    _tell([f"kind: {cause.kind}"])
    if advice := _without_pytest_options(next_step(message)):
        _tell([f"next: {advice}"])
    if not result.uses_torch or args.rerun == "never":
        return result.exit_code
    if args.rerun == "always" or not isinstance(fault, str) or result.in_backward or _is_raised_late(fault, cause):
        _tell(["Running the script again under the tracer, with its output hidden. Ctrl-C stops that."])
        _tell(diagnose(fault, partial(rerun_traced, script), reproducers).lines)
    elif cause.kind != "other":
        _tell(["For a reproducer, add --rerun=always."])
    return result.exit_code


def _is_raised_late(error: str, cause: Cause) -> bool:
    """Return whether a GPU reports this error at its next wait, which may be on any later line."""
    return error.startswith("AcceleratorError") or cause.kind == "gpu-fault"


def _report_comparison(result: "ScriptResult") -> None:
    _tell(listing(UNCOMPARED, result.uncompared))
    if result.diagnosis:
        _tell(result.diagnosis.lines)
    elif result.on_device:
        _tell(["No operator diverged from the CPU."])
    else:
        _tell(["Nothing was computed on a device, so nothing was compared."])


def _report_audit(result: "ScriptResult") -> int:
    from pytest_mps.report.ranking import Ranking, annotations

    ranking = Ranking(audit=True)
    for site in result.sites:
        ranking.add_site(site)
    _tell(ranking.lines())
    for command in annotations(ranking.to_fix, str(Path.cwd())):
        print(command, file=sys.stderr)
    if result.exit_code:
        _tell([f"The script ended with status {result.exit_code}, so only what it had run by then was checked."])
    elif not result.on_device:
        _tell(["Nothing was computed on the device, so nothing was checked."])
    elif not ranking.to_fix:
        _tell(["No line to fix was found."])
    return result.exit_code or int(bool(ranking.to_fix) or not result.on_device)


def _tell(lines: Iterable[str]) -> None:
    """Print to standard error, since standard output is the script's."""
    for line in lines:
        print(f"pytest-mps: {inert(line)}".rstrip(), file=sys.stderr)


def _without_pytest_options(advice: str) -> str:
    return " ".join(sentence for sentence in re.split(r"(?<=\.) ", advice) if "--mps-" not in sentence)
