"""What reruns in new processes have shown about a test's outcome."""

from typing import NamedTuple


class Confirmation(NamedTuple):
    """The conclusions that an update needs. A result file holds them, so that `merge` can apply them too."""

    # "confirmed", "flaky" or "victim"; empty if the test was not rerun.
    status: str = ""
    # Its outcomes in the reruns.
    alone: tuple[str, ...] = ()
    # The tests that break a victim, and whether it passes once they are isolated.
    culprits: tuple[str, ...] = ()
    cured: bool = False
    # Why it cannot be listed, and what to do instead.
    advice: str = ""
    # How many times in a row a test that is listed as flaky has passed.
    passes: int = 0
    # An isolated test did no harm in the shared process.
    shares: bool = False
