"""Shapes that a kernel does not take, and how many dimensions and elements it can address."""

import math
from functools import partial

from pytest_mps.emulation.limits.row import Arguments, Limit, Trigger
from pytest_mps.model.releases import between, since

_MOST_DIMS = 16
_ADAPTIVE = ("_adaptive_avg_pool2d", "adaptive_avg_pool2d")
_NOT_DIVISIBLE = (
    "Non-divisible input sizes are not implemented on MPS device yet. For now, you can manually transfer tensor to "
    "cpu in this case. Please refer to [this issue](https://github.com/pytorch/pytorch/issues/96056)"
)

_many_dims = partial(Limit, trigger=Trigger.MANY_DIMS)
_large = partial(Limit, trigger=Trigger.LARGE)
_SHRINKS_AND_GROWS = (
    "Adaptive pool MPS: Input height and width must both be greater than, or equal to, or lesser than output "
    "height and width"
)


def _pooling_sizes(a: Arguments) -> list[tuple[int, int]]:
    return list(zip(a.self.shape[-2:], a.output_size, strict=False)) if a.self.numel() and all(a.output_size) else []


def _shrinks(a: Arguments) -> bool:
    return all(before >= after for before, after in _pooling_sizes(a))


def _grows(a: Arguments) -> bool:
    return all(before <= after for before, after in _pooling_sizes(a))


def _too_many_dims(a: Arguments) -> int:
    return a.first.dim() if a.first.dim() > _MOST_DIMS else 0


LIMITS = (
    Limit(
        _ADAPTIVE,
        between("2.6", "2.15"),
        "AdaptivePooling.mm",
        _SHRINKS_AND_GROWS,
        "F.adaptive_avg_pool2d(x(1, 4, 2), (2, 4))",
        when=lambda a: not _shrinks(a) and not _grows(a),
    ),
    Limit(
        ("adaptive_max_pool2d",),
        between("2.6", "2.13"),
        "AdaptivePooling.mm; common_mps.py of 2.14 expects it to pass",
        _SHRINKS_AND_GROWS,
        "F.adaptive_max_pool2d(x(1, 4, 2), (2, 4))",
        when=lambda a: not _shrinks(a) and not _grows(a),
    ),
    Limit(
        _ADAPTIVE,
        between("2.6", "2.15"),
        "AdaptivePooling.mm, issue 96056",
        f"Adaptive pool MPS: input sizes must be divisible by output sizes. {_NOT_DIVISIBLE}",
        "F.adaptive_avg_pool2d(x(1, 3, 3), 2)",
        when=lambda a: _shrinks(a) and any(before % after for before, after in _pooling_sizes(a)),
    ),
    Limit(
        _ADAPTIVE,
        between("2.6", "2.15"),
        "AdaptivePooling.mm, issue 96056",
        f"Adaptive pool MPS: output sizes must be divisible by input sizes. {_NOT_DIVISIBLE}",
        "F.adaptive_avg_pool2d(x(1, 2, 2), 3)",
        when=lambda a: _grows(a) and any(after % before for before, after in _pooling_sizes(a)),
    ),
    Limit(
        ("topk", "kthvalue"),
        between("2.8", "2.12"),
        "Shape.mm, issue 154890",
        "On-going issue on MPSGraph topk when ndims() - axis > 4, see issue #154890",
        "x(2, 1, 1, 1, 1).topk(1, dim=0)",
        when=lambda a: a.self.dim() > 4 and a.self.dim() - a.dim % a.self.dim() > 4,
    ),
    Limit(
        ("_fft_c2c", "_fft_r2c", "_fft_c2r"),
        between("2.14", "2.15"),
        "FastFourierTransform.mm",
        "MPS FFT only supports transforming up to 4 dimensions, but got {detail}",
        "torch.fft.fftn(x(2, 2, 2, 2, 2))",
        when=lambda a: len(a.dim) > 4 and len(a.dim),
    ),
    _many_dims(
        ("empty",),
        since("2.6"),
        "../../mps/EmptyTensor.cpp",
        "MPS supports tensors with dimensions <= 16, but got {detail}.",
        "torch.zeros([1] * 17, device='mps')",
        when=lambda a: len(a.size),
    ),
    _many_dims(
        ("amax", "amin", "aminmax"),
        since("2.9"),
        "../../mps/EmptyTensor.cpp, common_mps.py",
        "MPS supports tensors with dimensions <= 16, but got {detail}.",
        "x(1).view([1] * 17).amax(0, keepdim=True)",
        when=lambda a: a.keepdim and _too_many_dims(a),
    ),
    _many_dims(
        ("index", "_index_put_impl"),
        since("2.6"),
        "Indexing.mm",
        "Current limit allows up to 16 indices to be used in MPS indexing kernels",
        "x(1).view([1] * 17)[(x(1, dtype=long) * 0,) * 17]",
        when=lambda a: sum(index is not None for index in a.indices) > _MOST_DIMS,
    ),
    *(
        _many_dims(
            operators,
            since("2.13"),
            "ScatterGather.mm",
            f"{name}: tensor rank {{detail}} exceeds Metal max of 16",
            f"x(1).view([1] * 17).{operators[0]}(0, (x(1, dtype=long) * 0).view([1] * 17){more})",
            when=_too_many_dims,
        )
        for name, operators, more in (
            ("gather", ("gather",), ""),
            ("scatter", ("scatter_add", "scatter_reduce"), ", x(1).view([1] * 17)"),
        )
    ),
    _many_dims(
        ("unfold_backward",),
        since("2.6"),
        "UnfoldBackward.mm",
        "unfold_backward_mps :Only up to 16-dim tensors supported",
        "torch.ops.aten.unfold_backward(x(1).view([1] * 17), [1] * 16, 0, 1, 1)",
        when=_too_many_dims,
    ),
    *(
        _large(
            ("nonzero",),
            releases,
            "Indexing.mm",
            f"nonzero is not supported for tensors with more than INT_MAX elements,{spaces}"
            "See https://github.com/pytorch/pytorch/issues/51871",
            "x(1, dtype=bool).expand(2**31).nonzero()",
            when=lambda a: a.self.numel() >= 2**31,
        )
        for releases, spaces in ((between("2.6", "2.11"), "   "), (between("2.12", "2.13"), " "))
    ),
    _large(
        ("masked_fill",),
        since("2.7"),
        "Indexing.mm",
        "masked_fill not supported for tensors of more than 2**32 elements",
        "x(1, dtype=bool).expand(2**32 + 1).masked_fill_(x(1, dtype=bool), False)",
        when=lambda a: a.self.numel() > 2**32,
    ),
    _large(
        ("histc", "histogram", "_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors"),
        between("2.6", "2.14"),
        "HistogramKernel.mm",
        "histogramdd(): Tensor is larger than 4Gb",
        "x(1).expand(2**30 + 1).histc(2, 0, 1)",
        when=lambda a: a.self.numel() * a.self.element_size() > 2**32,
    ),
    _large(
        ("bmm",),
        since("2.6"),
        "LinearAlgebra.mm",
        "Output dim sizes larger than 2**32 elements for matmul not supported on MPS device.",
        "torch.bmm(x(1, 2**16 + 1, 1, dtype=half), x(1, 1, 2**16, dtype=half))",
        when=lambda a: math.prod((*a.self.shape[1:2], *a.mat2.shape[2:])) > 2**32,
        error="NotImplementedError",
        is_huge=True,
    ),
)
