"""Every use of a private part of CPython."""

import atexit


def interpreter_flags() -> list[str]:
    """Return this Python's -O, -W, -X and the like, as multiprocessing passes them on."""
    import subprocess

    return list(vars(subprocess)["_args_from_interpreter_flags"]())


def forget_exit_handlers() -> None:
    atexit._clear()


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()


def run_module_as_main(name: str) -> None:
    """Run a module as `python -m` does. Unlike `runpy.run_module`, leave it in place for threads."""
    import runpy

    vars(runpy)["_run_module_as_main"](name)


def exit_interpreter() -> None:
    """Exit with status 0 as the end of a script does, with exit handlers and destructors, but unwind no frame."""
    import ctypes

    ctypes.pythonapi.Py_Exit(0)
