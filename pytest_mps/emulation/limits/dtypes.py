"""Dtypes that a kernel lacks, other than complex ones alone."""

from functools import partial

import torch

from pytest_mps.emulation.limits.row import (
    BOOL,
    COMPLEX,
    DOUBLES,
    EVERY_OPERATOR,
    HALVES,
    INTEGERS,
    LONG,
    Arguments,
    Limit,
    Trigger,
    no_function,
    type_name,
)
from pytest_mps.model.releases import between, since

NO_FLOAT64 = (
    "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64. "
    "Please use float32 instead."
)
FLOAT8 = tuple(dtype for name, dtype in vars(torch).items() if name.startswith("float8_"))
# These move bytes, whatever they mean.
_BLIND_TO_DTYPE = ("empty", "empty_strided", "resize", "set", "clone", "fill", "zero", "_local_scalar_dense")
_NOT_FLOATING = (*INTEGERS, *COMPLEX)
_WITHOUT_ATOMICS = (torch.uint8, torch.int8, torch.int16, torch.int64, *COMPLEX)
_NOT_ATOMIC = (
    "Expected supportedFloatingType(scalar_type) || scalar_type == kInt || scalar_type == kBool to be true, but got "
    "false.  (Could this error message be improved?  If so, please report an enhancement request to PyTorch.)"
)

_missing = partial(Limit, error="NotImplementedError")


def _float8_computed_in(a: Arguments) -> str:
    # A tensor on its way to the device is converted before it leaves the CPU.
    converts = a.operator != "copy" or (a.src.is_mps and a.src.dtype != a.self.dtype and a.src.numel())
    if a.operator in _BLIND_TO_DTYPE or not converts:
        return ""
    return type_name(next(tensor.dtype for tensor in a.tensors if tensor.dtype in FLOAT8))


def _is_integer(name: str, a: Arguments) -> bool:
    return vars(a)[name] is not None and vars(a)[name].dtype in INTEGERS


def _no_long(operators: tuple[str, ...], source: str, step: str, example: str) -> Limit:
    return _missing(operators, between("2.10", "2.15"), source, f"MPS doesn't know how to do {step}_i64", example, LONG)


