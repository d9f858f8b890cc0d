"""Kernels that `torch.use_deterministic_algorithms` refuses. A message is the name that torch puts in its own."""

from functools import partial

from pytest_mps.emulation.limits.row import FLOATS, NONDETERMINISTIC, Limit, Trigger
from pytest_mps.model.releases import between, since

# Their CPU kernels are refused, and their MPS kernels are not.
DETERMINISTIC_ON_MPS = ("max_unpool2d", "max_unpool3d")
# These add up in whatever order the GPU's threads finish.
_ROUNDING = ("sum", "add", "prod", "multiply", "mean")

_refused = partial(Limit, trigger=Trigger.DETERMINISTIC, error=NONDETERMINISTIC)

LIMITS = (
    _refused(("kthvalue",), since("2.9"), "Sort.mm", "kthvalue MPS", "x(2).kthvalue(1)"),
    _refused(
        ("index_reduce",),
        since("2.12"),
        "Indexing.mm",
        "index_reduce_mps",
        "x(2).index_reduce(0, x(1, dtype=long), x(1), 'prod')",
        FLOATS,
        when=lambda a: a.reduce in _ROUNDING,
    ),
    _refused(
        ("_index_put_impl",),
        since("2.13"),
        "Indexing.mm",
        "index_put_with_accumulate_mps",
        "x(2).index_put((x(1, dtype=long),), x(1), accumulate=True)",
        FLOATS,
        when=lambda a: a.accumulate and a.values.numel(),
    ),
    _refused(
        ("scatter_add", "scatter_reduce", "scatter"),
        between("2.13", "2.15"),
        "ScatterGather.mm",
        "scatter_reduce_mps",
        "x(2).scatter_add(0, x(1, dtype=long), x(1))",
        FLOATS,
        when=lambda a: (a.operator == "scatter_add" or vars(a).get("reduce") in _ROUNDING) and a.index.numel(),
    ),
)
