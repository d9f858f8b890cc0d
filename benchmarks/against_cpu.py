"""Compares an emulated run or an audit of a real suite with its run on the CPU. Give each run --mps-results."""

import argparse
import re
from collections import Counter, defaultdict
from pathlib import Path

from pytest_mps.model.causes import common_line
from pytest_mps.report.results import read_results


def by_id(path: Path, as_on_cpu: set[str] | None = None):
    """A test that gets mps in place of the CPU has it in its id."""
    records = {record.nodeid: record for record in read_results(path).records}
    renamed = {re.sub(r"\bmps\b", "cpu", nodeid): record for nodeid, record in records.items() if "mps" in nodeid}
    return records if as_on_cpu is None else {i: r for i, r in (renamed | records).items() if i in as_on_cpu}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cpu", type=Path)
    parser.add_argument("other", type=Path)
    args = parser.parse_args()
    on_cpu = by_id(args.cpu)
    other = by_id(args.other, set(on_cpu))
    pairs = [(on_cpu[nodeid], record) for nodeid, record in other.items()]
    ran = [(before, after) for before, after in pairs if "skip" not in (before.outcome, after.outcome)]
    changed = defaultdict(list)
    for before, after in ran:
        if before.outcome != after.outcome:
            place = after.site.place if after.site and after.kind != "missing-op" else ""
            cause = after.op or common_line(after.message, 90)
            changed[f"{before.outcome} -> {after.outcome}, {after.kind} {place} {cause}"].append(after.nodeid)
    same = len(ran) - sum(map(len, changed.values()))
    print(f"{len(on_cpu):,} ids on the CPU, {len(pairs):,} in both runs, {len(ran):,} run in both")
    print(f"{same:,} have the CPU's outcome ({same / len(ran):.2%})")
    print("Not checked:", dict(Counter(record.unchecked for record in other.values() if record.unchecked)))
    passed = [pair for pair in ran if pair[0].outcome == pair[1].outcome == "pass"]
    moved = [(before, after) for before, after in passed if before.nodeid != after.nodeid or after.on_device]
    for name, chosen in (("pass in both", passed), ("of those use the device", moved)):
        before, after = (sum(pair[side].duration for pair in chosen) for side in (0, 1))
        print(f"{len(chosen):,} {name}: {before:.1f} s and {after:.1f} s, {after / (before or 1):.2f}x")
    for cause, tests in sorted(changed.items(), key=lambda pair: -len(pair[1])):
        print(f"{len(tests):5} {cause}\n        {tests[0]}")


if __name__ == "__main__":
    main()
