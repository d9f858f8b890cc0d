"""Checks an audit against a plain emulated run of the same tests. Give each run --mps-results.

For the second run use --device=mps --mps-emulate --mps-default-device --mps-for-cuda.
"""

import argparse
from collections import Counter
from pathlib import Path

from pytest_mps.findings.project import Project
from pytest_mps.model.finding import LIBRARY
from pytest_mps.model.review import WORKS
from pytest_mps.report.results import read_results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audit", type=Path)
    parser.add_argument("emulated", type=Path)
    args = parser.parse_args()
    review, project = read_results(args.audit).review, Project(Path.cwd())
    named = {line for finding in review.findings for line in finding.lines}
    statuses = {(row.path, row.name): row.status for row in review.support}
    records = (r for r in read_results(args.emulated).records if r.site and r.site.role == LIBRARY)
    raised, totals = {(r.site.path, r.site.line): r for r in records}, Counter()
    for (path, line), record in sorted(raised.items()):
        source = project.source(path)
        status = statuses.get((path, source.scope_at(line).name.partition(".")[0]), "not public")
        verdict = "named" if any((path, n) in named for n in source.statement_at(line)) else status
        totals[verdict] += 1
        if verdict != "named":
            print(f"{'MISSED' if status == WORKS else status}: {path}:{line} {record.nodeid} {record.message[:110]!r}")
    confirmed = sum(not raised.keys().isdisjoint(finding.lines) for finding in review.findings if finding.is_new)
    print(f"Lines that raise emulated: {dict(totals)}")
    print(f"{sum(finding.is_new for finding in review.findings)} failing findings, {confirmed} of which raise there")


if __name__ == "__main__":
    main()
