"""Runs pytest, or with `cli` our command, in a Python that lacks what Windows lacks."""

import asyncio  # noqa: F401 - it has its own code for Windows
import importlib
import os
import shutil
import signal
import socket
import sys

import psutil  # noqa: F401 - it has a build for Windows
import pytest

for name in ("fcntl", "resource", "termios"):
    sys.modules[name] = None
LACKING = {
    os: "fork posix_spawn pread killpg setpgid getpgrp register_at_fork sysconf WIFEXITED WNOHANG O_NONBLOCK",
    signal: "SIGKILL SIGTSTP SIGCHLD SIGVTALRM SIGTRAP SIGCONT SIGTTIN SIGTTOU pthread_sigmask",
    socket: "AF_UNIX send_fds recv_fds",
}
for module, names in LACKING.items():
    for name in names.split():
        delattr(module, name)
os.supports_dir_fd.clear()
importlib.reload(shutil)

if sys.argv[1] == "cli":
    from pytest_mps.cli import main

    sys.exit(main(sys.argv[2:]))
sys.exit(pytest.main(sys.argv[1:]))
