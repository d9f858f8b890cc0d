"""The shim uses private parts of torch, so a new build of it is tried in a process that may crash."""

import os
from pathlib import Path

from pytest_mps.emulation import build, loader


def main(folder: str) -> None:
    loader.start(lambda: build.locate()._replace(folder=Path(folder)))
    import torch

    _require(torch.backends.mps.is_available(), "the device is not available")
    weights = torch.arange(4.0, device="mps", requires_grad=True)
    torch.autograd.backward((weights.view(2, 2) * weights[:2]).sum())
    _require(weights.grad is not None and weights.grad.tolist() == [2, 5, 0, 1], "a gradient is wrong")
    _require(weights.detach().clone().resize_(1000)[:4].tolist() == [0, 1, 2, 3], "resizing loses data")
    for error, breach in ((TypeError, weights.double), (RuntimeError, lambda: weights + torch.ones(4))):
        try:
            breach()
        except error:
            continue
        _require(False, f"a rule does not raise {error.__name__}")
    os._exit(0)  # Unloading torch is slow.


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise SystemExit(problem)
