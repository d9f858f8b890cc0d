"""torchvision's kernels. A release is that of the torch that it is built for, and a source is in pytorch/vision."""

import torch

from pytest_mps.emulation.limits.row import NONDETERMINISTIC, Limit, Trigger
from pytest_mps.model.releases import between, since

NAMESPACE = "torchvision"
_REGIONS = "x(1, 1, 2, 2, dtype={0}), x(1, 5, dtype={0}) * 0"
# Each pooling of regions, with the rest of the arguments of an example.
_POOLINGS = {
    "roi_align": "1, 1, 1, 1, False",
    "roi_pool": "1, 1, 1",
    "ps_roi_align": "1, 1, 1, 1",
    "ps_roi_pool": "1, 1, 1",
}

# The operators that have an MPS kernel. Deformable convolution has none for its gradient.
KERNELS = {
    **dict.fromkeys(("nms", *_POOLINGS, *(f"_{name}_backward" for name in _POOLINGS)), since("2.6")),
    "deform_conv2d": since("2.8"),
}


def _pooling(name: str, dtype: str) -> str:
    return f"torch.ops.torchvision.{name}({_REGIONS.format(dtype)}, {_POOLINGS[name]})"


def _backward(name: str, dtype: str) -> str:
    return _pooling(name, dtype).replace("), x(", ").requires_grad_(), x(") + "[0].sum().backward()"


LIMITS = (
    *(
        Limit(
            (f"_{name}_backward",),
            since("2.6"),
            f"{name}_kernel.mm",
            f"MPS does not support {name} backward with float16 inputs.",
            _backward(name, "half"),
            (torch.float16,),
        )
        for name in _POOLINGS
    ),
    # From 2.14 torchvision checks this in Python.
    *(
        Limit(
            (f"_{name}_backward",),
            between("2.6", "2.13"),
            f"{name}_kernel.mm",
            f"{name}_backward_kernel",
            _backward(name, "float32"),
            trigger=Trigger.DETERMINISTIC,
            error=NONDETERMINISTIC,
        )
        for name in _POOLINGS
    ),
    Limit(
        ("nms", "deform_conv2d", *_POOLINGS),
        since("2.6"),
        "mps_kernels.h, which has each function in float32 and float16 only; a Mac words it otherwise",
        "torchvision::{a.operator} has no Metal function for {a.metal_type} (emulated)",
        _pooling("roi_pool", "bfloat16"),
        (torch.bfloat16,),
    ),
)
