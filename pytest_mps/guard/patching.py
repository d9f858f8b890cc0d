"""After an audit: has fixes proved in new processes, and writes the patch."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pytest_mps.guard.reruns import Reruns
from pytest_mps.model import releases
from pytest_mps.model.records import Record
from pytest_mps.model.releases import Release
from pytest_mps.model.review import Review
from pytest_mps.patching import output
from pytest_mps.patching.draft import Library
from pytest_mps.patching.proof import Proof
from pytest_mps.protocol.events import Result, RunStarted


def write_patch(
    review: Review, results: Sequence[Result], run_started: RunStarted, reruns: Reruns, say: Callable[[str], None]
) -> Review:
    """Write the patch, and return the review with its fixes."""
    settings, library = run_started.settings, Library(Path(run_started.rootdir))
    assert settings.patch is not None

    def run(changed: Mapping[str, bytes], tests: Sequence[int], on_cpu: bool) -> dict[int, Record]:
        again = reruns.run_patched([results[test] for test in tests], changed, on_cpu)
        return {test: result.record for test, result in zip(tests, again, strict=False)}

    findings = [finding for finding in review.findings if finding.breaks_library]
    installed = [Release.of(result.record.environment.torch) for result in results[:1]]
    lint = output.linter_for(library.root, findings, releases.parse(settings.torch) if settings.torch else installed)
    records = {test: result.record for test, result in enumerate(results) if result.process}
    cases = Proof(library, records, run, lint, say).prove(findings)
    for line in output.write(settings.patch, library, cases):
        say(line)
    return output.with_remedies(review, cases)
