"""Kernels that lack complex numbers."""

from functools import partial

from pytest_mps.emulation.limits.row import COMPLEX, Limit, no_function
from pytest_mps.model.releases import Span, between, since

# By the release that gave them a kernel.
_SPECIAL_FUNCTIONS = {
    "2.7": ("xlog1py", "zeta"),
    "2.8": (*(f"chebyshev_polynomial_{kind}" for kind in "tuvw"), "hermite_polynomial_h", "hermite_polynomial_he"),
    "2.9": tuple(f"shifted_chebyshev_polynomial_{kind}" for kind in "tuvw"),
}
_UPSAMPLING = tuple(
    f"{name}{rank}d"
    for rank, smooth in enumerate(("linear", "bilinear", "trilinear"), 1)
    for name in ("upsample_nearest", "_upsample_nearest_exact", f"upsample_{smooth}")
)

_missing = partial(Limit, error="NotImplementedError")
_no_function = partial(no_function, dtypes=COMPLEX)


def _no_complex(operators: tuple[str, ...], releases: Span, source: str, name: str, example: str) -> Limit:
    return _missing(operators, releases, source, f"{name} for complex is not supported for MPS", example, COMPLEX)


def _not_yet(operators: tuple[str, ...], source: str, message: str, example: str, first: str = "2.6") -> Limit:
    """Return a limit that torch 2.12 has lifted."""
    return Limit(operators, between(first, "2.11"), source, message, example, COMPLEX, when=lambda a: a.self.numel())


LIMITS = (
    Limit(
        ("linear",),
        between("2.8", "2.11"),
        "Linear.mm",
        "mps linear does not support complex types",
        "F.linear(eye(cfloat), eye(cfloat))",
        COMPLEX,
    ),
    Limit(
        ("nansum",),
        between("2.8", "2.12"),
        "ReduceOps.mm",
        "nansum on MPS does not support complex inputs",
        "x(2, dtype=cfloat).nansum()",
        COMPLEX,
    ),
    Limit(
        ("relu",),
        between("2.12", "2.14"),
        "Activation.mm",
        "relu is not supported for complex types",
        "x(2, dtype=cfloat).relu()",
        COMPLEX,
    ),
    *(
        Limit(
            (f"special_{name}",),
            since(first),
            "BinaryKernel.mm",
            f"{name}_mps not implemented for non-floating types",
            f"torch.special.{name}(x(2, dtype=cfloat), x(2, dtype=cfloat))",
            COMPLEX,
            error="TypeError",
        )
        for first, names in _SPECIAL_FUNCTIONS.items()
        for name in names
    ),
    _missing(
        _UPSAMPLING,
        between("2.10", "2.14"),
        "UpSample.mm",
        "upsample for MPS does not support complex inputs",
        "F.interpolate(x(1, 1, 2, 2, dtype=cfloat), 4)",
        COMPLEX,
    ),
    _missing(
        ("avg_pool2d",),
        between("2.10", "2.15"),
        "Pooling.mm",
        "Not implemented for complex",
        "F.avg_pool2d(x(1, 2, 2, dtype=cfloat), 2)",
        COMPLEX,
    ),
    *(
        _missing(
            (name,),
            since(first),
            "GridSampler.mm",
            f"{name} is not supported for complex on MPS",
            f"torch.ops.aten.{name}(*[x(1, 1, 1, 2, dtype=cfloat)] * {tensors}, 0, 0, False{more})",
            COMPLEX,
        )
        for name, first, tensors, more in (
            ("grid_sampler_2d", "2.10", 2, ""),
            ("grid_sampler_2d_backward", "2.13", 3, ", [True, True]"),
        )
    ),
    _no_complex(
        ("native_batch_norm", "_native_batch_norm_legit"),
        between("2.10", "2.13"),
        "Normalization.mm",
        "Batch norm",
        "F.batch_norm(eye(cfloat), None, None, training=True)",
    ),
    _no_complex(
        ("max_pool2d_with_indices",),
        since("2.10"),
        "Pooling.mm",
        "Max pooling",
        "F.max_pool2d(x(1, 2, 2, dtype=cfloat), 2, return_indices=True)",
    ),
    _no_complex(("mish",), between("2.10", "2.13"), "Activation.mm", "Mish", "F.mish(eye(cfloat))"),
    _no_complex(
        ("huber_loss",), between("2.10", "2.15"), "LossOps.mm", "huber_loss", "F.huber_loss(eye(cfloat), eye(cfloat))"
    ),
    _no_complex(
        ("_log_softmax",), between("2.10", "2.15"), "Activation.mm", "log_softmax", "eye(cfloat).log_softmax(0)"
    ),
    _no_complex(
        ("nll_loss_forward", "nll_loss2d_forward"),
        between("2.10", "2.14"),
        "LossOps.mm",
        "nlld_loss",
        "F.nll_loss(eye(cfloat), x(2, dtype=long))",
    ),
    _not_yet(
        ("norm", "linalg_vector_norm"),
        "ReduceOps.mm",
        "norm ops are not supported for complex yet",
        "eye(cfloat).norm()",
    ),
    _not_yet(
        ("cumsum", "cumprod"),
        "UnaryOps.mm",
        "cumulative ops are not yet supported for complex",
        "eye(cfloat).cumsum(0)",
    ),
    _not_yet(
        ("gather",), "ScatterGather.mm", "gather(): Yet not supported for complex", "eye(cfloat).gather(0, eye(long))"
    ),
    _not_yet(
        ("scatter", "scatter_add", "scatter_reduce"),
        "ScatterGather.mm",
        "scatter(): Yet not supported for complex",
        "eye(cfloat).scatter(0, eye(long), eye(cfloat))",
    ),
    _not_yet(("repeat",), "Repeat.mm", "repeat(): Not supported for complex yet!", "eye(cfloat).repeat(2, 1)"),
    _not_yet(
        ("index_fill",),
        "Indexing.mm",
        "index_fill_(): Complex types are yet not supported",
        "eye(cfloat).index_fill(0, x(1, dtype=long), 1)",
        first="2.9",
    ),
    Limit(
        ("lstm",),
        since("2.16"),
        "RnnOps.mm",
        "LSTM on MPS supports float32, float16 and bfloat16, got {a.type}",
        "torch.nn.LSTM(2, 2, dtype=cfloat, device='mps')(x(1, 1, 2, dtype=cfloat))",
        COMPLEX,
    ),
    _no_function("renorm", since("2.6"), "renorm_{a.metal_type}", "eye(cfloat).renorm(2, 0, 1)"),
    _no_function("silu", between("2.13", "2.14"), "silu_dense_{a.metal_type}_{a.metal_type}", "F.silu(eye(cfloat))"),
    _no_function(
        "linalg_cross", between("2.6", "2.11"), "cross_{a.metal_type}", "torch.linalg.cross(*x(2, 3, dtype=cfloat))"
    ),
    _no_function(
        "_logcumsumexp", between("2.9", "2.11"), "logcumsumexp_outer_{a.metal_type}", "eye(cfloat).logcumsumexp(0)"
    ),
    _no_function(
        "unfold_backward",
        between("2.6", "2.11"),
        "unfold_backward_{a.metal_type}",
        "torch.ops.aten.unfold_backward(x(2, 1, dtype=cfloat), [2], 0, 1, 1)",
    ),
)
