"""Which test an entry follows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_mps.manifest import moves, text


def found(listed, nodeids, folders=(".",)):
    manifest = text.parse("".join(f"{target} crash\n" for target in listed.split()))
    files = {nodeid.partition("::")[0] for nodeid in nodeids.split()}
    return " ".join(moves.find(manifest, moves.Collected("/nowhere", nodeids.split(), files, folders)).values())


@pytest.mark.parametrize(
    ("listed", "collected", "expected"),
    [
        ("a.py::f", "b.py::f b.py::g", "b.py::f"),
        ("a.py::f", "b.py::f c.py::f", ""),
        ("a.py::f b.py::f", "b.py::f c.py::f", "c.py::f"),
        ("a.py::f d.py::f", "b.py::f", ""),
        ("test/a.py::f", "tests/a.py::f tests/b.py::f", "tests/a.py::f"),
        ("test/x/a.py::f", "tests/x/a.py::f tests/y/a.py::f", "tests/x/a.py::f"),
        ("test/a.py::f", "x/a.py::f y/a.py::f", ""),
        ("a.py::f a.py::g", "b.py::f b.py::g c.py::f", "b.py::f b.py::g"),
        ("a.py::f a.py::g a.py::h", "b.py::f", ""),
        ("a.py::f", "a.py::g b.py::f", ""),
        ("a.py::f a.py::g a.py::h", "b.py::f b.py::g c.py::h", "b.py::f b.py::g c.py::h"),
        ("a.py::f a.py::g a.py::h b.py::f b.py::g", "b.py::f b.py::g b.py::h", "b.py::h"),
        ("a.py::A::f", "b.py::A::f c.py::B::f", "b.py::A::f"),
        ("a.py::A::f", "b.py::f", ""),
        ("a.py::A::f[1]", "a.py::B::f[1] a.py::C::g", "a.py::B::f[1]"),
        ("a.py::A::f", "a.py::B::f a.py::C::f", ""),
        ("a.py::A::f a.py::C::g", "a.py::B::f a.py::C::f a.py::C::g", "a.py::B::f"),
        ("a.py::A::f", "a.py::A::g a.py::B::f", ""),
        ("a.py::A a.py::A::f", "a.py::B::f a.py::B::g", "a.py::B a.py::B::f"),
        ("a.py::f[x::y/z] a.py::f[2]", "b.py::f[x::y/z]", "b.py::f[x::y/z] b.py::f[2]"),
        ("a.py::big*", "b.py::big_one c.py::small", "b.py::big"),
        ("test/a.py test/slow", "tests/a.py::f tests/slow/b.py::f", "tests/a.py tests/slow"),
        ("a.py", "b.py::f", ""),
        ("a.py::*", "b.py::f", ""),
        ("a.py::test_*", "b.py::test_f c.py::TestC::test_g", ""),
        ("a.py::Test*", "b.py::test_f c.py::TestC::test_g", ""),
        ("test/a.py::*", "tests/a.py::f tests/b.py::f", "tests/a.py::"),
        ("a.py::* a.py::f", "b.py::f c.py::g", "b.py:: b.py::f"),
        ("./test/a.py::f", "tests/a.py::f", "tests/a.py::f"),
    ],
)
def test_which_test_is_followed(listed, collected, expected):
    assert found(listed, collected) == expected


@pytest.mark.parametrize(
    ("listed", "expected"),
    [("x/a.py::f", ""), ("y/a.py::f", "y/b.py::f"), ("x/b.py::f", "y/b.py::f"), ("x/a.py::A::g", "y/b.py::A::g")],
)
def test_a_run_of_part_of_the_suite_needs_more_than_a_functions_name(listed, expected):
    assert found(listed, "y/b.py::f y/b.py::A::g", folders=["y"]) == expected


IDS = st.builds("{}/{}.py{}::{}{}".format, *map(st.sampled_from, ("xy", "abc", ["", "::A", "::B"], "fg", ["", "[1]"])))


@given(st.sets(IDS), st.sets(IDS))
def test_an_entry_leaves_only_a_test_that_is_gone_for_an_unlisted_one_of_its_name(listed, collected):
    manifest = text.parse("".join(f"{target} crash\n" for target in sorted(listed)))
    files = {nodeid.partition("::")[0] for nodeid in collected}
    moved = moves.find(manifest, moves.Collected("/nowhere", collected, files, ["."]))
    assert not moved.keys() & collected
    assert not set(moved.values()) & listed
    assert len(set(moved.values())) == len(moved)
    assert all(old.rpartition("::")[2] == new.rpartition("::")[2] for old, new in moved.items())


LINES = st.lists(
    st.builds("a.py::{}  {}  # {}".format, *map(st.sampled_from, ("fg", ["skip", "fail"], ["x", "y", "auto:"])))
)


@given(LINES, LINES)
def test_a_conflict_loses_no_typed_line(ours, theirs):
    conflict = "\r\n".join(["<<<<<<< HEAD", *ours, "=======", *theirs, ">>>>>>> other"])
    settled = text.render(text.parse(conflict, merging=True))
    assert all(line in settled for line in (*ours, *theirs) if not line.endswith("auto:"))
    assert text.render(text.parse(settled)) == settled


def test_a_skip_outranks_the_other_sides_automatic_entry():
    conflict = "<<<<<<< HEAD\na.py::f skip\n=======\na.py::f fail if torch>=2.13 # auto: x\n>>>>>>> other"
    assert [entry.outcomes for entry in text.parse(conflict, merging=True).entries] == [("skip",)]
