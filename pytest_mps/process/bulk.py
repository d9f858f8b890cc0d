"""Making many objects that stay, such as a manifest's entries."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def in_bulk() -> Iterator[None]:
    """Pauses the garbage collector, which would find next to nothing and take more than linear time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
