"""A library with one fault of each kind that a patch mends. Each function's comment says how."""

import numpy as np
import torch

WEIGHTS = torch.tensor([1.0, 2.0, 3.0])


def at_origin(x):
    ramp = torch.arange(3)  # device=x.device
    return x + ramp * 2


def over_lines(x):
    return x * torch.full(
        (3,),
        2.0,  # größe
    )


def from_numpy(x):
    table = torch.from_numpy(np.ones(3))
    return (x * table).float()


def constant(x):
    return x * WEIGHTS  # WEIGHTS.to(x.device)


def looked_up(x):
    tables = {"squares": WEIGHTS}
    return x.mul(tables["squares"])


def wider_on_the_cpu(x):
    total = torch.zeros(3, dtype=torch.float64)
    return (total + x.to(total)).float().to(x.device)


def generator(x):
    source = torch.Generator().manual_seed(0)
    return x + 0 * torch.rand(3, generator=source, device=x.device)


def to_numpy(x):
    # The way back is a second finding, which the first one hides.
    return x + torch.from_numpy(np.sort(x.numpy()))


def precise(x):
    return (x.double().cumsum(0) + 0 * x.double()).to(x.dtype)


def precise_by_variable(x):
    dtype = torch.float64
    total = torch.zeros(3, dtype=dtype, device=x.device)
    return (total + x.to(dtype)).float()


def spectrum(x):
    values, _ = torch.linalg.eigh(torch.diag(x))
    return x + values


def most_common(x):
    return x + x.mode().values


class Normalize(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(3))
        self.mean = torch.ones(3)

    def forward(self, x):
        return (x - self.mean) * self.scale


class Scaled(torch.nn.Identity):
    def __init__(self):
        # The module is not yet initialized here.
        super().__init__(torch.arange(3))
        self.register_buffer("scale", torch.ones(3, dtype=torch.float64))

    def forward(self, x):
        return x * self.scale


def needs_the_precision(x):
    return ((x.double() + 1e9) - 1e9).float()


def untested(x):
    with torch.autocast("cuda", enabled=False):
        return x.cuda(), x.T.cuda()


def pick(use_gpu=True):
    return torch.device("cuda" if use_gpu and torch.cuda.is_available() else "cpu")


def pick_by_returning():
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("cpu")


@torch.amp.custom_fwd(cast_inputs=torch.float32, device_type="cuda")
def in_full_precision(x):
    return x
