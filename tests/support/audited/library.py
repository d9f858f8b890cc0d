"""An audit must find each line that ends in FIX and a kind, and no other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dependency
import numpy as np
import torch

WEIGHTS = torch.tensor([1.0, 2.0])


def regularize(matrix):
    identity = torch.eye(len(matrix))
    shifted = matrix + identity  # FIX device-mismatch
    return shifted * identity


def spectrum(matrix):
    precise = matrix.double()  # FIX unsupported-dtype
    precise = precise + torch.zeros(1, dtype=precise.dtype, device=precise.device)
    scale = torch.ones(1, dtype=torch.float64, device=precise.device)  # FIX unsupported-dtype
    return torch.special.airy_ai(precise * scale).to(matrix.dtype)  # FIX missing-op


def careful(x):
    on_cpu = torch.special.airy_ai(x.cpu().double()) + torch.zeros(len(x))
    return on_cpu.to(x) + torch.tensor(1.0) + x[torch.arange(len(x))]


def follows(x, factor=1):
    return x * factor + torch.zeros(x.shape, dtype=x.dtype, device=x.device)


def expects_errors(x):
    try:
        return x.double()
    except TypeError:
        return x.float()


def weigh(x):
    return x * WEIGHTS  # FIX device-mismatch


def legacy(x):
    return x * torch.FloatTensor([1, 2])  # FIX device-mismatch


def from_numpy(x):
    return x + torch.from_numpy(np.ones(2)).to(x.device)  # FIX unsupported-dtype


def to_numpy(x):
    return np.square(x.numpy())  # FIX device-mismatch


def learned(x):
    bias = torch.ones(2, requires_grad=True)
    (x * bias).sum().backward()  # FIX device-mismatch
    return bias.grad


def accumulate(x):
    total = torch.zeros(2)
    total += x  # FIX device-mismatch
    total += x
    return total


def sample(image):
    return torch.nn.functional.grid_sample(image, torch.zeros(1, 1, 1, 2), align_corners=True)  # FIX device-mismatch


def pool(image):
    return torch.nn.functional.adaptive_avg_pool2d(image, 2)  # FIX unsupported-argument


def noise(x):
    return torch.randn(2, device=x.device, generator=torch.Generator().manual_seed(1))  # FIX device-mismatch


def dropout(x, generator=None):
    return torch.nn.functional.dropout(x) + torch.rand(x.shape, device=x.device, generator=generator)


def kernel(device="cpu"):
    return torch.ones(2, device=device)


def through_a_dependency(x):
    dependency.precise(x)
    return dependency.add(x, torch.ones(2))  # FIX device-mismatch


def sparse(x):
    return torch.sparse_coo_tensor([[0], [1]], x[:1], (2, 2), device=x.device, check_invariants=True).to_dense() @ x


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return (2 * context.saved_tensors[0].double() * gradient).float()  # FIX unsupported-dtype


class Normalize(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
        self.register_buffer("mean", torch.zeros(2))
        self.register_buffer("table", torch.from_numpy(np.ones(2)))  # FIX unsupported-dtype
        self.deviation = torch.ones(2)

    def forward(self, x):
        centered = self.layer(x - self.mean) + torch.zeros(2, device=self.mean.device)
        return centered / self.deviation  # FIX device-mismatch


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(2)

    def _apply(self, move):
        self.total = move(self.total)
        return self

    def forward(self, x):
        return self.total + x


def make_model():
    return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))


def throwaway_layer(x):
    return torch.nn.Linear(2, 2)(x)  # FIX device-mismatch


def upload(device):
    return torch.ones(2).to(device, non_blocking=True)  # FIX wrong-result


def upload_scalar(x):
    return x + torch.tensor(0.0).to(x.device, non_blocking=True)  # FIX wrong-result


def upload_and_change(device):
    source = torch.ones(2)
    result = source.to(device, non_blocking=True)  # FIX wrong-result
    source.zero_()
    return result.sum().item()


def download(x):
    return x.to("cpu", non_blocking=True).sum()  # FIX wrong-result


def copy_and_wait(x):
    source = torch.ones(2)
    uploaded, downloaded = source.to(x.device, non_blocking=True), x.to("cpu", non_blocking=True).view(-1)
    torch.accelerator.synchronize()
    source.zero_()
    return uploaded.sum() + downloaded.sum()


def _negate(x):
    return -x  # FIX wrong-result


def in_threads(x):
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(_negate, [x] * 4))


def in_threads_with_a_lock(x):
    lock = threading.Lock()

    def work(x):
        with lock:
            return -x

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(work, [x] * 4))


def by_device(x):
    return x + torch.ones(2)  # FIX device-mismatch


def by_parameter(x):
    return x + torch.ones(2)  # FIX device-mismatch


def only_for_the_cpu(x):
    return x + torch.ones(2)


def never_valid(x):
    return x + torch.ones(3)


class Identity:
    """Acts as a matrix without being a tensor."""

    @classmethod
    def __torch_function__(cls, function, types, args, kwargs=None):
        return args[0] @ torch.eye(2)  # FIX device-mismatch


class WithBuffer(torch.nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("count", torch.tensor(start))


def branch_for_a_mac(x):
    try:
        return torch.special.airy_ai(x)
    except NotImplementedError:
        return torch.special.airy_ai(x.cpu()) + x  # FIX device-mismatch


def catches_another_error(x):
    try:
        return torch.special.airy_ai(x)  # FIX missing-op
    except KeyError:
        return x


def spells_float64(x):
    return x + torch.ones(2, dtype=torch.float64).to(x.device)  # FIX unsupported-dtype


def knows_two_devices(x):
    return x * {"cpu": 1, "cuda": 2}[x.device.type]  # FIX device-error


def for_a_gpu_test(x):
    return x + torch.ones(2)  # FIX device-mismatch


def never_tested(x):
    return x.cuda()  # FIX hard-coded-cuda


def casts_its_table(x):
    table = torch.ones(2, dtype=torch.float64)
    return table.to(device=x.device, dtype=x.dtype) + table.to(x)


def signal():
    return torch.ones(2)


def layer_follows(x):
    return torch.nn.Linear(2, 2).to(x)(x.view(-1))


def tensor_follows(x):
    return torch.ones(2).to(x) + x.view(-1)


def draw(device=None):
    return torch.rand(2, device=device)


def forgets_to_pass_the_device(x):
    return x + draw()  # FIX device-mismatch


class Prior(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(2))

    def sample(self, device=None):
        return draw(device) * self.scale
