"""torch's OpInfos and ModuleInfos, emulated and on the CPU, through each transform. `make sweep` runs them all.

A call may be refused as a Mac refuses it. It may not crash, fail in another way, or give other values than the CPU.
SWEEP_SAMPLE=N takes that many operators and modules, chosen by SWEEP_SEED.
"""

import copy
import os
import random

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

from pytest_mps.emulation.limits import LIMITS
from pytest_mps.model.causes import classify

pytestmark = pytest.mark.filterwarnings("ignore")
SEED = int(os.environ.get("SWEEP_SEED", "0"))
_REFUSALS = ("missing-op", "unsupported-dtype", "unsupported-argument")
# How the messages of our limits begin. Some are in words that do not say that a limit was met.
_LIMIT_WORDS = tuple(words for limit in LIMITS if len(words := limit.message.partition("{")[0]) > 20)
# Their results hold whatever was in memory.
_UNINITIALIZED = ("empty", "new_empty", "resize_", "resize_as_")


def _differentiable(tensors):
    return [t for t in tree_leaves(tensors) if isinstance(t, torch.Tensor) and t.requires_grad]


def _is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def _gradients(outputs, inputs, create_graph):
    outputs = _differentiable(outputs)
    # Squared, so that even a linear function has a second derivative.
    total = sum((output.abs() ** 2).sum() for output in outputs)
    return torch.autograd.grad(total, _differentiable(inputs), create_graph=create_graph, allow_unused=True)


def forward(function, tensors):
    with torch.no_grad():
        return function(*tensors)


def backward(function, tensors):
    leaves = [tensor.requires_grad_(_is_inexact(tensor)) for tensor in tensors]
    return _gradients(function(*leaves), leaves, False)


def double_backward(function, tensors):
    leaves = [tensor.requires_grad_(_is_inexact(tensor)) for tensor in tensors]
    # Nodes that a device's own thread has made are run, and so summed, in another order than the CPU's.
    with torch.autograd.set_multithreading_enabled(False):
        return _gradients(_gradients(function(*leaves), leaves, True), leaves, False)


def forward_mode(function, tensors):
    """The other arguments have no tangent, which autograd stands in for with zero tensors."""
    with forward_ad.dual_level():
        result = function(forward_ad.make_dual(tensors[0], torch.ones_like(tensors[0])), *tensors[1:])
        return [forward_ad.unpack_dual(t).tangent for t in tree_leaves(result) if isinstance(t, torch.Tensor)]


def forward_over_backward(function, tensors):
    """What torch.func.hessian does, for one direction."""

    def total(first):
        return sum((t.abs() ** 2).sum() for t in tree_leaves(function(first, *tensors[1:])) if _is_inexact(t))

    return torch.func.jvp(torch.func.grad(total), (tensors[0],), (torch.ones_like(tensors[0]),))


def vmap(function, tensors):
    return torch.vmap(function, randomness="same")(*(torch.stack([tensor, tensor]) for tensor in tensors))


def _others(tensors):
    """A trace that has taken an input for a constant shows only on other values."""
    return [tensor * 0.5 if _is_inexact(tensor) else tensor for tensor in tensors]


def trace(function, tensors):
    traced = torch.jit.trace(_Module(function), tuple(_others(tensors)), check_trace=False, strict=False)
    return traced(*tensors)


def export(function, tensors):
    return torch.export.export(_Module(function), tuple(_others(tensors))).module()(*tensors)


class _Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.owner = function, getattr(function, "module", None)

    def forward(self, *tensors):
        return self.function(*tensors)


# With the number of samples that each is tried on.
TRANSFORMS = {
    forward: 8,
    backward: 4,
    double_backward: 3,
    forward_mode: 3,
    forward_over_backward: 2,
    vmap: 3,
    export: 1,
    # Gone from torch 2.16.
    **({trace: 2} if hasattr(torch.jit, "trace") else {}),
}


def _moved(value, device):
    if isinstance(value, torch.Tensor):
        return value.detach().to(device, copy=True)
    return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value


def _as_function(call, arguments, device):
    """`call` as a function of its tensors alone, and those tensors."""
    if isinstance(call, torch.nn.Module):
        call = copy.deepcopy(call).to(device)
    leaves, shape = tree_flatten(tree_map(lambda value: _moved(value, device), arguments))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        filled = list(leaves)
        for place, tensor in zip(places, tensors, strict=True):
            filled[place] = tensor
        args, kwargs = tree_unflatten(filled, shape)
        return call(*args, **kwargs)

    function.module = call if isinstance(call, torch.nn.Module) else None
    return function, [leaves[place] for place in places]


