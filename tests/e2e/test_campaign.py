"""Short runs of the two campaigns. `make campaign` and `make convergence` are the long ones."""

import pytest
from campaign import fight
from convergence import converge


@pytest.mark.parametrize(
    ("seed", "how"),
    [(1, "fork"), (2, "spawn"), (3, "xdist"), pytest.param(4, "xdist-spawn", marks=pytest.mark.exhaustive)],
)
@pytest.mark.slow
def test_nothing_is_lost(suite, seed, how):
    assert fight(suite, seed, how, faults=28) == 56


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in (2, 3, 4, 5, 39, 54, 122))]
)
@pytest.mark.slow
def test_one_update_makes_the_runs_green(suite, seed):
    assert converge(suite, seed, "--mps-start=fork")
