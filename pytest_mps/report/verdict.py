"""Whether the runs of a report are green, and why not. What is not known to be green is red."""

from typing import NamedTuple

from pytest_mps.report.digest import Digest
from pytest_mps.report.statuses import CHANGED, FAILED, FIXED, KNOWN, NEW
from pytest_mps.report.wording import count

_NO_TESTS = 5


class Verdict(NamedTuple):
    is_green: bool
    # Whole sentences.
    text: str

    @property
    def word(self) -> str:
        return "Green" if self.is_green else "Red"


def verdict_of(digest: Digest) -> Verdict:
    """Return the verdict on the runs of a digest, or on its audits."""
    review = digest.sites.review
    fails = any(record.verdict == "failed" for record in digest.records) and not digest.updated
    is_empty = not (digest.records or review or digest.exit_codes == {0})
    is_explained = fails or is_empty or not digest.is_complete or bool(review and review.fails)
    sentences = [*_gaps(digest), *(_of_audit(digest) if digest.sites.audit else _of_run(digest))]
    if (code := max(digest.exit_codes, default=0)) and not is_explained:
        cause = "no test was collected" if code == _NO_TESTS else "see its log for a cause such as a coverage threshold"
        sentences.insert(0, f"pytest exited with {code}, although no test fails the run: {cause}.")
    return Verdict(not (is_explained or code), " ".join(sentences))


def _gaps(digest: Digest) -> list[str]:
    incomplete = ["The results are incomplete."] if digest.warnings else []
    return incomplete + ([f"{count(len(digest.faults), 'fault')} outside tests."] if digest.faults else [])


def _of_audit(digest: Digest) -> list[str]:
    # An audit that was cut short must not say that it found nothing.
    found = [digest.sites.verdict()] if digest.is_complete or digest.sites.to_fix else []
    failed = digest.tests_with(FAILED)
    return found + ([f"{count(failed, 'test')} failed or crashed."] if failed else [])


def _of_run(digest: Digest) -> list[str]:
    if not digest.records:
        return ["No test ran."]
    new, changed, fixed, known = map(digest.tests_with, (NEW, CHANGED, FIXED, KNOWN))
    listed = {"went wrong in another way": changed, "passed": fixed}
    sentences = [f"{count(new, 'new failure or crash', 'new failures and crashes')}." if new else "No new failure."]
    sentences += [f"{count(tests, 'listed test')} {what}." for what, tests in listed.items() if tests]
    sentences += [f"{known:,} known."] if known else []
    return sentences + (["The manifest was updated."] if digest.updated and (new or changed or fixed) else [])
