"""The identity of a test across processes."""

from typing import NamedTuple


class TestKey(NamedTuple):
    """Finds a test in another process, even if its id is another there."""

    nodeid: str
    # The id without parameters, the position among that function's tests, and how many those are.
    function: str
    ordinal: int
    siblings: int
    # A checksum of the parameter values that the id may not show; 0 if there are none.
    values: int
