"""CPU tensors among the arguments. Each kernel has its own words for that."""

from functools import partial

import torch

from pytest_mps.emulation.limits.row import EVERY_OPERATOR, Arguments, Limit, Trigger, type_name
from pytest_mps.model.releases import between, since

_mixed = partial(Limit, trigger=Trigger.MIXED)


def _type(tensor: torch.Tensor) -> str:
    return f"MPS{type_name(tensor.dtype)}Type" if tensor.is_mps else tensor.type()


def _first_on_cpu(a: Arguments, *names: str) -> str:
    return next((name for name in names if vars(a)[name] is not None and not vars(a)[name].is_mps), "")


def _matrix_on_cpu(a: Arguments) -> tuple[int, str] | None:
    """Name the matrix that is on the CPU, as the kernel numbers and names them."""
    matrices = zip(("mat1", "mat2") if a.operator == "mm" else ("self", "mat1", "mat2"), a.tensors, strict=False)
    return next(((number, name) for number, (name, t) in enumerate(matrices, 1) if not t.is_mps), None)


LIMITS = (
    _mixed(
        ("linear",),
        since("2.6"),
        "Linear.mm",
        "Tensor for argument {detail} is on cpu but expected on mps",
        "F.linear(x(2, 2), cpu(2, 2))",
        when=lambda a: _first_on_cpu(a, "input", "weight", "bias"),
    ),
    _mixed(
        ("_convolution",),
        since("2.6"),
        "../Convolution.cpp",
        "Input type ({detail[0]}) and weight type ({detail[1]}) should be the same",
        "F.conv1d(x(1, 1, 2), cpu(1, 1, 1))",
        when=lambda a: a.input.device != a.weight.device and (_type(a.input), _type(a.weight)),
    ),
    _mixed(
        ("cat",),
        between("2.6", "2.9"),
        "Shape.mm",
        "torch.cat(): all input tensors must be on the same device. Received mps:0 and cpu",
        "torch.cat([x(2), cpu(2)])",
    ),
    _mixed(
        ("cat",),
        since("2.10"),
        "Shape.mm, OperationUtils.h",
        "Passed CPU tensor to MPS op",
        "torch.cat([x(2), cpu(2)])",
        when=lambda a: any(t.numel() and not t.is_mps for t in a.tensors),
    ),
    _mixed(
        ("index", "_index_put_impl"),
        since("2.6"),
        "../TensorAdvancedIndexingUtils.h",
        "indices should be either on cpu or on the same device as the indexed tensor (cpu)",
        "cpu(2)[x(1, dtype=long)]",
        when=lambda a: not a.self.is_mps,
    ),
    *(
        _mixed(
            (name,),
            since("2.6"),
            "LinearAlgebra.mm",
            "Tensor for argument #{detail[0]} '{detail[1]}' is on CPU, but expected it to be on GPU "
            f"(while checking arguments for {function})",
            example,
            when=_matrix_on_cpu,
        )
        for name, function, example in (
            ("mm", "mm", "torch.mm(eye(), cpu(2, 2))"),
            ("addmm", "addmm_out_mps_impl", "torch.addmm(eye(), cpu(2, 2), eye())"),
        )
    ),
    _mixed(
        ("index_select",),
        since("2.6"),
        "OperationUtils.mm",
        "Placeholder storage has not been allocated on MPS device!",
        "F.embedding(cpu(1, dtype=long), x(2, 2))",
    ),
    _mixed(
        EVERY_OPERATOR,
        since("2.6"),
        "../../TensorIterator.cpp",
        "Expected all tensors to be on the same device, but found at least two devices, mps:0 and cpu!",
        "x(2) + cpu(2)",
        when=lambda a: a.operator not in ("copy", "cat"),
    ),
)
