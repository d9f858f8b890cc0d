"""The suite's own threads, which a fork would lose and which may be using the device."""

import threading

# Their threads do nothing that a test needs.
_HARMLESS_OWNERS = ("execnet", "pytest_mps", "pytest_rerunfailures", "tqdm", "xdist")


def suite_thread() -> str | None:
    """Return the name of a running thread that the suite has started, if there is one."""
    if threading.active_count() == 1:
        return None
    for thread in threading.enumerate():
        owner = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
        harmless = thread.name.startswith(("Dummy-", "pytest_timeout")) or owner.startswith(_HARMLESS_OWNERS)
        if thread is not threading.current_thread() and not harmless:
            return thread.name
    return None
