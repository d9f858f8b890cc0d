"""Whether the runs of a report are green, and why not. What is not known to be green is red."""

from typing import NamedTuple

from pytest_mps.report.digest import Digest
from pytest_mps.report.statuses import CHANGED, FAILED, FIXED, KNOWN, NEW
from pytest_mps.report.wording import count

_DEVICE_UNUSED = (
    "No test takes a device from the command line, so the GPU may never have been used. "
    "Use the 'device' fixture, --mps-for-cuda or --mps-default-device."
)


class Verdict(NamedTuple):
    is_green: bool
    device_unused: bool
    # Whole sentences.
    text: str

    @property
    def word(self) -> str:
        return ("Green, but not checked" if self.device_unused else "Green") if self.is_green else "Red"


def verdict_of(digest: Digest) -> Verdict:
    """Return the verdict on the runs of a digest, or on its audits."""
    review = digest.sites.review
    is_empty = not (digest.records or review or digest.exit_codes == {0})
    is_red = digest.has_failures or is_empty or not digest.is_complete or bool(review and review.fails)
    sentences = [*_gaps(digest), *(_of_audit(digest) if digest.sites.audit else _of_run(digest))]
    if (code := max(digest.exit_codes, default=0)) and not is_red:
        advice = "See its log for the cause, such as a coverage threshold."
        sentences.insert(0, f"pytest exited with {code}, although no test fails the run. {advice}")
    return Verdict(not (is_red or code), digest.notes.device_unused, " ".join(sentences))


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
    if digest.has_failures and not new:
        sentences.append("That fails the run until the manifest is updated.")
    elif digest.has_update and not digest.has_failures and (new or changed or fixed):
        sentences.append("The update has recorded that.")
    sentences += [f"{known:,} known."] if known else []
    return sentences + ([_DEVICE_UNUSED] if digest.notes.device_unused else [])
