"""Calls that a Mac computes wrongly without a word. The rows have the form of those of the table of limits.

A row starts with the release that brought the faulty code, as its fix or the wheels show it, or else with the first
that its report names. A trigger is the narrowest that the report supports: a call that no row matches may be wrong too.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from pytest_mps.emulation.limits.row import (
    BOOL,
    COMPLEX,
    DOUBLES,
    HALVES,
    Arguments,
    Limit,
    Trigger,
)
from pytest_mps.model.releases import Span, between, since

_FRAME = 2**16
_WRITES_TOO_EARLY = "Accumulating into a bool slice that is not aligned to 4 elements writes too early. Use uint8."
_MISREADS_SLICE = "Some channels of a channels-last tensor are read as if they were packed. Call .contiguous() on them."
_IGNORED_INPUT_SPREADS = (
    "With beta=0, a NaN or infinity in the ignored input spreads. Use bmm, or zeros in place of empty."
)
_BATCH_NORM = ("native_batch_norm", "_native_batch_norm_legit")
_READS_PAST_THE_END = (
    "On an M1 or M2, a product with an inner size of 32,767 or more adds in foreign memory. "
    "Split the inner dimension, and add up the products."
)


def _row(
    operators: tuple[str, ...],
    releases: Span,
    issue: int,
    message: str,
    example: str,
    when: Callable[[Arguments], object] = lambda a: True,
    **more: Any,
) -> Limit:
    return Limit(
        operators, releases, f"https://github.com/pytorch/pytorch/issues/{issue}", message, example, when=when, **more
    )


def _span(tensor: torch.Tensor) -> int:
    """Return how many elements of its storage a tensor stretches over."""
    return 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))


def _has_gaps(tensor: torch.Tensor) -> bool:
    return _span(tensor) > tensor.numel() > 0


def _is_channels_last(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous()


def _is_channel_slice(tensor: torch.Tensor) -> bool:
    """Return whether a tensor is some of the channels of a channels-last one."""
    if tensor.dim() != 4 or tensor.stride(1) != 1 or not _has_gaps(tensor):
        return False
    return tensor.shape[1] < tensor.stride(3) <= tensor.stride(2) <= tensor.stride(0)


def _pads_large_frames(tensor: torch.Tensor, pad: list[int]) -> bool:
    if tensor.dim() != 5 or len(pad) != 6 or max(pad[4:]) <= 0:
        return False
    return (tensor.shape[-1] + sum(pad[:2])) * (tensor.shape[-2] + sum(pad[2:4])) >= _FRAME


def _leaves_device(a: Arguments) -> bool:
    return bool(a.src.is_mps and a.self.is_cpu and a.src.numel())


def _converts_on_leaving(a: Arguments) -> bool:
    return _leaves_device(a) and a.src.dtype != a.self.dtype and a.src.is_contiguous() and a.self.dtype not in DOUBLES


def _has_offset_scalar(a: Arguments) -> bool:
    scalars = [t for t in a.tensors[:2] if t.is_cpu and not t.dim() and t.storage_offset() and t.dtype not in DOUBLES]
    return any(other.is_mps and other.dtype == scalar.dtype for scalar in scalars for other in a.tensors[:2])


def _drops_between_layers(a: Arguments) -> bool:
    return bool("input" in vars(a) and a.train and a.num_layers > 1 and a.dropout)


def _is_inference(a: Arguments) -> bool:
    return not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in a.tensors))


def _decodes_from_long_keys(a: Arguments) -> bool:
    if a.query.dim() != 4 or a.is_causal or (a.attn_mask is not None and a.attn_mask.dtype != torch.bool):
        return False
    _, heads, length, width = a.query.shape
    return length <= 8 and width in (64, 96, 128) and a.key.shape[-2] >= 1024 and a.key.shape[-3] < heads


def _broadcasts_right_side(a: Arguments) -> bool:
    return bool(math.prod(a.A.shape[:-2]) > 1 and a.B.dim() <= 2 and a.B.shape != a.A.shape[:-1])


def _has_long_inner_size(left: torch.Tensor, right: torch.Tensor) -> bool:
    return left.is_floating_point() and left.shape[-1] >= 32767 and min(left.shape[-2], right.shape[-1]) >= 16


def _ignores_nan(a: Arguments) -> bool:
    return bool(a.beta == 0 and not a.self.isfinite().all())


def _has_huge_strided_product(a: Arguments) -> bool:
    return bool(
        math.prod(a.self.shape[:2]) * a.mat2.shape[-1] > 2**32 and not all(t.is_contiguous() for t in a.tensors)
    )


def _reaches_late_rows(a: Arguments) -> bool:
    return bool(a.self.numel() > 2**31 and a.dim == 0 and int(a.index.max()) * (a.self.numel() // len(a.self)) >= 2**31)


_ROWS = (
    _row(
        ("constant_pad_nd",),
        between("2.9", "2.14"),
        194922,
        "Padding the depth of a 5-D tensor whose frames have 65,536 elements or more corrupts it. Pad it as 4-D.",
        "F.pad(x(1, 1, 2, 256, 256), (0, 0, 0, 0, 2, 0))",
        lambda a: _pads_large_frames(a.self, a.pad),
    ),
    _row(
        ("reflection_pad3d", "replication_pad3d"),
        between("2.9", "2.14"),
        195147,
        "Padding the depth of a 5-D tensor whose frames have 65,536 elements or more corrupts it. Pad it as 4-D.",
        "F.pad(x(1, 1, 2, 256, 256), (0, 0, 0, 0, 1, 0), 'replicate')",
        lambda a: _pads_large_frames(a.self, a.padding),
    ),
    _row(
        ("reflection_pad1d_backward",),
        between("2.13", "2.14"),
        196949,
        "The gradient of reflection padding is wrong for over 65,536 samples. Pad with flip and cat.",
        "F.pad(x(1, 1, 70000).requires_grad_(), (4, 4), 'reflect').sum().backward()",
        lambda a: a.self.shape[-1] > _FRAME and a.self.shape[-1] % _FRAME,
        trigger=Trigger.LARGE,
    ),
    _row(
        ("_convolution",),
        between("2.6", "2.13"),
        192212,
        "A convolution reads a sliced weight as if it were packed. Call .contiguous() on the weight.",
        "F.conv2d(x(1, 2, 4, 4), x(2, 2, 3, 3, 3)[:, :, 1])",
        lambda a: a.weight.dim() == 4 and not a.transposed and _has_gaps(a.weight),
    ),
    _row(
        ("adaptive_max_pool2d",),
        between("2.6", "2.13"),
        190064,
        "Adaptive max pooling uses even windows where the sizes do not divide. Use sizes that do, or the CPU.",
        "F.adaptive_max_pool2d(x(1, 1, 5, 5), 3)",
        # With a remainder of one, the even windows are the right ones.
        lambda a: any(
            after > before or (after and before % after > 1)
            for before, after in zip(a.self.shape[-2:], a.output_size, strict=True)
        ),
    ),
    _row(
        ("add", "sub", "mul", "div"),
        between("2.7", "2.13"),
        187117,
        "A CPU scalar that is an element of a larger tensor is read as that tensor's first. Use .item().",
        "x(3) + torch.arange(5.0)[4]",
        _has_offset_scalar,
        trigger=Trigger.OFFSET_SCALAR,
    ),
    _row(
        ("copy",),
        between("2.9", "2.13"),
        189961,
        "A copy to the CPU between views with the same gaps fills the gaps. Call .contiguous() on the source.",
        "cpu(20)[::2].copy_(x(20)[::2])",
        lambda a: (
            _leaves_device(a) and a.src.shape == a.self.shape and a.src.stride() == a.self.stride() and _has_gaps(a.src)
        ),
        trigger=Trigger.MIXED,
    ),
    _row(
        ("copy",),
        between("2.6", "2.13"),
        194344,
        "A slice that changes dtype on its way to the CPU is read from the wrong place. Use .cpu().to(dtype).",
        "x(128, dtype=half)[64:].to('cpu', float32)",
        lambda a: _converts_on_leaving(a) and a.src.storage_offset(),
        trigger=Trigger.MIXED,
    ),
    _row(
        ("copy",),
        between("2.6", "2.13"),
        189563,
        "A copy into a CPU slice of a narrower dtype overwrites its source. Use .cpu() on the source first.",
        "cpu(10, dtype=half)[2:].copy_(x(8))",
        lambda a: _converts_on_leaving(a) and a.self.storage_offset() and a.self.itemsize <= a.src.itemsize,
        trigger=Trigger.MIXED,
    ),
    _row(
        ("copy",),
        between("2.14", "2.14"),
        197715,
        "A copy from the device into float64 writes nothing. Use .cpu().double().",
        "x(8).to('cpu', float64)",
        lambda a: _leaves_device(a) and a.self.dtype in DOUBLES and a.src.dtype not in DOUBLES,
        trigger=Trigger.MIXED,
    ),
    _row(
        ("native_layer_norm",),
        between("2.8", "2.13"),
        190054,
        "Layer norm of half precision misreads float32 parameters. Give them the input's dtype.",
        "F.layer_norm(x(2, 8, dtype=bfloat16), [8], x(8), x(8))",
        lambda a: a.weight is not None and a.weight.dtype == torch.float32,
        dtypes=HALVES,
    ),
    _row(
        ("linear",),
        between("2.8", "2.13"),
        189495,
        "A linear layer with a bias mixes up batches after the first 65,536. Flatten the input to 2-D.",
        "F.linear(x(65537, 2, 2), x(2, 2), x(2))",
        lambda a: a.bias is not None and a.input.dim() > 2 and a.input.shape[-3] > _FRAME and a.input.is_contiguous(),
        dtypes=(torch.float32,),
        trigger=Trigger.LARGE,
    ),
    _row(
        ("lstm",),
        between("2.13", "2.13"),
        190057,
        "A stacked LSTM with a dropout of 1 gives NaN. Put nn.Dropout between single layers.",
        "torch.nn.LSTM(2, 2, 2, dropout=1.0, device='mps')(x(3, 1, 2))",
        lambda a: _drops_between_layers(a) and a.dropout == 1,
    ),
    _row(
        ("lstm",),
        between("2.6", "2.13"),
        190056,
        "The gradients of a stacked LSTM leave out its dropout. Put nn.Dropout between single layers.",
        "torch.nn.LSTM(2, 2, 2, dropout=0.5, device='mps')(x(3, 1, 2))",
        lambda a: _drops_between_layers(a) and a.dropout < 1 and not _is_inference(a),
    ),
    _row(
        ("lstm",),
        between("2.6", "2.12"),
        180744,
        "A stacked LSTM drops the same units each time, also in eval mode. Put nn.Dropout between single layers.",
        "torch.nn.LSTM(2, 2, 2, dropout=0.5, device='mps').requires_grad_(False)(x(3, 1, 2))",
        _drops_between_layers,
    ),
    _row(
        ("baddbmm",),
        between("2.6", "2.13"),
        187521,
        _IGNORED_INPUT_SPREADS,
        "torch.baddbmm(x(1, 1, 1) * torch.nan, x(1, 1, 1), x(1, 1, 1), beta=0)",
        _ignores_nan,
    ),
    _row(
        ("baddbmm",),
        between("2.14", "2.14"),
        187521,
        _IGNORED_INPUT_SPREADS,
        "torch.baddbmm(x(1, 1, 1, dtype=cfloat) * torch.nan, *x(2, 1, 1, 1, dtype=cfloat), beta=0)",
        _ignores_nan,
        dtypes=COMPLEX,
    ),
    _row(
        ("_index_put_impl",),
        between("2.9", "2.14"),
        195074,
        _WRITES_TOO_EARLY,
        "x(8, dtype=bool)[1:].index_put_((x(1, dtype=long),), x(1, dtype=bool), accumulate=True)",
        lambda a: a.accumulate and a.self.storage_offset() % 4,
        dtypes=BOOL,
    ),
    _row(
        ("scatter_add", "index_add"),
        between("2.9", "2.14"),
        195074,
        _WRITES_TOO_EARLY,
        "x(8, dtype=bool)[1:].scatter_add_(0, x(1, dtype=long), x(1, dtype=bool))",
        lambda a: a.in_place and a.self.storage_offset() % 4,
        dtypes=BOOL,
    ),
    _row(
        ("bmm", "baddbmm", "addbmm"),
        since("2.7"),
        195163,
        _READS_PAST_THE_END,
        "torch.bmm(x(1, 16, 32767), x(1, 32767, 16))",
        lambda a: _has_long_inner_size(*(a.tensors[:2] if a.operator == "bmm" else (a.batch1, a.batch2))),
        trigger=Trigger.LARGE,
    ),
    _row(
        ("mm", "addmm"),
        between("2.7", "2.13"),
        193487,
        _READS_PAST_THE_END,
        "torch.mm(x(16, 40001), x(40001, 16))",
        lambda a: _has_long_inner_size(a.self if a.operator == "mm" else a.mat1, a.mat2),
        trigger=Trigger.LARGE,
    ),
    _row(
        ("_linalg_solve_ex",),
        between("2.7", "2.13"),
        189134,
        "With one right side for a batch of matrices, only the first is solved. Expand it to the batch.",
        "torch.linalg.solve(eye().repeat(3, 1, 1), x(2, 1))",
        _broadcasts_right_side,
    ),
    _row(
        ("linalg_cholesky_ex", "cholesky"),
        between("2.8", "2.13"),
        191836,
        "Complex matrices go through the real Cholesky kernel. Factor them on the CPU.",
        "torch.linalg.cholesky(eye(cfloat))",
        dtypes=COMPLEX,
    ),
    _row(
        ("scaled_dot_product_attention",),
        between("2.10", "2.11"),
        176767,
        "Attention is wrong if values have another width than queries. Pad the values, and slice the result.",
        "F.scaled_dot_product_attention(x(1, 1, 8, 4), x(1, 1, 8, 4), x(1, 1, 8, 2))",
        lambda a: a.value.shape[-1] != a.query.shape[-1] and _is_inference(a),
    ),
    _row(
        ("scaled_dot_product_attention",),
        between("2.9", "2.10"),
        174861,
        "Grouped attention in half precision is corrupt from 1,024 keys. Pass a float mask, or use float32.",
        "F.scaled_dot_product_attention(x(1, 2, 1, 64).half(), *[x(1, 1, 1024, 64).half()] * 2, enable_gqa=True)",
        lambda a: _decodes_from_long_keys(a) and _is_inference(a),
        dtypes=HALVES,
    ),
    _row(
        ("index_select",),
        between("2.12", "2.13"),
        188756,
        "Rows beyond a table's first 2**31 elements come back as zeros. Split the table.",
        "x(1, 1, dtype=bool).expand(2**21 + 1, 1024).index_select(0, x(1, dtype=long) * 2**21)",
        _reaches_late_rows,
        trigger=Trigger.LARGE,
    ),
    _row(
        ("bmm",),
        since("2.6"),
        197636,
        "A product of over 2**32 elements misreads an input that is not contiguous. Call .contiguous() on both.",
        "torch.bmm(x(1, 1, 1, dtype=uint8).expand(2**16 + 1, 256, 1), x(2**16 + 1, 1, 256, dtype=uint8))",
        _has_huge_strided_product,
        trigger=Trigger.LARGE,
        is_huge=True,
    ),
    _row(
        ("copy",),
        between("2.6", "2.12"),
        182052,
        "A copy into a view that stretches over more than 2**32 elements writes to the wrong places. Split the tensor.",
        "torch.empty(2**32 + 1, dtype=uint8, device='mps')[:: 2**32].copy_(x(2, dtype=uint8))",
        lambda a: a.self.is_mps and _span(a.self) > 2**32 and not a.self.is_contiguous(),
        trigger=Trigger.LARGE,
    ),
    _row(
        ("native_batch_norm_backward",),
        between("2.6", "2.13"),
        175189,
        "The gradient of batch norm on a channels-last input is wrong, or raises. Call .contiguous() on the input.",
        "F.batch_norm(x(2, 2, 2, 3).permute(0, 3, 1, 2).requires_grad_(), x(3), x(3)).sum().backward()",
        lambda a: _is_channels_last(a.input),
        is_certain=False,
    ),
    _row(
        ("avg_pool2d", *_BATCH_NORM),
        between("2.6", "2.11"),
        174345,
        "A channels-last input that starts inside its storage is read from the wrong place. Call .contiguous() on it.",
        "F.avg_pool2d(x(2, 2, 2, 3).permute(0, 3, 1, 2)[1:], 2)",
        lambda a: a.first.storage_offset() and _is_channels_last(a.first),
        is_certain=False,
    ),
    _row(
        ("avg_pool2d", "_adaptive_avg_pool2d", *_BATCH_NORM),
        between("2.6", "2.11"),
        180984,
        _MISREADS_SLICE,
        "F.avg_pool2d(x(2, 2, 2, 3).permute(0, 3, 1, 2)[:, :2], 2)",
        lambda a: _is_channel_slice(a.first),
        is_certain=False,
    ),
    _row(
        ("_convolution",),
        between("2.10", "2.11"),
        180984,
        _MISREADS_SLICE,
        "F.conv2d(x(2, 2, 2, 3).permute(0, 3, 1, 2)[:, :2], x(1, 2, 1, 1))",
        lambda a: not a.transposed and _is_channel_slice(a.input),
        is_certain=False,
    ),
    _row(
        ("fill",),
        between("2.12", "2.12"),
        183631,
        "In 2.12.0, filling an 8-bit slice that is not aligned to 4 elements writes too early. Use a wider dtype.",
        "x(16, dtype=bool)[1:].fill_(True)",
        lambda a: a.self.storage_offset() % 4 and a.self.numel() >= 4 and a.self.is_contiguous(),
        dtypes=(torch.bool, torch.uint8, torch.int8),
        is_certain=False,
    ),
    _row(
        ("bitwise_and", "bitwise_or", "bitwise_xor"),
        between("2.7", "2.12"),
        182822,
        "A bool that is an element of a larger tensor is read from the wrong place. Call .clone() on it.",
        "x(3, dtype=bool) & x(2, dtype=bool)[1]",
        lambda a: any(t.is_mps and not t.dim() and t.storage_offset() % 4 for t in a.tensors[:2]),
        dtypes=BOOL,
    ),
    _row(
        ("lgamma",),
        between("2.6", "2.11"),
        132605,
        "lgamma reads past the end of a broadcast tensor. Call .contiguous() on it.",
        "x(3, 1).expand(3, 10).lgamma()",
        lambda a: _span(a.self) < a.self.numel(),
    ),
)
WRONG_RESULTS = tuple(row for row in _ROWS if row.is_in_force)
