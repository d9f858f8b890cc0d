"""Reasons to stop a run that both the guard and a pytest process can meet."""

from pytest_mps.manifest.entries import Entry
from pytest_mps.manifest.syntax import format_entry
from pytest_mps.model.run_info import Stop
from pytest_mps.protocol import events as e

_SUSPECTS = 3


def device_lost(unusable: e.Unusable, last_tests: list[str]) -> Stop:
    """Return the reason to stop when no process can use the device, naming the tests that may have broken it."""
    message = f"New processes can no longer use the device ({unusable.device}: {unusable.problem})."
    if not last_tests:
        return Stop(f"{message} No test had run yet. Run 'pytest-mps doctor'.")
    line = format_entry(Entry(last_tests[-1], ("skip",), note="breaks the device"))
    tests = "".join(f"\n  {nodeid}" for nodeid in last_tests[-_SUSPECTS:])
    advice = f"If the last one broke it, add this line to the manifest:\n  {line}"
    return Stop(f"{message}\nThe last tests to run:{tests}\n{advice}")
