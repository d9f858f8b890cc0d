"""The journal gives back every whole event, whichever process wrote it and however that ended."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_mps.protocol.journal import Journal
from pytest_mps.protocol.run_dir import RunDir

EVENTS = st.recursive(st.integers() | st.text() | st.binary(), lambda inner: st.lists(inner, max_size=3), max_leaves=4)
# An event, bytes to pad it with, and whether its writer is killed halfway.
WRITES = st.lists(st.tuples(EVENTS, st.sampled_from([0, 0, 30_000, 70_000]), st.booleans()), max_size=8)


@pytest.fixture(scope="module")
def run_dir():
    run_dir = RunDir.create()
    yield run_dir
    run_dir.remove()


@given(WRITES)
def test_whole_events_survive_torn_ones_and_changes_of_writer(run_dir, writes):
    writers, follower, followed, whole = [Journal(run_dir), Journal(run_dir)], Journal(run_dir), [], []
    follower.drop_unread()
    for number, (event, padding, killed) in enumerate(writes):
        before = run_dir.size("journal")
        writers[number // 3 % 2].write((event, bytes(padding)))
        if killed:
            os.ftruncate(run_dir.open("journal"), (before + run_dir.size("journal")) // 2)
        else:
            whole.append((event, bytes(padding)))
        followed += follower.read()
        follower.drop_unread()
    assert list(Journal(run_dir).read()) == followed == whole


def test_a_tests_own_objects_are_written_as_text(run_dir):
    class Hostile:
        def __reduce__(self):
            return os.abort, ()

        def __str__(self):
            return "a tensor"

    Journal(run_dir).drop_unread()
    Journal(run_dir).write({"user_properties": [("value", Hostile())]})
    Journal(run_dir).write((2, [("Captured stdout", Hostile())]))
    as_text = [{"user_properties": [("value", "a tensor")]}, (2, [("Captured stdout", "a tensor")])]
    assert list(Journal(run_dir).read()) == as_text