def _compare(transform, call, arguments):
    """Returns whether there was anything to compare."""
    torch.manual_seed(SEED)
    try:
        expected = transform(*_as_function(call, arguments, "cpu"))
    except Exception:
        return False
    try:
        actual = transform(*_as_function(call, arguments, "mps"))
        actual, expected = tree_map_only(torch.Tensor, torch.Tensor.cpu, (actual, expected))
    except Exception as error:
        if classify(f"{type(error).__name__}: {error}").kind in _REFUSALS or str(error).startswith(_LIMIT_WORDS):
            return False
        raise
    name = getattr(call, "name", "")
    if not name.startswith(_UNINITIALIZED):
        torch.testing.assert_close(tree_leaves(actual), tree_leaves(expected), equal_nan=True, **_tolerance(call))
    return True


def _tolerance(call):
    """Attention and recurrent layers are made of other operators here, and of one fused kernel on the CPU."""
    name = getattr(call, "name", type(call).__name__).lower()
    if name.startswith("linalg.solve"):  # Its derivative needs lu_solve, which torch writes in Python for MPS.
        return {"rtol": 1e-4, "atol": 1e-5}
    return {"rtol": 1e-3, "atol": 1e-3} if any(word in name for word in ("attention", "transformer", "lstm")) else {}


@pytest.fixture(autouse=True)
def _one_stream_of_random_numbers(monkeypatch):
    """The device draws other numbers than the CPU from a seed, on purpose. So hand it the CPU's state instead."""
    seed_both = torch.manual_seed

    def manual_seed(seed):
        seed_both(seed)
        torch.mps.set_rng_state(torch.get_rng_state())

    monkeypatch.setattr(torch, "manual_seed", manual_seed)


def _sweep(cases, transforms, record_property):
    compared, problems = 0, []
    for transform in transforms:
        for call, arguments in random.Random(SEED).sample(cases, min(TRANSFORMS[transform], len(cases))):
            try:
                torch.manual_seed(SEED)
                compared += _compare(transform, call, arguments)
            except Exception as error:
                problems.append(f"{transform.__name__}: {type(error).__name__}: {error}"[:500])
    record_property("compared", compared)
    assert not problems, "\n".join(problems)
    if not compared:
        pytest.skip("a Mac refuses every sample")


def _chosen(infos):
    size = min(int(os.environ.get("SWEEP_SAMPLE", len(infos))), len(infos))
    return [infos[place] for place in sorted(random.Random(SEED).sample(range(len(infos)), size))]


@pytest.mark.parametrize("op", _chosen(op_db), ids=lambda op: op.full_name)
@pytest.mark.parametrize("kind", ["float32", "complex64", "float16", "int64"])
def test_operator(op, kind, record_property):
    dtype = getattr(torch, kind)
    if dtype not in op.supported_dtypes("cpu"):
        pytest.skip("not on the CPU")
    cases = [(op, ((sample.input, *sample.args), sample.kwargs)) for sample in op.sample_inputs("cpu", dtype)]
    if op.name == "tensor_split":  # On every device, a tensor of indices must be on the CPU.
        cases = [case for case in cases if not isinstance(case[1][0][1], torch.Tensor)]
    transforms = {"float32": TRANSFORMS, "complex64": (forward, backward, forward_mode)}.get(kind, (forward,))
    _sweep(cases, transforms, record_property)


@pytest.mark.parametrize("info", _chosen(module_db), ids=lambda info: info.name)
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_module(info, training, record_property):
    cases = []
    for given in info.module_inputs_func(info, "cpu", torch.float32, requires_grad=False, training=training):
        if given.forward_input is not None:
            module = info.module_cls(*given.constructor_input.args, **given.constructor_input.kwargs).train(training)
            if info.is_lazy:  # Under torch.func it would crash as it makes its parameters, on the CPU too.
                module(*given.forward_input.args, **given.forward_input.kwargs)
            cases.append((module, (given.forward_input.args, given.forward_input.kwargs)))
    _sweep(cases, TRANSFORMS, record_property)
