"""An ordinary CPU suite for `library.py`, with the habits that such suites have."""

import copy
import io
import pickle
import unittest
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import library
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset, random_split

CONSTANT = torch.ones(2)
NESTED = SimpleNamespace(inner={"x": torch.ones(2)})
MODEL = torch.nn.Linear(2, 2)


def test_chain():
    result = library.spectrum(library.regularize(torch.zeros(2, 2)))
    assert_close(result, torch.special.airy_ai(torch.eye(2).double()).float())


@pytest.mark.parametrize(
    "name", ["careful", "expects_errors", "weigh", "legacy", "from_numpy", "noise", "through_a_dependency", "sparse"]
)
def test_function(name):
    assert getattr(library, name)(torch.ones(2)).shape == (2,)


def test_numpy():
    assert library.to_numpy(torch.ones(2)).tolist() == [1, 1]


def test_gradients():
    x = torch.tensor([1.0, 2], requires_grad=True)
    assert library.learned(x).tolist() == [1, 2]
    (library.accumulate(x) + library.Square.apply(x)).sum().backward()
    assert x.grad.tolist() == [5, 7]


def test_images():
    assert library.sample(torch.ones(1, 1, 3, 3)).item() == library.pool(torch.ones(1, 3, 3)).mean() == 1


def test_modules():
    model = library.Normalize()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    x = torch.ones(2)
    assert library.Counter()(x).sum() == 2
    assert library.make_model()(torch.randn(3, 2)).shape == library.throwaway_layer(torch.ones(3, 2)).shape
    assert_close(library.follows(MODEL(CONSTANT)), copy.deepcopy(MODEL)(CONSTANT))


def test_copies_and_threads_needs_mps():
    x = torch.ones(2)
    assert library.upload(x.device).sum() == library.upload_and_change(x.device) == library.download(x) == 2
    assert library.copy_and_wait(library.upload_scalar(x)) == 4
    assert len(library.in_threads_with_a_lock(x)) == len(library.in_threads(x))


def test_the_tests_own_threads():
    with ThreadPoolExecutor(2) as threads:
        assert len(list(threads.map(library.follows, [torch.ones(2)] * 4))) == 4


def test_own_tensors():
    x, array = torch.ones(2), np.ones(2, "f")
    shared = pickle.loads(pickle.dumps(torch.from_numpy))(array)
    for other in (CONSTANT, NESTED.inner["x"], shared, torch.Tensor([1, 1]), x.cpu(), library.kernel()):
        assert_close(library.follows(x, other), library.follows(other, x))
    assert library.follows(x, torch.arange(3.0).cpu()[2]).sum() == 4
    shared += 1
    np.testing.assert_allclose(library.follows(shared).numpy(), array)
    assert library.follows(x).device == library.kernel().device == torch.device("cpu")
    assert repr(library.follows(x)) == "tensor([1., 1.])"
    file = io.BytesIO()
    torch.save(x, file)
    assert torch.equal(library.follows(torch.load(io.BytesIO(file.getvalue()))), x)


def test_own_float64():
    x = torch.randn(2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(library.follows, x)
    assert library.follows(torch.from_numpy(np.ones(2))).dtype == torch.float64


def test_the_cpus_random_numbers():
    results = []
    for x in (torch.ones(9), torch.ones(9, device="cpu")):
        torch.manual_seed(0)
        results.append([library.dropout(x), library.dropout(x, torch.Generator().manual_seed(1))])
    assert_close(*results)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_loaders(workers):
    half = random_split(TensorDataset(torch.ones(4, 2)), [2, 2])[0]
    batches = DataLoader(half, shuffle=True, num_workers=workers, multiprocessing_context="fork" if workers else None)
    assert [library.follows(batch, CONSTANT).sum() for (batch,) in batches] == [2, 2]


def test_an_error_of_the_cpu_stays():
    with pytest.raises(RuntimeError, match="must match the size"):
        library.never_valid(torch.ones(2))


def test_an_object_that_acts_as_a_tensor():
    assert torch.matmul(torch.ones(2), library.Identity()).sum() == 2


def test_a_new_module_keeps_the_buffer_that_it_loads():
    saved = library.WithBuffer(3).state_dict()
    counter = library.WithBuffer(0)
    counter.load_state_dict(saved)
    assert counter.count == 3


def test_errors_that_the_library_might_catch():
    assert library.branch_for_a_mac(torch.ones(2)).shape == library.catches_another_error(torch.ones(2)).shape


def test_the_tests_float64_hides_none_of_the_librarys():
    assert library.spells_float64(torch.ones(2, dtype=torch.float64)).sum() == 4
    assert library.casts_its_table(torch.ones(2, dtype=torch.float64)).sum() == 4


def test_an_error_that_only_the_device_has():
    assert library.knows_two_devices(torch.ones(2)).sum() == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_for_cuda_needs_mps():
    assert library.for_a_gpu_test(torch.ones(2).cuda()).is_cuda


def test_a_tensor_from_the_library_is_placed_before_anything_follows_it():
    assert library.layer_follows(library.signal()).shape == library.tensor_follows(library.signal()).shape


def test_a_device_of_none():
    assert library.Prior().sample().shape == library.forgets_to_pass_the_device(torch.ones(2)).shape


def test_without_the_library():
    assert torch.ones(2).double().sum() == 2


class TestOwnDevice:
    @pytest.fixture
    def device(self):
        return torch.device("cpu")

    def test_fixture(self, device):
        assert library.by_device(torch.ones(2, device=device)).device == device

    @pytest.mark.parametrize("dev", ["cpu"])
    def test_parameter(self, dev):
        assert library.by_parameter(torch.ones(2, device=dev)).sum() == 4

    @pytest.mark.parametrize("device", ["cpu", *(["mps"] if torch.backends.mps.is_available() else [])])
    def test_both(self, device):
        x = torch.ones(2, device=device)
        assert (library.follows(x) if x.is_mps else library.only_for_the_cpu(x)).sum() > 0


class TestClassic(unittest.TestCase):
    def setUp(self):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = library.make_model().to(self.device)

    def test_it(self):
        x = torch.randn(3, 2, device=self.device)
        assert library.follows(self.model(x), library.kernel(self.device)).shape == (3, 2)
