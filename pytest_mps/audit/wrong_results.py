"""Calls that a Mac computes wrongly without a word. The rows have the form of those of the table of limits.

A row's releases are those that its report names, and earlier ones where the fix blames older code. A trigger is the
narrowest that the report supports, so a call that no row matches may still be wrong.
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


def _has_gaps(tensor: torch.Tensor) -> bool:
    span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return span > tensor.numel() > 0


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
        between("2.9", "2.13"),
        192212,
        "A convolution reads a sliced weight as if it were packed. Call .contiguous() on the weight.",
        "F.conv2d(x(1, 2, 4, 4), x(2, 2, 3, 3, 3)[:, :, 1])",
        lambda a: a.weight.dim() == 4 and not a.transposed and _has_gaps(a.weight),
    ),
    _row(
        ("adaptive_max_pool2d",),
        between("2.9", "2.13"),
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
        between("2.13", "2.13"),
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
        between("2.13", "2.13"),
        194344,
        "A slice that changes dtype on its way to the CPU is read from the wrong place. Use .cpu().to(dtype).",
        "x(128, dtype=half)[64:].to('cpu', float32)",
        lambda a: _converts_on_leaving(a) and a.src.storage_offset(),
        trigger=Trigger.MIXED,
    ),
    _row(
        ("copy",),
        between("2.13", "2.13"),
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
        between("2.13", "2.13"),
        190054,
        "Layer norm of half precision misreads float32 parameters. Give them the input's dtype.",
        "F.layer_norm(x(2, 8, dtype=bfloat16), [8], x(8), x(8))",
        lambda a: a.weight is not None and a.weight.dtype == torch.float32,
        dtypes=HALVES,
    ),
    _row(
        ("linear",),
        between("2.12", "2.13"),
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
        between("2.13", "2.13"),
        190056,
        "The gradients of a stacked LSTM leave out its dropout. Put nn.Dropout between single layers.",
        "torch.nn.LSTM(2, 2, 2, dropout=0.5, device='mps')(x(3, 1, 2))",
        lambda a: _drops_between_layers(a) and a.dropout < 1 and not _is_inference(a),
    ),
    _row(
        ("baddbmm",),
        between("2.13", "2.13"),
        187521,
        "With beta=0, a NaN or infinity in the ignored input spreads. Use bmm, or zeros in place of empty.",
        "torch.baddbmm(x(1, 1, 1) * torch.nan, x(1, 1, 1), x(1, 1, 1), beta=0)",
        lambda a: a.beta == 0 and not a.self.isfinite().all(),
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
        between("2.13", "2.13"),
        189134,
        "With one right side for a batch of matrices, only the first is solved. Expand it to the batch.",
        "torch.linalg.solve(eye().repeat(3, 1, 1), x(2, 1))",
        _broadcasts_right_side,
    ),
    _row(
        ("linalg_cholesky_ex", "cholesky"),
        between("2.9", "2.13"),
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
)
WRONG_RESULTS = tuple(row for row in _ROWS if row.is_in_force)
