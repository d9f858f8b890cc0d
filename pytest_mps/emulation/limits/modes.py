"""Options of an operator that its kernel lacks."""

import torch

from pytest_mps.emulation.limits.row import LONG, Arguments, Limit
from pytest_mps.model.releases import between, since

_NEAREST, _BICUBIC = 1, 2
_BORDER = 1


def _is_recorded(a: Arguments) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (a.query, a.key, a.value))


LIMITS = (
    Limit(
        ("scaled_dot_product_attention",),
        since("2.13"),
        "Attention.mm, pull request 184126",
        "scaled_dot_product_attention for MPS does not support dropout.",
        "F.scaled_dot_product_attention(*[x(1, 1, 2, 8)] * 3, dropout_p=0.5)",
        # With gradients, attention is made of other operators.
        when=lambda a: a.dropout_p and not _is_recorded(a),
        error="NotImplementedError",
    ),
    Limit(
        ("lstm",),
        since("2.6"),
        "RnnOps.mm",
        "LSTM with projections is not currently supported with MPS.",
        "torch.nn.LSTM(2, 4, proj_size=2, device='mps')(x(1, 1, 2))",
        # Packed sequences do not reach that kernel.
        when=lambda a: "input" in vars(a) and a.input.is_mps and a.hx[0].shape[-1] != a.hx[1].shape[-1],
    ),
    Limit(
        ("grid_sampler_2d",),
        between("2.6", "2.10"),
        "GridSampler.mm, issue 125098",
        "MPS: Unsupported Border padding mode",
        "F.grid_sample(x(1, 1, 2, 2), x(1, 1, 1, 2), padding_mode='border', align_corners=True)",
        when=lambda a: a.padding_mode == _BORDER,
    ),
    Limit(
        ("grid_sampler_2d",),
        between("2.6", "2.10"),
        "GridSampler.mm",
        "MPS: Unsupported Bicubic interpolation",
        "F.grid_sample(x(1, 1, 2, 2), x(1, 1, 1, 2), 'bicubic', align_corners=True)",
        when=lambda a: a.interpolation_mode == _BICUBIC,
    ),
    Limit(
        ("grid_sampler_3d",),
        between("2.9", "2.12"),
        "GridSampler.mm, pull request 160541",
        "grid_sampler_3d: Unsupported Nearest interpolation",
        "F.grid_sample(x(1, 1, 2, 2, 2), x(1, 1, 1, 1, 3), 'nearest', align_corners=True)",
        when=lambda a: a.interpolation_mode == _NEAREST,
    ),
    Limit(
        ("grid_sampler_3d",),
        since("2.15"),
        "GridSampler.mm, common_mps.py",
        "grid_sampler_3d: Unsupported Bicubic interpolation",
        "torch.grid_sampler_3d(x(1, 1, 2, 2, 2), x(1, 1, 1, 1, 3), 2, 0, True)",
        when=lambda a: a.interpolation_mode == _BICUBIC,
    ),
    Limit(
        ("_convolution",),
        between("2.6", "2.7"),
        "Convolution.mm, issue 130256",
        "ConvTranspose 3D is not supported on MPS",
        "F.conv_transpose3d(x(1, 1, 1, 1, 1), x(1, 1, 1, 1, 1))",
        when=lambda a: a.transposed and a.weight.dim() == 5,
    ),
    Limit(
        ("_fused_sgd",),
        between("2.6", "2.7"),
        "FusedSgdKernel.mm",
        "grad_scale and found_inf are not supported on MPS",
        "torch._fused_sgd_([x(1)], [x(1)], [], weight_decay=0, momentum=0, lr=1, dampening=0, nesterov=False, "
        "maximize=False, is_first_step=False, grad_scale=x())",
        when=lambda a: a.grad_scale is not None or a.found_inf is not None,
    ),
    Limit(
        ("scatter_reduce",),
        since("2.13"),
        "ScatterGather.mm",
        "scatter_reduce(amin/amax) on int64 currently requires contiguous self",
        "eye(long).t().scatter_reduce_(0, eye(long), eye(long), 'amax')",
        LONG,
        when=lambda a: a.reduce in ("amin", "amax") and a.in_place and not a.self.is_contiguous(),
    ),
    Limit(
        ("gather",),
        between("2.6", "2.12"),
        "ScatterGather.mm",
        "sparse_grad not supported in MPS yet",
        "x(2).gather(0, x(1, dtype=long), sparse_grad=True)",
        when=lambda a: a.sparse_grad and a.self.numel() and a.index.numel(),
    ),
)
