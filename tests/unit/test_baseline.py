"""Reading, writing and applying `mps-known-findings.txt`."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_mps.findings.baseline import Baseline, Key, parse
from pytest_mps.model.errors import InputError
from pytest_mps.model.finding import LIBRARY, Finding

keys = st.builds(
    Key,
    st.text(st.characters(codec="utf-8"), min_size=1, max_size=8) | st.sampled_from(["a b.py", "%20.py", "<<<<<<<"]),
    st.sampled_from(["<module>", "blur", "Net.forward", "größe"]),
    st.sampled_from(["missing-op", "hard-coded-cuda"]),
    st.sampled_from(["lint", "run"]),
)
counts = st.dictionaries(keys, st.integers(1, 3), max_size=5).map(Counter)


def findings_for(counted):
    lines = enumerate(counted.elements(), 1)
    return [Finding(k.path, n, LIBRARY, kind=k.rule, function=k.function, finder=k.finder) for n, k in lines]


def text_of(baseline):
    return "\n".join(baseline.lines())


@given(counts)
def test_what_is_written_is_read(counted):
    text = text_of(Baseline(counted, {}, {}, set()))
    assert parse(text, "file").counts == counted
    assert text_of(parse(text, "file")) == text


@given(counts, counts, st.booleans())
def test_after_an_update_nothing_is_new_and_only_what_was_seen_is_dropped(before, found, could_see):
    after = Baseline(before, {}, {}, set()).updated(findings_for(found), lambda key: could_see)
    assert not any(finding.is_new for finding in after.marked(findings_for(found)))
    assert after.counts == (found if could_see else found | before)


@given(counts.filter(bool))
def test_one_more_finding_in_a_listed_function_is_new(counted):
    key = min(counted)
    marked = Baseline(counted, {}, {}, set()).marked(findings_for(counted + Counter([key])))
    assert {Key.of(finding) for finding in marked if finding.is_new} == {key}


def test_comments_outlive_their_entries():
    before = parse("# Why.\na.py::f  missing-op  run  1  # Issue 7.\nb.py::g  missing-op  run  1  # Mine.", "file")
    after = before.updated(findings_for(Counter([Key("b.py", "g", "missing-op", "run")])), lambda key: True)
    assert text_of(after).endswith("run  1  # Mine.\n# Why.\n# No longer listed: a.py::f  missing-op  run  # Issue 7.")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("@format 2", "Upgrade pytest-mps"),
        ("<<<<<<< HEAD", "a conflict marker"),
        ("a.py  missing-op  run  1", "not an entry"),
        ("a.py::f  missing-op  run  " + "9" * 5000, "not an entry"),
        ("a.py::f  mising-op  run  1", "missing-op"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(InputError, match=f"file:2: .*{cause}"):
        parse(f"\n{line}", "file")
