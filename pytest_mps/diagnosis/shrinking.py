"""Smaller calls that may fail the same way. Pure: whether one does is for a trial to say."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

from pytest_mps.diagnosis.calls import Argument, OperatorCall
from pytest_mps.diagnosis.scripting import Recipe, dense_strides


def simpler(recipe: Recipe) -> Iterator[Recipe]:
    """Yield simpler recipes, the boldest step first."""
    call = recipe.call
    for number in recipe.values:
        yield replace(recipe, values={n: source for n, source in recipe.values.items() if n != number})
    # The lists of a foreach operator run in parallel.
    length = max(
        (len(a) for a in call.arguments.values() if isinstance(a, list) and a and isinstance(a[0], dict)), default=0
    )
    for part in (slice(length // 2), slice(length // 2, None)) if length > 1 else ():
        halved = {
            name: a[part] if isinstance(a, list) and len(a) == length else a for name, a in call.arguments.items()
        }
        yield replace(recipe, call=replace(call, arguments=halved))
    for sizes in _size_changes(call):
        yield replace(recipe, call=_resized(recipe, sizes))


def _size_changes(call: OperatorCall) -> Iterator[Mapping[int, int]]:
    """Yield smaller sizes for old ones. Dimensions of equal size most likely have to stay equal."""
    sizes = sorted({size for tensor in call.tensors() for size in tensor["shape"] if size > 1}, reverse=True)
    for size in sizes:
        yield from ({size: smaller} for smaller in sorted({1, 2, size // 2, size * 3 // 4}) if smaller < size)
    # An input and its gradient may differ by a stride or by a kernel's width.
    for large, small in combinations(sizes, 2):
        yield {large: large // 2, small: small // 2}
        yield {large: large - small // 2, small: small - small // 2}


def _resized(recipe: Recipe, sizes: Mapping[int, int]) -> OperatorCall:
    call = recipe.call
    users = Counter(tensor["storage"] for tensor in call.tensors())

    def tensor(old: dict[str, Any]) -> Argument:
        shape = [sizes.get(size, size) for size in old["shape"]]
        order = sorted(range(len(shape)), key=lambda dimension: -old["strides"][dimension])
        # A dense tensor stays dense in the same order. Any other keeps its strides, and so its gaps and aliases.
        dense = users[old["storage"]] == 1 and _is_dense(old, order)
        return {**old, "shape": shape, "strides": dense_strides(shape, order) if dense else old["strides"]}

    def size(source: str) -> str:
        return str(sizes.get(int(source), source)) if source.isdigit() else source

    def argument(name: str, value: Argument) -> Argument:
        return _mapped(
            value, tensor, size if name.endswith(("size", "sizes", "shape")) and "kernel" not in name else str
        )

    return replace(call, arguments={name: argument(name, value) for name, value in call.arguments.items()})


def _is_dense(tensor: dict[str, Any], order: list[int]) -> bool:
    pairs = zip(tensor["shape"], tensor["strides"], dense_strides(tensor["shape"], order), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in pairs)


def _mapped(value: Argument, tensor: Callable[[dict[str, Any]], Argument], text: Callable[[str], str]) -> Argument:
    if isinstance(value, list):
        return [_mapped(element, tensor, text) for element in value]
    return tensor(value) if isinstance(value, dict) else value and text(value)
