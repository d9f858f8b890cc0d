"""pytest-xdist. Each worker has a guard of its own, so the controller never sees one crash.

`plugin` has the hooks of the controller and the workers, `guard` is a worker's guard, and `channel` joins the two.
"""

import traceback
from typing import Any

# The one message that we add to xdist's: a worker is ready for its tests.
LISTENING = "mps-listening"
WORKER_MODULE = "__channelexec__"


def worker_globals() -> dict[str, Any] | None:
    """Return a worker's `channel`, `workerinput` and `option_dict`, even before it has a config.

    xdist's environment variables will not do, since nested runs inherit them.
    """
    frames = (frame.f_globals for frame, _ in traceback.walk_stack(None))
    found = next((names for names in frames if names.get("__name__") == WORKER_MODULE), None)
    return found if found and "config" not in found else None
