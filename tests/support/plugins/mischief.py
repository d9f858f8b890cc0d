"""Everything that the fault campaign's tests do to their process. It is also the campaign suites' plugin."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter

import faults
import pytest
from faults import abort, exit0, hang, hang_with_gil, kill, segfault  # noqa: F401

from pytest_mps.protocol import journal

CASES = json.loads((faults.HERE / "cases.json").read_text())
_tries = Counter()


def cases(file):
    def marks(case):
        hangs = [pytest.mark.timeout(0.3)] if case["outcome"] == "timeout" else []
        retries = [pytest.mark.flaky] if case["retried"] else []
        return hangs + retries + ([pytest.mark.mps_isolate] if case["isolated"] else [])

    return [pytest.param(case, id=case["id"], marks=marks(case)) for case in CASES[file]]


@pytest.fixture(scope="module")
def module_scoped():
    return


@pytest.fixture
def model(case):
    value = Model()
    value.doomed = case["fault"] == "destructor" and not is_to_be_retried(case)
    return value


def is_to_be_retried(case):
    """The first try of such a test only fails. The fault strikes in the second."""
    return case["retried"] and _tries[case["id"]] < 2


@pytest.fixture(autouse=True)
def count_tries(case):
    _tries[case["id"]] += 1
    if _tries[case["id"]] == 1:
        faults.note(case["id"])


@pytest.fixture
def strike(case, module_scoped):
    def in_phase(phase):
        if case["fault"] not in ("", "destructor") and case["phase"] == phase and not is_to_be_retried(case):
            globals()[case["fault"]]()

    in_phase("setup")
    yield in_phase
    in_phase("teardown")


def play(case, strike):
    assert not is_to_be_retried(case)
    strike("call")
    print("said by", case["id"])
    if case["ends"] == "skip":
        pytest.skip()
    assert case["ends"] == "pass"


def exit3():
    os._exit(3)


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def flood():
    for descriptor in (1, 2):
        os.write(descriptor, (b"x" * 99 + b"\n") * 5000 + b"y" * 500_000)


def flood_and_abort():
    flood()
    abort()


def invalid_utf8():
    for descriptor in (1, 2):
        os.write(descriptor, b"\xff\xfe\x00\xc3(\xed\xa0\x80\x1b[31m\xf0\x9f")


def invalid_utf8_and_abort():
    invalid_utf8()
    os.abort()


def _descriptors():
    """From 100 up, where pytest-mps keeps its own."""
    for descriptor in range(100, 200):
        with contextlib.suppress(OSError):
            os.fstat(descriptor)
            yield descriptor


def close_all():
    os.closerange(3, 1024)


def close_standard():
    os.closerange(1, 3)


def steal_standard():
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)


def steal_all():
    thief = os.open(os.devnull, os.O_RDWR)
    for descriptor in list(_descriptors()):
        os.dup2(thief, descriptor)


def chdir():
    os.chdir("/")


def chdir_and_remove():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)


def leave_a_thread():
    threading.Thread(target=time.sleep, args=[0.5]).start()


def leave_a_daemon():
    threading.Thread(target=time.sleep, args=[1000], daemon=True).start()


def leave_a_process():
    subprocess.Popen(["sleep", "1000"], close_fds=False)


def fork_a_sleeper():
    if os.fork() == 0:
        time.sleep(1000)
        os._exit(0)


def fork_and_abort():
    fork_a_sleeper()
    abort()


def fork_that_aborts():
    os.waitpid(os.fork() or os.abort(), 0)


def fork_that_returns():
    if pid := os.fork():
        os.waitpid(pid, 0)


def killed_mid_event():
    """With half of the next event in the journal."""

    def write_half(descriptor, data):
        os.write(descriptor, data[: len(data) // 2])
        kill()

    journal.write_all = write_half


def wait_that_a_signal_ends():
    ctypes.CDLL(None).sleep(1000)


def wait_with_gil_that_a_signal_ends():
    ctypes.PyDLL(None).sleep(1000)


class Model:
    """A fixture's value, with a native destructor that can abort."""

    doomed = False

    def __del__(self):
        if self.doomed:
            abort()


_doomed = []


def killed_as_it_ends():
    """By the hook below."""
    _doomed.append(os.getpid())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    result = yield
    if _doomed:
        kill()
    return result
