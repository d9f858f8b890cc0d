"""Releases of torch, their ranges, and the words for where a finding holds."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_mps.model.errors import InputError
from pytest_mps.model.finding import Finding
from pytest_mps.model.releases import KNOWN, NEWEST, Release, between, described, parse, since, spans_of
from pytest_mps.model.review import Review, combined
from pytest_mps.report.ranking import Ranking


def test_releases_are_compared_whole():
    assert Release.of("3.0.0.dev20270101") in since("2.9")
    assert Release.of("3.9.0") not in between("2.9", "2.13")
    assert Release.of("2.10.0+cpu") in between("2.9", "2.13")


@given(st.sets(st.sampled_from(KNOWN)))
def test_written_spans_are_read_back(releases):
    assert [release for span in spans_of(releases) for release in parse(str(span))] == sorted(releases)


@pytest.mark.parametrize("text", ["", "2", "2.5", "9.0", "2.13-2.9", "2.8-", "2.8-2.9-2.10", "latest", "\u0662.9"])
def test_an_unknown_release_is_refused_with_the_known_ones(text):
    with pytest.raises(InputError, match=r"2\.6, 2\.7, "):
        parse(text)


@pytest.mark.parametrize(
    ("spans", "words"),
    [
        (["2.6-2.11"], "torch < 2.12"),
        ([f" 2.15.1 - {NEWEST}"], "torch >= 2.15"),
        (["2.6", "2.10-2.13"], "torch < 2.7 or 2.10 to 2.13"),
        (["2.9.1+cpu"], "torch 2.9"),
        ([f"2.6-{NEWEST}"], ""),
    ],
)
def test_where_it_holds(spans, words):
    assert described(release for span in spans for release in parse(span)) == words


def test_a_finding_of_several_shards_holds_wherever_any_has_met_it():
    twins = [Finding("a.py", 1, "library", kind="missing-op", releases=(release,)) for release in ("2.9", "2.12")]
    ranking = Ranking()
    for twin in twins:
        ranking.add_site(twin)
    (merged,) = combined(Review((twin,)) for twin in twins).findings
    assert merged.releases == ranking.ranked()[0].site.releases == ("2.9", "2.12")
