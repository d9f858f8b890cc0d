"""Limits of MPS kernels that torch's table of operators does not show.

A row's releases are those whose macOS arm64 wheel holds its message, and its exception is the one
that the wheel throws there. A source is a file under aten/src/ATen/native/mps, a file of torch's own tests or an
issue, all of pytorch/pytorch. The Mac is taken to run macOS 15.1 or newer. The first row that a call exceeds wins.
"""

from collections.abc import Iterable
from functools import cache

from pytest_mps.emulation.limits import complex_dtypes, determinism, devices, dtypes, linalg, modes, sizes, vision
from pytest_mps.emulation.limits.row import EVERY_OPERATOR, RELEASES, Limit
from pytest_mps.model.releases import Release, between, since

_TABLES = (devices, linalg, dtypes, complex_dtypes, modes, sizes, determinism, vision)
EVERY_LIMIT = tuple(limit for table in _TABLES for limit in table.LIMITS)
LIMITS = tuple(limit for limit in EVERY_LIMIT if limit.is_in_force)
# These fall back to the CPU even when fallback is off (aten/src/ATen/mps/MPSFallback.mm).
_ALWAYS_FALL_BACK = {
    "embedding_renorm_": since("2.6"),
    "linalg_svd": between("2.6", "2.13"),
    **dict.fromkeys(("col2im", "upsample_nearest3d.out"), between("2.6", "2.7")),
}


def base_name(operator: str) -> str:
    return operator.rpartition("::")[2].partition(".")[0].removesuffix("_")


@cache
def limits_of(name: str) -> list[Limit]:
    return [limit for limit in LIMITS if name in limit.operators or limit.operators == EVERY_OPERATOR]


def always_falls_back(operator: str, releases: Iterable[Release] = RELEASES) -> bool:
    return operator in _ALWAYS_FALL_BACK and any(release in _ALWAYS_FALL_BACK[operator] for release in releases)
