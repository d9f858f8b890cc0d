"""The convergence campaign: for random suites, one update must make the runs green and list no healthy test."""

import argparse
import json
import random
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import ROOT, Suite

OUTCOMES = {"fails": "fail:KeyError", "crashes": "crash"}
ADVICE = ("mps_retries", "dd this line", "It needs earlier tests")
DEALINGS = ("load", "loadfile", "worksteal")
FILE = "import pytest\nfrom ailments import play\n"
FUNCTION = (
    '\n@pytest.mark.parametrize("steps", {steps!r}, ids={ids!r})\ndef test_{name}(steps, exclusive): play(steps)\n'
)


def draw_suite(rng):
    """For each file, its functions; for each function, the steps of each of its tests."""
    files = [
        [[[] for _ in range(rng.randint(1, 4))] for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(2, 4))
    ]
    tests = [steps for file in files for function in file for steps in function]
    unused = list(tests)

    def take(among):
        free = [steps for steps in among if any(steps is other for other in unused)]
        pair = [free[n] for n in sorted(rng.sample(range(len(free)), 2))] if len(free) > 1 else []
        unused[:] = [steps for steps in unused if not any(steps is taken for taken in pair)]
        return pair

    for number in range(rng.choice([0, 1, 1, 2])):
        if pair := take(tests):
            pair[0] += [f"leak {number}", *rng.choice([[], [], ["fails"]])]
            pair[1].append(f"{rng.choice(['fails', 'crashes'])}_after {number}")
            # Further polluters and victims of the same state, anywhere in the suite.
            for more in filter(None, (take(tests) for _ in range(rng.choice([0, 0, 1, 2])))):
                polluter, victim = rng.sample(more, 2)
                polluter += [f"leak {number}", *rng.choice([[], ["fails"]])]
                victim.append(f"fails_after {number}")
    for number in range(rng.choice([0, 1, 2])):
        if pair := take([steps for function in rng.choice(files) for steps in function]):
            pair[0].append(f"build {number}")
            pair[1] += [f"{rng.choice(['needs', 'skips_without'])} {number}", *rng.choice([[], ["fails"], ["crashes"]])]
    for steps in unused:
        steps += rng.choices([[], ["fails"], ["crashes"]], [7, 2, 1])[0]
    if rng.random() < 0.3:
        rng.choice(files[:-1]).append([["wear"] for _ in range(4)])
    return files


def converge(suite, seed, start, xdist=()):
    """Check one suite, and return whether its update exited 0. `xdist` has further arguments for that update."""
    files, faults, harmful = draw_suite(random.Random(seed)), {}, set()
    shutil.copy(ROOT / "tests/support/plugins/ailments.py", suite.folder)
    suite.write("conftest.py", "from ailments import exclusive")
    # Another run may deal the tests otherwise, and part them from those that they need or bring them together.
    is_repeatable = not xdist
    for number, functions in enumerate(files):
        text = FILE
        for name, tests in enumerate(functions):
            text += FUNCTION.format(name=name, steps=tests, ids=[f"t{n}" for n in range(len(tests))])
            for n, steps in enumerate(tests):
                nodeid = f"test_{number}.py::test_{name}[t{n}]"
                faults.update((nodeid, OUTCOMES[step]) for step in steps if step in OUTCOMES)
                harmful.update(nodeid for step in steps if step.startswith(("leak", "wear")))
        suite.write(f"test_{number}.py", text)

    def listed():
        pairs = [entry.split()[:2] for entry in suite.entries]
        return {test: word for test, word in pairs if word != "isolate"}, {
            test for test, word in pairs if word == "isolate"
        }

    update = suite.run(start, "--mps-update", *xdist)
    about = f"seed {seed} {xdist}: {json.dumps(files)}\n{update.out.partition('= mps =')[2]}"
    outcomes, isolated = listed()
    assert update.code in (0, 1), about
    assert outcomes.items() <= faults.items(), f"a wrong entry; {about}"
    assert {test.partition("::")[0] for test in isolated} <= {test.partition("::")[0] for test in harmful}, about
    if update.code:
        assert any(advice in update.out for advice in ADVICE), about
    elif is_repeatable:
        assert outcomes == faults, about
        for _ in range(3):
            assert (again := suite.run(start)).code == 0, f"{about}\n{again.out}"
    fixed = suite.run(start, "--mps-update", FIXED="1")
    assert (fixed.code, suite.entries) == (0, []), f"{about}\n{fixed.out}"
    return update.code == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", type=int, default=310, help="default: 310")
    parser.add_argument("--seed", type=int, default=0, help="of the first suite")
    parser.add_argument("--jobs", type=int, default=2, help="suites at once (default: 2)")
    args, began = parser.parse_args(), time.monotonic()

    def one(seed):
        with tempfile.TemporaryDirectory() as folder:
            suite = Suite(Path(folder))
            try:
                xdist = ("-p", "xdist", "-n2", f"--dist={DEALINGS[seed // 3 % 3]}") if seed % 3 == 0 else ()
                is_green = converge(suite, seed, f"--mps-start={'fork' if seed % 10 else 'spawn'}", xdist)
                return "green" if is_green else "advised"
            except Exception as error:
                print(f"FAILED with --seed={seed}: {error}"[:6000], flush=True)
                return "wrong"
            finally:
                shutil.rmtree(suite.temp)

    with ThreadPoolExecutor(args.jobs) as pool:
        ends = Counter(pool.map(one, range(args.seed, args.seed + args.suites)))
    seconds = time.monotonic() - began
    print(f"{ends['green']} green, {ends['advised']} exit 1 with advice, {ends['wrong']} wrong, {seconds:.0f} s")
    return ends["wrong"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
