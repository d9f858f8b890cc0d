"""A Call as a stand-alone script. Pure text: nothing here imports torch."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from keyword import iskeyword
from typing import Any

from pytest_mps.diagnosis.calls import Argument, OperatorCall

# With more tensor arguments than this, they are written inside the call instead of on a line each.
_NAMED_TENSORS = 10
_SEED = "torch.manual_seed(0)"


class Unwritable(Exception):
    """An argument has no Python source."""


@dataclass(frozen=True)
class Recipe:
    """All that a reproducer's text is made from."""

    call: OperatorCall
    import_line: str = ""
    # For each storage whose values matter, the source of a flat CPU tensor that holds them.
    values: Mapping[int, str] = field(default_factory=dict)
    # For a wrong result: which output to compare with the CPU's, and the error that rounding may explain.
    compare: tuple[int, float] | None = None
    fallback: bool = False


def dense_strides(shape: list[int], order: list[int] | None = None) -> list[int]:
    """Return the strides of a tensor without gaps. `order` lists the dimensions from the outermost."""
    strides, step = [0] * len(shape), 1
    for dimension in reversed(order or range(len(shape))):
        strides[dimension] = step
        step *= max(shape[dimension], 1)
    return strides


def extent(tensor: dict[str, Any]) -> int:
    """Return how many elements of storage the tensor needs."""
    spans = sum((size - 1) * stride for size, stride in zip(tensor["shape"], tensor["strides"], strict=True))
    return int(tensor["offset"] + (spans + 1 if math.prod(tensor["shape"]) else 0))


def script(recipe: Recipe) -> str:
    """Return a reproducer's text. The operator runs on its last line only, so a trial knows that it got that far."""
    call = recipe.call
    head = ["import os; os.environ['PYTORCH_ENABLE_MPS_FALLBACK'] = '1'"] if recipe.fallback else []
    head += ["import torch", *filter(None, [recipe.import_line]), ""]
    if any("saved[" in source for source in recipe.values.values()):
        head.append("saved = torch.load(__file__.removesuffix('.py') + '.pt')")
    devices = sorted({tensor["device"].partition(":")[0] for tensor in call.tensors()} - {"cpu", "meta"})
    body, expression = _Writer(recipe).statements()
    if recipe.compare is None:
        waits = "".join(f"; torch.{device}.synchronize()" for device in devices)
        return "\n".join([*head, _SEED, *body, expression + waits]) + "\n"
    output, tolerance = recipe.compare
    lines = [*head, *filter(None, [call.on_cpu]), "def run(device):"]
    lines += [f"    {line}" for line in (_SEED, *body, f"result = {expression}")]
    lines += [f"    return torch.utils._pytree.tree_leaves(result)[{output}].cpu()", ""]
    options = f"rtol=0, atol={tolerance:.3g}, equal_nan=True"
    lines.append(f"torch.testing.assert_close(run({next(iter(devices), 'cpu')!r}), run('cpu'), {options})")
    return "\n".join(lines) + "\n"


class _Writer:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._tensors = recipe.call.tensors()
        self._users = Counter(tensor["storage"] for tensor in self._tensors)

    def statements(self) -> tuple[list[str], str]:
        call = self._recipe.call
        shared = {t["storage"]: t for t in self._tensors if self._users[t["storage"]] > 1}
        bases = [f"base{number} = {self._storage(tensor)}" for number, tensor in shared.items()]
        lines = bases if len(bases) <= 3 else ["; ".join(bases)]
        words = []
        for position, (name, argument) in enumerate(call.arguments.items()):
            source = self._source(argument)
            if (
                ("torch." in source or "base" in source)
                and not isinstance(argument, str)
                and len(lines) < _NAMED_TENSORS
            ):
                variable = f"{name}_" if iskeyword(name) or name in ("torch", "saved", "device") else name
                lines.append(f"{variable} = {source}")
                source = variable
            words.append(source if position < call.positional else f"{name}={source}")
        name, _, overload = call.op.partition(".")
        operator = f"torch.ops.{name.replace('::', '.')}"
        operator = (
            f"getattr({operator}, {overload!r})" if iskeyword(overload) else f"{operator}.{overload or 'default'}"
        )
        if call.on_cpu:
            function = call.on_cpu.removeprefix("def ").partition("(")[0]
            operator = f"({function} if device == 'cpu' else {operator})"
        return lines, f"{operator}({', '.join(words)})"

    def _source(self, argument: Argument) -> str:
        if argument is None:
            raise Unwritable
        if isinstance(argument, list):
            return f"[{', '.join(map(self._source, argument))}]"
        if isinstance(argument, str):
            on_device = self._recipe.compare and argument.startswith("torch.device(") and "cpu" not in argument
            return "device" if on_device else argument
        shape, number = argument["shape"], argument["storage"]
        view = f".as_strided({shape}, {argument['strides']}, {argument['offset']})"
        if self._users[number] > 1:
            source = f"base{number}{view}"
        elif argument["offset"] or argument["strides"] != dense_strides(shape):
            source = self._storage(argument) + view
        elif number in self._recipe.values:
            source = f"{self._storage(argument)}.view({shape})"
        else:
            source = self._generated(shape, argument)
        return source + (".conj()" if argument["conj"] else "") + ("._neg_view()" if argument["neg"] else "")

    def _storage(self, tensor: dict[str, Any]) -> str:
        size = max(extent(other) for other in self._tensors if other["storage"] == tensor["storage"])
        if source := self._recipe.values.get(tensor["storage"]):
            # The copy keeps an in-place operator from changing what a second run starts with.
            return f"{source}[:{size}].to({self._device(tensor)}, copy=True)"
        return self._generated([size], tensor)

    def _generated(self, shape: list[int], tensor: dict[str, Any]) -> str:
        dtype = tensor["dtype"]
        # Zero is the one integer that is a valid index into anything.
        values = f"torch.randn({shape})" if "float" in dtype or "complex" in dtype else f"torch.zeros({shape})"
        return f"{values}.to({self._device(tensor)}, torch.{dtype})"

    def _device(self, tensor: dict[str, Any]) -> str:
        return "device" if self._recipe.compare and tensor["device"] != "cpu" else repr(tensor["device"])
