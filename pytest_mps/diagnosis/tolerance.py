"""Whether a device's result differs from the CPU's by more than rounding can explain."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch

# Units in the last place that a good kernel may lose.
_ULPS = 8
_TF32_EPS = 2.0**-10


class Excess(NamedTuple):
    """How many elements differ by more than rounding explains, and the worst of them."""

    elements: int
    of: int
    # The largest error among those elements (infinite for a misplaced NaN or inf), and what was allowed there.
    error: float
    allowed: float


def precision(op: str, tensors: Sequence[torch.Tensor]) -> float:
    """Return the relative rounding error of the coarsest format that the operator computes in."""
    floats = [t for t in tensors if (t.is_floating_point() or t.is_complex()) and (t.dim() or t.device.type != "cpu")]
    eps = max((torch.finfo(tensor.dtype).eps for tensor in floats), default=0.0)
    if any(tensor.is_cuda and tensor.dtype == torch.float32 for tensor in floats):
        convolves = "convolution" in op and torch.backends.cudnn.allow_tf32
        if convolves or ("mm" in op and torch.backends.cuda.matmul.allow_tf32):
            return max(eps, _TF32_EPS)
    return eps


def excess(
    actual: torch.Tensor,
    expected: torch.Tensor,
    eps: float,
    terms: int,
    nudged: Callable[[], Iterator[torch.Tensor]],
) -> Excess | None:
    """Return how far `actual` is beyond rounding error, or None if it is not.

    `terms` is how many inputs may have been summed into one element.

    `nudged` gives the CPU's results for inputs moved by a rounding error. Where those move a lot, as at a tie, after
    cancellation or in an ill-conditioned solve, the device may too. They are computed only when needed.
    """
    inexact = expected.is_floating_point() or expected.is_complex()
    if expected.dtype != torch.complex32 and torch.equal(actual, expected):
        return None
    wide = torch.complex128 if expected.is_complex() else torch.float64
    reference = expected.to(wide)
    error = _distance(actual.to(wide), reference)
    allowed = torch.zeros_like(error)
    if inexact:
        size = reference.abs().nan_to_num(0, 0, 0)
        # Half-precision kernels accumulate in float32.
        relative = _ULPS * (eps + min(eps, torch.finfo(torch.float32).eps) * math.sqrt(terms))
        allowed = relative * (size + size.square().mean().sqrt()) + torch.finfo(expected.dtype).tiny
    else:
        error = torch.where(actual == expected, 0.0, error.clamp(min=1))
    if not (error > allowed).any():
        return None
    spread = torch.zeros_like(error)
    for result in nudged():
        if result.shape != expected.shape:
            return None
        spread = torch.maximum(spread, _distance(result.to(wide), reference))
    if inexact:
        # A few samples underestimate some elements' spread, so each also gets the typical one.
        spread = spread + spread.nan_to_num(0, 0, 0).mean()
    allowed = allowed + _ULPS * spread
    wrong = error > allowed
    if not wrong.any():
        return None
    worst = int(torch.where(wrong, error, -1.0).flatten().argmax())
    return Excess(int(wrong.sum()), wrong.numel(), float(error.flatten()[worst]), float(allowed.flatten()[worst]))


def _distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Return the absolute difference. NaN and inf equal themselves, and are infinitely far from all else."""
    same = (a == b) | (a.isnan() & b.isnan())
    return torch.where(same, 0.0, (a - b).abs().nan_to_num(math.inf, math.inf))


def nudges(eps: float) -> Iterator[Callable[[torch.Tensor], torch.Tensor]]:
    """Yield ways to move a tensor's values by a rounding error: all up, all down, then at random. Zeros are exact."""
    generator = torch.Generator().manual_seed(0)

    def nudge(tensor: torch.Tensor, direction: torch.Tensor | int | None) -> torch.Tensor:
        if not (tensor.is_floating_point() or tensor.is_complex()) or not tensor.numel():
            return tensor
        if direction is None:
            direction = torch.randint(2, tensor.shape, generator=generator, device="cpu") * 2 - 1
            return (tensor + tensor.abs().nan_to_num(0, 0, 0) * (2 * eps) * direction).to(tensor.dtype)
        size = tensor.abs().nan_to_num(0, 0, 0)
        return (tensor + (size + size.mean() * (size > 0)) * (2 * eps * direction)).to(tensor.dtype)

    for direction in (1, -1, None, None, None):
        yield partial(nudge, direction=direction)
