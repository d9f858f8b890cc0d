"""How a test stands against the manifest, in the words that the reports use."""

from collections.abc import Container

from pytest_mps.model.records import Record

NEW, CHANGED, FAILED, FIXED, KNOWN, FLAKY = "new", "changed", "failed", "fixed", "known", "flaky"
XFAILED, XPASSED, NOT_CHECKED, PASSED, SKIPPED = "xfailed", "xpassed", "not checked", "passed", "skipped"
# Each with its meaning, those that need attention first.
STATUSES = {
    NEW: "Fails or crashes, and is not in the manifest",
    CHANGED: "Is in the manifest, but went wrong in another way",
    FAILED: "Fails in the audit, where tests have the outcomes of the CPU",
    FIXED: "Is in the manifest, but passed",
    KNOWN: "Fails or crashes as the manifest says",
    FLAKY: "Passed only on a retry",
    NOT_CHECKED: "Skipped, because it needs what the emulation lacks",
    XFAILED: "Failed as the suite's own xfail expects",
    XPASSED: "Passed under the suite's own xfail mark",
    PASSED: "Passed",
    SKIPPED: "Skipped",
}
_RANKS = {status: rank for rank, status in enumerate(STATUSES)}


def status_of(record: Record, audit: bool, passing_entries: Container[str]) -> str:
    """Return a test's status. `passing_entries` are those that cover several tests, all of which pass."""
    if record.stale or (record.entry in passing_entries and record.outcome == "pass"):
        return FIXED if record.outcome == "pass" else CHANGED
    if record.verdict == "failed":
        return FAILED if audit else NEW
    if record.verdict == "xfailed":
        return XFAILED if record.marked_xfail else KNOWN
    if record.outcome == "skip":
        return XFAILED if record.under_xfail else NOT_CHECKED if record.unchecked else SKIPPED
    return FLAKY if record.retried else XPASSED if record.under_xfail else PASSED


def rank_of(status: str) -> int:
    return _RANKS[status]
