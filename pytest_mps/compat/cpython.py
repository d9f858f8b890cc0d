"""Every use of a private part of CPython."""

import atexit


def interpreter_flags() -> list[str]:
    """This Python's -O, -W, -X and the like, as multiprocessing passes them on."""
    import subprocess

    return list(vars(subprocess)["_args_from_interpreter_flags"]())


def forget_exit_handlers() -> None:
    atexit._clear()


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()


def run_module_as_main(name: str) -> None:
    """What `python -m` calls. Unlike `runpy.run_module`, it leaves the module in place for threads and exit hooks."""
    import runpy

    vars(runpy)["_run_module_as_main"](name)
