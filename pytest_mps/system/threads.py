"""Carrying a torch mode, which holds for one thread, into the threads that start later."""

import functools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def wrap_new_threads(context_for: Callable[[threading.Thread], AbstractContextManager[Any]]) -> Callable[[], None]:
    """Run each new thread within `context_for(thread)`, which its starter calls. Return a function that ends this."""
    thread_class: Any = threading.Thread
    start = thread_class.start

    @functools.wraps(start)
    def start_in_context(thread: threading.Thread) -> None:
        context, run = context_for(thread), thread.run

        def run_in_context() -> None:
            vars(thread).pop("run", None)
            with context:
                run()

        vars(thread)["run"] = run_in_context
        start(thread)

    thread_class.start = start_in_context
    return lambda: setattr(thread_class, "start", start)