LIMITS = (
    *(
        Limit(
            EVERY_OPERATOR,
            releases,
            "OperationUtils.mm, issue 148420",
            "Trying to convert {detail} to the MPS backend but it does not have support for that dtype.",
            f"x(2).to({dtypes[0]})",
            dtypes,
            when=_float8_computed_in,
            error="TypeError",
            of_any_tensor=True,
        )
        for releases, dtypes in (
            (between("2.6", "2.14"), (torch.float8_e4m3fn,)),
            (since("2.6"), tuple(dtype for dtype in FLOAT8 if dtype != torch.float8_e4m3fn)),
        )
    ),
    Limit(
        ("copy",),
        between("2.6", "2.13"),
        "Copy.mm, issue 197715",
        NO_FLOAT64,
        "x(2).to('cpu', float64)",
        trigger=Trigger.MIXED,
        # A copy that widens goes through a tensor of the new dtype on the device.
        when=lambda a: a.self.dtype in DOUBLES and a.src.is_mps and a.src.numel() and a.src.itemsize < a.self.itemsize,
        error="TypeError",
    ),
    Limit(
        ("copy",),
        since("2.15"),
        "Copy.mm, pull request 197722",
        "Undefined type {a.type}",
        "x(2).to('cpu', float64)",
        DOUBLES,
        trigger=Trigger.MIXED,
        when=lambda a: a.src.is_mps and a.src.numel() and a.src.dtype not in DOUBLES,
    ),
    *(
        Limit(
            ("linear",),
            since("2.6"),
            "Linear.mm",
            f"MPS device does not support linear for non-float {noun}",
            example,
            INTEGERS,
            when=partial(_is_integer, name),
            of_any_tensor=True,
        )
        for name, noun, example in (
            ("input", "inputs", "F.linear(x(2, 2, dtype=long), x(2, 2, dtype=long))"),
            ("weight", "weights", "F.linear(x(2, 2), x(2, 2, dtype=long))"),
            ("bias", "bias", "F.linear(x(2, 2), x(2, 2), x(2, dtype=long))"),
        )
    ),
    Limit(
        ("_convolution",),
        since("2.6"),
        "Convolution.mm",
        "Convolution is supported only for Floating types",
        "F.conv1d(x(1, 1, 2, dtype=long), x(1, 1, 1, dtype=long))",
        INTEGERS,
        when=lambda a: a.input.numel(),
    ),
    Limit(
        ("_convolution",),
        since("2.8"),
        "Convolution.mm, issue 130256",
        "ConvTranspose 3D with BF16 or FP16 types is not supported on MPS",
        "F.conv_transpose3d(x(1, 1, 1, 1, 1, dtype=half), x(1, 1, 1, 1, 1, dtype=half))",
        HALVES,
        when=lambda a: a.transposed and a.weight.dim() == 5,
    ),
    Limit(
        ("addbmm", "baddbmm"),
        between("2.6", "2.10"),
        "LinearAlgebra.mm",
        "MPS device does not support addbmm or baddbmm for non-float inputs",
        "torch.baddbmm(*[x(1, 2, 2, dtype=long)] * 3)",
        INTEGERS,
    ),
    *(
        Limit(
            (name,), releases, "LinearAlgebra.mm", f"MPS device does not support {name} for {what}", example, INTEGERS
        )
        for name, releases, what, example in (
            ("mm", between("2.6", "2.6"), "non-float inputs", "eye(long) @ eye(long)"),
            ("bmm", between("2.6", "2.6"), "non-float inputs", "torch.bmm(*[x(1, 2, 2, dtype=long)] * 2)"),
            ("addmm", between("2.6", "2.8"), "non-float input", "torch.addmm(*[eye(long)] * 3)"),
        )
    ),
    *(
        Limit((name,), between("2.6", last), source, message, example, LONG)
        for name, last, source, message, example in (
            ("dot", "2.6", "Blas.mm", "MPS: dot op doesn't support int64 input", "torch.dot(*eye(long))"),
            (
                "atan2",
                "2.6",
                "BinaryOps.mm",
                "MPS does not support atan2 op with int64 input",
                "torch.atan2(*eye(long))",
            ),
            ("log1p", "2.7", "UnaryOps.mm", "MPS does not support log1p op with int64 input", "eye(long).log1p()"),
            (
                "sigmoid",
                "2.7",
                "UnaryOps.mm",
                "MPS does not support sigmoid op with int64 input",
                "eye(long).sigmoid()",
            ),
            (
                "index_add",
                "2.8",
                "Indexing.mm",
                "index_add(): Expected non int64 dtype for source.",
                "eye(long).index_add(0, x(2, dtype=long), eye(long))",
            ),
        )
    ),
    Limit(
        ("div",),
        between("2.6", "2.7"),
        "BinaryOps.mm",
        "MPS: does not support trunc_divide op with float16 input",
        "eye(half).div(x(2, dtype=half), rounding_mode='trunc')",
        (torch.float16,),
        when=lambda a: vars(a).get("rounding_mode") == "trunc",
    ),
    *(
        Limit(
            ("_index_put_impl",),
            releases,
            "Indexing.mm",
            message,
            "x(2, dtype=long).index_put((x(1, dtype=long),), x(1, dtype=long), accumulate=True)",
            (*_WITHOUT_ATOMICS, *more),
            when=lambda a: a.accumulate and a.values.numel(),
        )
        for releases, message, more in (
            (between("2.6", "2.7"), "Unsupported data type for accumulate case: {a.type}", HALVES),
            (between("2.8", "2.8"), _NOT_ATOMIC, ()),
        )
    ),
    Limit(
        ("scatter_reduce",),
        between("2.6", "2.12"),
        "ScatterGather.mm",
        "not supported for torch.int64",
        "x(2, dtype=long).scatter_reduce(0, x(2, dtype=long), x(2, dtype=long), 'amax')",
        LONG,
        when=lambda a: a.reduce in ("amin", "amax") and a.index.numel(),
    ),
    Limit(
        ("logspace",),
        since("2.15"),
        "RangeFactories.mm",
        "logspace is not implemented for integral dtypes on MPS",
        "torch.logspace(0, 1, 2, dtype=long, device='mps')",
        INTEGERS,
    ),
    _missing(
        ("scaled_dot_product_attention",),
        since("2.10"),
        "Attention.mm",
        "scaled_dot_product_attention for MPS does not support dtype {a.type}",
        "F.scaled_dot_product_attention(*[x(1, 1, 2, 2, dtype=long)] * 3)",
        _NOT_FLOATING,
        when=lambda a: not (torch.is_grad_enabled() and a.query.requires_grad),
    ),
    *(
        Limit(
            ("index_reduce",),
            since("2.12"),
            "Indexing.mm",
            f"index_reduce for MPS does not support torch.{name} dtype",
            f"x(2, dtype={name}).index_reduce(0, x(1, dtype=long), x(1, dtype={name}), 'prod')",
            (getattr(torch, name),),
        )
        for name in ("long", "cfloat")
    ),
    Limit(
        ("scatter_reduce",),
        since("2.13"),
        "ScatterGather.mm, common_mps.py",
        "Failed to create function state object for: scatter_prod_dense_long_long",
        "x(2, dtype=long).scatter_reduce(0, x(2, dtype=long), x(2, dtype=long), 'prod')",
        LONG,
        when=lambda a: a.reduce == "prod" and a.index.numel(),
    ),
    Limit(
        ("scatter_reduce",),
        since("2.13"),
        "ScatterGather.mm",
        "scatter_reduce: reduce='mean' not implemented for 'Bool'",
        "x(2, dtype=bool).scatter_reduce(0, x(2, dtype=long), x(2, dtype=bool), 'mean')",
        BOOL,
        when=lambda a: a.reduce == "mean" and a.index.numel(),
    ),
    Limit(
        ("histogram", "_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors"),
        since("2.12"),
        "HistogramKernel.mm",
        "histogram is only supported for float32",
        "torch.histogram(x(2, dtype=half), 2)",
        (*INTEGERS, *HALVES),
    ),
    Limit(
        ("_fft_r2c",),
        since("2.10"),
        "FastFourierTransform.mm",
        "Only float and half dtypes are supported",
        "torch.ops.aten._fft_r2c(x(2, dtype=bfloat16), [0], 0, True)",
        (torch.bfloat16,),
    ),
    _missing(
        ("bincount",),
        between("2.10", "2.15"),
        "SummaryOps.mm",
        "bincount is not supported for Bool",
        "x(2, dtype=bool).bincount()",
        BOOL,
    ),
    Limit(
        ("_softmax",),
        between("2.10", "2.14"),
        "SoftMax.mm",
        "softmax only supported for floating types",
        "x(2, dtype=long).softmax(0)",
        INTEGERS,
    ),
    _missing(
        ("_log_softmax",),
        between("2.10", "2.15"),
        "Activation.mm",
        "log_softmax for bool is not supported for MPS",
        "x(2, dtype=bool).log_softmax(0)",
        BOOL,
    ),
    Limit(
        ("frac",),
        between("2.6", "2.15"),
        "UnaryOps.mm",
        "frac_out_mps is only implemented for floating types",
        "x(2, dtype=long).frac()",
        INTEGERS,
    ),
    Limit(
        ("mse_loss",),
        between("2.6", "2.15"),
        "LossOps.mm",
        "mse_loss_out_mps: only defined for floating types",
        "F.mse_loss(x(2, dtype=long), x(2, dtype=long))",
        _NOT_FLOATING,
        when=lambda a: not a.target.is_floating_point(),
    ),
    Limit(
        ("nextafter",),
        since("2.6"),
        "BinaryKernel.mm",
        "nextafter_mps not implemented for non-floating types",
        "x(2, dtype=long).nextafter(x(2, dtype=long))",
        INTEGERS,
        when=lambda a: not a.other.is_floating_point(),
        error="TypeError",
    ),
    *(
        _missing(
            (name,),
            since(first),
            "BinaryKernel.mm",
            f"{shown} not implemented for {{a.type}}",
            f"torch.{name}(x(2), x(2))",
            (torch.float32, *HALVES),
        )
        for name, shown, first in (
            ("gcd", "gcd_mps", "2.11"),
            ("lcm", "lcm_mps", "2.13"),
            ("bitwise_left_shift", "bitwise_left_shift", "2.13"),
            ("bitwise_right_shift", "bitwise_right_shift", "2.13"),
        )
    ),
    *(
        Limit(
            (f"_upsample_{mode}2d_aa",),
            between(first, "2.15"),
            "UpSample.mm",
            f"_upsample_{shown}2d_aa_out_mps only supports floating-point dtypes",
            f"F.interpolate(x(1, 1, 4, 4, dtype=uint8), 2, mode='{mode}', antialias=True)",
            INTEGERS,
        )
        # The typo is torch's.
        for mode, shown, first in (("bicubic", "bicubic", "2.8"), ("bilinear", "bilineard", "2.7"))
    ),
    Limit(
        ("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
        since("2.16"),
        "UpSample.mm, common_methods_invocations.py",
        "{a.operator} not implemented for {a.type} on MPS",
        "F.interpolate(x(1, 1, 4, 4, dtype=uint8), 2, mode='bilinear', antialias=True)",
        INTEGERS,
    ),
    _missing(
        ("native_batch_norm", "_native_batch_norm_legit"),
        between("2.10", "2.13"),
        "Normalization.mm",
        "Long batch norm is not supported with MPS",
        "F.batch_norm(eye(long), None, None, training=True)",
        LONG,
    ),
    _missing(
        ("native_layer_norm",),
        since("2.10"),
        "Normalization.mm",
        "Not implemented for long on MPS",
        "F.layer_norm(eye(long), [2])",
        LONG,
    ),
    _missing(
        ("softplus",),
        between("2.10", "2.14"),
        "Activation.mm",
        "Not implemented for long",
        "F.softplus(eye(long))",
        LONG,
    ),
    no_function(
        "upsample_bicubic2d",
        since("2.6"),
        "upsample_bicubic2d_uchar",
        "F.interpolate(x(1, 1, 2, 2, dtype=uint8), 4, mode='bicubic')",
        (torch.uint8,),
    ),
    _no_long(("_log_softmax", "log_sigmoid_forward", "glu"), "Activation.mm", "exponent", "eye(long).log_softmax(0)"),
    _no_long(("huber_loss", "smooth_l1_loss"), "LossOps.mm", "square", "F.huber_loss(eye(long), eye(long))"),
)
