"""What the convergence campaign's tests do. With FIXED set, none of them does harm."""

import fcntl
import os
import random

import faults
import pytest

FIXED = os.environ.get("FIXED")
leaked, built, worn, fuse = set(), set(), [], []


@pytest.fixture(scope="session")
def exclusive():
    with open(faults.HERE / f"suite{os.environ.get('PYTEST_XDIST_WORKER', '')}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def play(steps):
    if fuse and fuse.pop():
        faults.abort()
    for step in steps:
        word, _, name = step.partition(" ")
        if word == "build":
            built.add(name)
        elif word in ("needs", "skips_without") and name not in built:
            pytest.skip() if word == "skips_without" else pytest.fail("nothing is built")
        elif not FIXED:
            _harm(word, name)


def _harm(word, name):
    if word == "leak":
        leaked.add(name)
    elif word == "wear":
        worn.append(True)
        if len(worn) == 3:
            # It strikes one of the next two tests, and another from run to run.
            fuse.extend([True, False][: random.Random(faults.times("armed")).randint(1, 2)])
    elif word == "fails":
        raise KeyError
    elif word == "crashes" or (word == "crashes_after" and name in leaked):
        faults.abort()
    elif word == "fails_after":
        assert name not in leaked
