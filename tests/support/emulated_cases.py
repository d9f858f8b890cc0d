"""What unedited code expects of an mps device. `test_emulation.py` runs these under --mps-emulate."""

import copy
import io
import pickle
import re
import threading
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

MPS = torch.device("mps:0")


def same(on_mps, on_cpu, **tolerances):
    assert on_mps.device == MPS
    assert_close(on_mps.cpu(), on_cpu, **tolerances)


def test_availability():
    assert (torch.backends.mps.is_built(), torch.backends.mps.is_available(), torch.mps.device_count()) == (
        True,
        True,
        1,
    )
    assert torch.accelerator.current_accelerator().type == "mps"
    assert torch.accelerator.is_available()
    assert not torch.cuda.is_available()
    assert torch.backends.mps.is_macos_or_newer(14, 0)


@pytest.mark.parametrize(
    "make",
    [
        lambda d: torch.tensor([[1.5, 2]], device=d),
        lambda d: torch.arange(5, device=d),
        lambda d: torch.linspace(0, 1, 5, device=d),
        lambda d: torch.eye(3, device=d, dtype=torch.float16),
        lambda d: torch.full((2, 0), True, device=d),
        lambda d: torch.ones(2, dtype=torch.complex64, device=d).mul(1j).conj().resolve_conj(),
        lambda d: torch.tril_indices(3, 3, device=d),
        lambda d: torch.ones(2, dtype=torch.float64).to(d, torch.float32),
        lambda d: torch.ones(2).pin_memory().to(d, non_blocking=True),
    ],
)
def test_factories(make):
    same(make("mps"), make("cpu"))
    assert "device='mps:0'" in repr(make("mps"))


def test_views_in_place_and_out():
    def work(device):
        base = torch.zeros(4, 4, device=device)
        base.t()[1].add_(1)
        base[base > 0] = 3
        base[torch.tensor([0, 2])] += torch.tensor(2.0, dtype=torch.float64)
        base.diagonal().mul_(2)
        out = torch.empty(0, device=device)
        alias = out.view(0)
        assert torch.cat([base, base], out=out) is out
        assert alias.untyped_storage().data_ptr() == out.data_ptr()
        other = torch.empty(0, device=device).set_(out.untyped_storage(), 2, (3,), (2,))
        other.fill_(7)
        with pytest.raises(RuntimeError, match="single memory location"):
            base.view(-1)[1:].add_(base.view(-1)[:-1])
        return out

    same(work("mps"), work("cpu"))


MODELS = {
    "conv": (
        lambda: [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.GroupNorm(2, 4)],
        (2, 3, 8, 8),
    ),
    "deconv": (
        lambda: [nn.ConvTranspose2d(3, 2, 2), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1)],
        (2, 3, 4, 4),
    ),
    "attention": (lambda: [nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True), nn.RMSNorm(8)], (2, 3, 8)),
    "lstm": (lambda: [nn.Linear(3, 3), nn.LSTM(3, 4, 2)], (5, 2, 3)),
    "gru": (lambda: [nn.LayerNorm(3), nn.GRU(3, 4)], (5, 2, 3)),
}


@pytest.mark.parametrize(("layers", "shape"), MODELS.values(), ids=MODELS)
def test_training_matches_the_cpu(layers, shape):
    torch.manual_seed(0)
    model, data = nn.Sequential(*layers()), torch.randn(shape)

    def train(model, data):
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            model(data)[0].sin().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        with torch.inference_mode():
            return model.eval()(data)[0]

    same(train(copy.deepcopy(model).to("mps"), data.to("mps")), train(model, data), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_adam(options):
    def step(device):
        weight = torch.ones(3, device=device, requires_grad=True)
        weight.square().sum().backward()
        torch.optim.Adam([weight], **options).step()
        return weight

    same(step("mps"), step("cpu"))


def large_values(x):
    return x[x > 2].tanh()


def test_transforms_and_autocast():
    x = torch.arange(6.0).view(2, 3)
    same(torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x.to("mps")), x.cos())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if hasattr(torch.jit, "script"):  # It is gone from torch 2.16.
            same(torch.jit.script(large_values)(x.to("mps")), large_values(x))
    with torch.autocast("mps", dtype=torch.float16):
        assert (x.to("mps") @ x.to("mps").T).dtype == torch.float16
    with torch.autocast("cpu"):
        assert (x.to("mps") @ x.to("mps").T).dtype == torch.float32
    with torch.device("mps"):
        assert nn.Linear(1, 1).weight.device == MPS


