"""The fault campaign: random suites that harm their own process, each checked against what its seed implies."""

import argparse
import json
import random
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MODES, ROOT, Suite

CRASHES = (
    *("abort", "segfault", "kill", "terminate", "exit0", "exit3", "flood_and_abort", "invalid_utf8_and_abort"),
    *("close_all", "steal_all", "fork_and_abort", "killed_mid_event", "destructor", "killed_as_it_ends"),
)
HANGS = ("hang", "hang_with_gil", "wait_that_a_signal_ends", "wait_with_gil_that_a_signal_ends")
HARMLESS = (
    *("flood", "invalid_utf8", "chdir", "chdir_and_remove", "leave_a_thread", "leave_a_process"),
    *("fork_a_sleeper", "fork_that_aborts", "fork_that_returns", "leave_a_daemon"),
)
# Without descriptor capture these harm later tests under plain pytest too.
NEED_CAPTURE = ("close_standard", "steal_standard")
# These strike as the test ends, whichever phase has armed them.
IN_TEARDOWN = ("destructor", "killed_as_it_ends")
# These show at the journal's next event, which may be in a later phase.
AT_NEXT_EVENT = ("close_all", "steal_all", "killed_mid_event")
# Each of these plugins runs a test that is marked `flaky` once more after a failure.
RETRYING = ("flaky", "rerunfailures", "pytest-retry")
FILE = """
import pytest
from mischief import cases, play

@pytest.mark.parametrize("case", cases({name!r}))
def test_it(case, strike, model): play(case, strike)
"""


def draw_case(rng, name, fault):
    ends = rng.choices(["pass", "fail", "skip"], [8, 2, 1])[0]
    phase = rng.choice(["setup", "call", "teardown"])
    if fault == "close_standard" and phase == "call":
        ends = "fail"  # It prints.
    if fault == "destructor":
        ends = "pass"  # Or else a traceback keeps the value alive.
    outcome = "crash" if fault in CRASHES else "timeout" if fault in HANGS else ends
    listed = outcome not in ("pass", "skip") and rng.random() < 0.1
    if fault in IN_TEARDOWN:
        phase = "teardown"
    case = {"id": name, "fault": fault, "phase": phase, "ends": ends, "outcome": outcome, "listed": listed}
    # Plugins differ in what they make of a skip in a retry, and of output that cannot be written.
    retried = rng.random() < 0.15 and ends != "skip" and fault not in NEED_CAPTURE
    return case | {"isolated": rng.random() < 0.02, "retried": retried}


def draw_suite(rng, faults, capture):
    kinds = [*CRASHES, *HANGS, *HARMLESS, *(NEED_CAPTURE if capture == "fd" else ())]
    drawn = (kinds * (faults // len(kinds)) + rng.sample(kinds, faults % len(kinds))) + [""] * faults
    rng.shuffle(drawn)
    files = {f"test_{number}.py": [] for number in range(rng.randint(1, 5))}
    for number, fault in enumerate(drawn):
        rng.choice(list(files.values())).append(draw_case(rng, f"{number}-{fault}", fault))
    return {name: cases for name, cases in files.items() if cases}


def miscounted(seen, wanted):
    counts = Counter(seen)
    return {name: counts[name] for name in {*seen, *wanted} if counts[name] != (name in wanted)}


def fight(suite, seed, mode, faults):
    """Runs one suite and checks all about it. Gives the number of tests."""
    rng = random.Random(seed)
    capture, retrying = rng.choice(["fd", "fd", "sys", "no"]), rng.choice(RETRYING)
    files = draw_suite(rng, faults, capture)
    cases = {f"{name}::test_it[{case['id']}]": case for name, in_file in files.items() for case in in_file}
    shutil.copy(ROOT / "tests/support/plugins/mischief.py", suite.folder)
    suite.write("pytest.ini", f"[pytest]\nmarkers = timeout\naddopts = -p mischief -p {retrying}\n")
    suite.write("cases.json", json.dumps(files))
    for name in files:
        suite.write(name, FILE.format(name=name))
    suite.known("".join(f"{nodeid} {case['outcome']}\n" for nodeid, case in cases.items() if case["listed"]))

    result = suite.run(*MODES[mode], f"--capture={capture}", "--junitxml=junit.xml", "--tb=line", "--show-capture=no")
    about = f"seed {seed}, {mode}, --capture={capture}, {retrying}"
    assert result.code in (0, 1), f"{about}: exit {result.code}\n{result.out[-3000:]}"
    records = [line for line in result.lines if line["type"] in ("test", "fault")]
    not_once = miscounted([record["nodeid"] for record in records], cases)
    assert not not_once, f"{about}: reported {not_once}"
    not_once = miscounted(suite.notes, [case["id"] for case in cases.values()])
    assert not not_once, f"{about}: ran {not_once}"
    for record in records:
        case = cases[record["nodeid"]]
        verdict = "xfailed" if case["listed"] else {"pass": "passed", "skip": "skipped"}.get(case["outcome"], "failed")
        assert (record["outcome"], record["verdict"]) == (case["outcome"], verdict), f"{about}: {case}: {record}"
        if case["outcome"] in ("crash", "timeout") and case["fault"] not in AT_NEXT_EVENT:
            assert record["phase"] == case["phase"], f"{about}: {case}: {record}"
    wrong = {record["nodeid"].partition("::")[2] for record in records if record["verdict"] == "failed"}
    in_junit = list(result.junit.iter("testcase"))
    assert {test.get("name") for test in in_junit} == set(result.records), about
    assert {t.get("name") for t in in_junit if {"failure", "error"} & {part.tag for part in t}} == wrong, about
    assert result.code == bool(wrong), about
    suite.check_nothing_left()
    return len(cases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", type=int, default=104, help="default: 104")
    parser.add_argument("--faults", type=int, default=100, help="in each suite (default: 100)")
    parser.add_argument("--seed", type=int, default=0, help="of the first suite")
    parser.add_argument("--jobs", type=int, default=2, help="suites at once (default: 2)")
    args, began = parser.parse_args(), time.monotonic()

    def one(seed):
        with tempfile.TemporaryDirectory() as folder:
            suite = Suite(Path(folder))
            try:
                return fight(suite, seed, list(MODES)[seed % len(MODES)], args.faults)
            except Exception as error:
                print(f"FAILED with --seed={seed}: {error!r}"[:4000], flush=True)
                return 0
            finally:
                shutil.rmtree(suite.temp)

    with ThreadPoolExecutor(args.jobs) as pool:
        tests = list(pool.map(one, range(args.seed, args.seed + args.suites)))
    passed, seconds = sum(map(bool, tests)), time.monotonic() - began
    print(
        f"{passed} of {len(tests)} suites held: {passed * args.faults:,} faults, {sum(tests):,} tests, {seconds:.0f} s"
    )
    return passed < len(tests)


if __name__ == "__main__":
    raise SystemExit(main())
