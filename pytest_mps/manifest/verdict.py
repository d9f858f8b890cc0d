"""The outcome table: what pytest reports, given what was expected and what happened."""

from typing import Literal

from pytest_mps.manifest.matching import Expectation
from pytest_mps.manifest.stamps import proves_another_cause
from pytest_mps.model.causes import patterns_checksum
from pytest_mps.model.records import Record

Verdict = Literal["passed", "failed", "skipped", "xfailed", "xpassed"]


def judge(record: Record, expectation: Expectation, strict: bool = True) -> Verdict:
    entry = expectation.entry
    if entry is not None and strict and expectation.strict and objection(record, expectation):
        return "failed"
    if record.outcome == "skip":
        return "skipped"
    if record.outcome != "pass" and entry is not None and entry.allows(record.observed):
        return "xfailed"
    if record.outcome != "pass" and not record.marked_xfail:
        return "failed"
    # A failure that the suite's own xfail mark expects needs no entry, like a pass.
    as_reported: Verdict = "xfailed" if record.marked_xfail else "passed"
    if entry is None or entry.allows("pass") or expectation.covers_several:
        return as_reported
    if strict and expectation.strict and not expectation.moved:
        return "failed"
    return "xfailed" if record.marked_xfail else "xpassed"


def objection(record: Record, expectation: Expectation) -> str:
    """Return why a strict run refuses a listed test, if the reason is other than its outcome."""
    entry = expectation.entry
    if entry is None or entry.is_instruction or expectation.covers_several:
        return ""
    allowed = record.outcome not in ("pass", "skip") and entry.allows(record.observed)
    kind = record.kind or "other"
    kind_differs = allowed and entry.kind not in ("", kind) and not record.marked_xfail
    if kind_differs and proves_another_cause(expectation.stamp, kind):
        return f"but the cause changed from {entry.kind} to {kind}"
    if not expectation.exact:
        return ""
    if record.outcome == "skip":
        return "" if record.verdict == "xfailed" else "but the test skips"  # We left a known crash unrun.
    if record.has_xfail_mark:
        return "but the test also has an xfail mark"
    if allowed and not entry.flaky and record.phase not in ("import", entry.phase or "call"):
        return f"but in {entry.phase or 'call'}, not in {record.phase}"
    return ""


def explains(expectation: Expectation, record: Record) -> bool:
    """Return whether a strict run would stay green on `record`, once an update has stamped the manifest."""
    return judge(record, expectation._replace(strict=True, moved=False, stamp=patterns_checksum())) != "failed"
