"""Matching the tests that one process collected with another's."""

from hypothesis import given
from hypothesis import strategies as st

from pytest_mps.protocol import test_key
from pytest_mps.session.resume.item_keys import match

small = st.integers(0, 3)
KEYS = st.lists(st.builds(test_key.TestKey, st.sampled_from("abcd"), st.sampled_from("fg"), small, small, small))


@given(KEYS, KEYS)
def test_no_test_is_used_twice_or_taken_for_another_functions(wanted, here):
    positions, _ = match(wanted, here)
    used = [position for position in positions if position is not None]
    assert len(used) == len(set(used))
    for key, position in zip(wanted, positions, strict=True):
        assert position is None or key.nodeid == here[position].nodeid or key.function == here[position].function


@given(KEYS, st.randoms())
def test_any_order_of_the_same_tests_matches_whole(wanted, rng):
    here = rng.sample(wanted, len(wanted))
    positions, unsure = match(wanted, here)
    assert [(here[p].nodeid, here[p].values) for p in positions] == [(key.nodeid, key.values) for key in wanted]
    assert not unsure


@given(st.permutations(range(1, 7)))
def test_ids_that_give_only_a_position_follow_their_values(shuffled):
    def keys(values):
        return [test_key.TestKey(f"f[case{n}]", "f", n, 6, value) for n, value in enumerate(values)]

    positions, _ = match(keys(range(1, 7)), keys(shuffled))
    assert [shuffled[position] for position in positions] == list(range(1, 7))


def test_a_function_whose_ids_change_between_processes_is_named():
    wanted, here = ([test_key.TestKey(f"f[{address}]", "f", 0, 1, 0)] for address in ("0x10", "0x20"))
    assert match(wanted, here) == ([0], ["f"])