def test_the_device_has_a_random_stream_of_its_own():
    def draw():
        return torch.cat([torch.rand(50, device="mps"), F.dropout(torch.ones(50, device="mps"))])

    torch.manual_seed(1)
    cpu_state, state = torch.get_rng_state(), torch.mps.get_rng_state()
    first = draw()
    assert torch.equal(torch.get_rng_state(), cpu_state)
    assert not torch.equal(first[:50].cpu(), torch.rand(50))
    assert not torch.equal(first, draw())
    torch.mps.set_rng_state(state)
    assert torch.equal(first, draw())
    generator = torch.Generator("mps").manual_seed(1)
    assert generator.initial_seed() == 1
    assert torch.equal(torch.rand(50, device="mps", generator=generator), first[:50])


def test_copying_and_saving():
    base = torch.arange(6.0, device="mps")
    file = io.BytesIO()
    torch.save([base, base[2:]], file)
    whole, part = torch.load(io.BytesIO(file.getvalue()))
    part.zero_()
    same(whole, torch.tensor([0.0, 1, 0, 0, 0, 0]))
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0].device.type == "cpu"
    for duplicate in (copy.deepcopy(base), pickle.loads(pickle.dumps(base))):
        same(duplicate, torch.arange(6.0))
        assert duplicate.data_ptr() != base.data_ptr()
    storage = base.untyped_storage().clone().resize_(100)
    assert (storage.device, storage.nbytes()) == (MPS, 100)


def test_torch_mps():
    before = torch.mps.current_allocated_memory()
    start, end = torch.mps.Event(enable_timing=True), torch.mps.Event(enable_timing=True)
    start.record()
    block = torch.empty(1000, device="mps")
    end.record()
    torch.mps.synchronize()
    torch.accelerator.synchronize()
    assert start.elapsed_time(end) > 0
    assert torch.mps.recommended_max_memory() > torch.mps.current_allocated_memory() == before + 4000
    del block
    torch.mps.empty_cache()
    assert torch.mps.current_allocated_memory() == before
    assert torch.ones(1).pin_memory().is_pinned()
    assert not torch.ones(1).is_pinned()


def test_threads_and_data_loaders():
    sums = []
    thread = threading.Thread(target=lambda: sums.append(torch.ones(3, device="mps").sum().item()))
    thread.start()
    thread.join()
    sums += [batch.to("mps").sum().item() for batch in torch.utils.data.DataLoader(range(4), 2, num_workers=1)]
    assert sums == [3, 1, 5]


def test_torch_testing():
    assert_close(torch.ones(2, device="mps"), torch.ones(2, device="mps"))
    with pytest.raises(AssertionError, match="not close"):
        assert_close(torch.ones(2, device="mps"), torch.zeros(2, device="mps"))


def test_svd_works_without_fallback_and_has_gradients():
    def gradient(device):
        matrix = torch.tensor([[3.0, 1], [0, 2]], device=device, requires_grad=True)
        torch.linalg.svd(matrix).S.sum().backward()
        return matrix.grad

    same(gradient("mps"), gradient("cpu"))


def _traced_convolution(x):
    model = nn.Sequential(nn.Conv1d(1, 1, 1), nn.Tanh()).to(x.device)
    nn.init.ones_(model[0].weight), nn.init.zeros_(model[0].bias)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return (torch.jit.trace(model, torch.zeros_like(x[None])) if hasattr(torch.jit, "trace") else model)(x[None])


def _second_derivative(x):
    (first,) = torch.autograd.grad((x.requires_grad_().abs() * x).sum(), x, create_graph=True)
    return torch.autograd.grad(first.sum(), x)[0]


def _mapped_attention(x):
    return torch.vmap(lambda q: F.scaled_dot_product_attention(q, q, q))(x.expand(2, 1, 1, 2, 3))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "work",
    [_traced_convolution, _second_derivative, _mapped_attention, torch.func.hessian(lambda x: (x @ x.exp()).abs())],
    ids=lambda work: work.__name__,
)
def test_transforms_match_the_cpu(work):
    same(work(torch.tensor([-1.0, 0.5, 2], device="mps")), work(torch.tensor([-1.0, 0.5, 2])))


def test_half_precision_that_the_cpu_lacks():
    x = torch.arange(8.0).view(1, 2, 2, 2)
    same(F.avg_pool3d(x.half().to("mps"), 2), F.avg_pool3d(x, 2).half())


def test_every_function_of_torch_mps_is_there():
    """Its Python part is the same in every build, and names what a Mac's build adds."""
    sources = [*Path(torch.mps.__file__).parent.glob("*.py"), Path(torch.backends.mps.__file__)]
    needed = {name for source in sources for name in re.findall(r"torch\._C\.(_mps_\w+)", source.read_text())}
    assert len(needed) > 15
    assert not [name for name in needed if not hasattr(torch._C, name)]


def test_streams_where_torch_has_them():
    if hasattr(torch.mps, "Stream"):
        stream, event = torch.mps.Stream(), torch.mps.Event()
        with torch.mps.stream(stream):
            assert torch.mps.current_stream() == stream != torch.mps.default_stream()
        event.record()
        stream.synchronize()
        assert event.query()
        assert torch.mps.current_stream() == torch.mps.default_stream()
