"""Runs each device operator on CPU copies of its inputs too, until one diverges."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pytest_mps.compat.torch import negated_view, schema_of, tree_leaves
from pytest_mps.diagnosis import capture, tolerance, uniqueness
from pytest_mps.diagnosis.calls import OperatorCall
from pytest_mps.diagnosis.equivalents import EQUIVALENTS
from pytest_mps.diagnosis.modes import with_autograd
from pytest_mps.protocol import events

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
# What the CPU raises if it has no kernel, or does not take these inputs.
_REFUSALS = (RuntimeError, IndexError, TypeError, ValueError)
# In these operators, any number of input elements may go into one element of the result.
_SUMS = ("mm", "conv", "cum", "fft", "norm", "softmax", "backward", "attention", "lstm", "linear")


class Divergence(NamedTuple):
    """A call whose result on the device is not the CPU's."""

    call: OperatorCall
    output: int
    excess: tolerance.Excess

    @property
    def message(self) -> str:
        elements, of, error, allowed = self.excess
        size = "a NaN, an inf or the shape is misplaced" if error == torch.inf else f"by up to {error:.3g}"
        return (
            f"{self.call.op} diverges from the CPU in output {self.output}: {elements:,} of {of:,} elements, "
            f"{size} ({allowed:.3g} allowed)"
        )


def _mapped(value: Any, convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return convert(value)
    if isinstance(value, list | tuple):
        return [_mapped(element, convert) for element in value]
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_conj().resolve_neg().to("cpu", copy=True)


class Comparer:
    """A handler for `intercept_operators`. It gives each call the device's result, whatever it finds."""

    def __init__(self, values_file: Path) -> None:
        """Save the inputs of the operator that diverges in `values_file`."""
        self.divergence: Divergence | None = None
        self.compared = 0
        # Operators that ran on the device with nothing to compare them with.
        self.uncompared: dict[str, None] = {}
        self._values_file = values_file

    def __call__(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        op, inputs = capture.name_of(operator), capture.tensors_in([args, list(kwargs.values())])
        devices = {tensor.device.type for tensor in inputs} | {getattr(kwargs.get("device"), "type", "cpu")}
        if self.divergence or devices == {"cpu"} or "meta" in devices:
            return operator(*args, **kwargs)
        arguments = capture.named_arguments(operator, args, kwargs)
        if not uniqueness.is_comparable(operator, op, arguments):
            return operator(*args, **kwargs)
        if not all(map(capture.is_plain, inputs)):
            self.uncompared[op] = None
            return operator(*args, **kwargs)
        before = {name: _mapped(value, _to_cpu) for name, value in arguments.items()}
        result = operator(*args, **kwargs)
        outputs = _outputs(operator, arguments, result)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                eps = tolerance.precision(op, [*inputs, *outputs.values()])
                found = _compare_in_any_precision(operator, len(args), before, outputs, eps) if outputs else None
            self.compared += 1
        except _REFUSALS:
            self.uncompared[op] = found = None
        if found:
            call = capture.describe_call(operator, args, kwargs)
            call = replace(call, on_cpu=inspect.getsource(EQUIVALENTS[op])) if op in EQUIVALENTS else call
            self.divergence = Divergence(call, *found)
            self._save(inputs, capture.tensors_in(list(before.values())), schema_of(operator).is_mutable)
        return result

    def saved_divergence(self) -> events.SavedDivergence | None:
        """Return the divergence as plain data, for the process that writes its reproducer."""
        if (found := self.divergence) is None:
            return None
        compare = found.output, found.excess.allowed
        return events.SavedDivergence(found.call.to_json(), str(self._values_file), compare, found.message)

    def _save(self, inputs: list[torch.Tensor], copies: list[torch.Tensor], were_written: bool) -> None:
        capture.save_values(inputs, self._values_file)
        if were_written:
            storages = torch.load(self._values_file)
            assert self.divergence is not None
            for tensor, copy in zip(self.divergence.call.tensors(), copies, strict=True):
                with contextlib.suppress(RuntimeError):  # An expanded or resized tensor cannot be written back.
                    view = storages[tensor["storage"]].as_strided(tensor["shape"], tensor["strides"], tensor["offset"])
                    view = negated_view(view) if tensor["neg"] else view
                    (view.conj() if tensor["conj"] else view).copy_(copy)
            torch.save(storages, self._values_file)


def _outputs(operator: Any, arguments: dict[str, Any], result: Any) -> dict[int, torch.Tensor]:
    """Return an operator's tensors by position. One that returns nothing has its result in what it writes."""
    written = [arguments.get(a.name) for a in schema_of(operator).arguments if a.alias_info and a.alias_info.is_write]
    leaves = tree_leaves(written if result is None else result)
    return {position: leaf for position, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}


def _compare_in_any_precision(
    operator: Any, positional: int, before: dict[str, Any], on_device: dict[int, torch.Tensor], eps: float
) -> tuple[int, tolerance.Excess] | None:
    """Compare with the CPU in float32, and if need be in the operator's own precision.

    The CPU's half-precision kernels are missing or less exact than a GPU's, so float32 comes first.

    But a result that overflows on the way, as the CPU's own does, is right too.
    """
    compare = partial(_compare, operator, positional, before, on_device, eps)
    if not any(tensor.dtype in _WIDER for tensor in capture.tensors_in(list(before.values()))):
        return compare({})
    try:
        found = compare(_WIDER)
    except _REFUSALS:  # Another argument names the dtype.
        return compare({})
    with contextlib.suppress(*_REFUSALS):
        if found and found[1].error == torch.inf and not compare({}):
            return None
    return found


def _compare(
    operator: Any,
    positional: int,
    before: dict[str, Any],
    on_device: dict[int, torch.Tensor],
    eps: float,
    casts: dict[torch.dtype, torch.dtype],
) -> tuple[int, tolerance.Excess] | None:
    op = capture.name_of(operator)
    if not all(map(capture.is_plain, on_device.values())):
        raise TypeError("only dense tensors can be compared")
    reference = with_autograd(EQUIVALENTS[op]) if op in EQUIVALENTS else operator

    def on_cpu(change: Callable[[torch.Tensor], torch.Tensor]) -> dict[int, torch.Tensor]:
        def prepared(tensor: torch.Tensor) -> torch.Tensor:
            return change(tensor.to(casts.get(tensor.dtype, tensor.dtype), copy=True))

        arguments = {name: _mapped(value, prepared) for name, value in before.items()}
        values = list(arguments.items())
        result = reference(*(value for _, value in values[:positional]), **dict(values[positional:]))
        results = _outputs(operator, arguments, result)
        results = {n: result.to(on_device[n].dtype) for n, result in results.items() if n in on_device}
        return uniqueness.unique_parts(op, before, results)

    def nudged(position: int) -> Iterator[torch.Tensor]:
        for nudge in tolerance.nudges(eps):
            with contextlib.suppress(RuntimeError):  # The nudge left the operator's domain.
                yield on_cpu(nudge)[position]

    actual = uniqueness.unique_parts(op, before, {n: _to_cpu(output) for n, output in on_device.items()})
    largest = max((tensor.numel() for tensor in capture.tensors_in(list(before.values()))), default=1)
    for position, expected in on_cpu(lambda tensor: tensor).items():
        if actual[position].shape != expected.shape:
            return position, tolerance.Excess(expected.numel(), expected.numel(), torch.inf, 0)
        terms = largest if any(word in op for word in _SUMS) else largest // max(expected.numel(), 1)
        if found := tolerance.excess(actual[position], expected, eps, terms, partial(nudged, position)):
            return position, found
    return None
