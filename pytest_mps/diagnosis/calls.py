"""One call of an operator as plain data, which outlives its process and needs no torch to read."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# A tensor is a dict of shape, strides, offset, dtype, device, conj, neg, and `storage`, which aliases share.
# A list is a list. Anything else is its Python source, or None if it has none.
Argument = dict[str, Any] | list[Any] | str | None


@dataclass(frozen=True)
class OperatorCall:
    """An operator, its arguments and where it was called."""

    # With its overload, as "aten::add.Tensor".
    op: str
    arguments: dict[str, Argument]
    # How many of the arguments are positional.
    positional: int
    line: str = ""
    forward_line: str = ""
    # What the operator raised, as "TypeError: message".
    error: str = ""
    # Ways to load the code that may have registered the operator's kernel, each a line of Python.
    imports: list[str] = field(default_factory=list)
    # For an operator that the CPU lacks, the source of a function that computes the same there.
    on_cpu: str = ""

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str) -> "OperatorCall":
        return cls(**json.loads(text))

    def tensors(self) -> list[dict[str, Any]]:
        return list(_tensors(list(self.arguments.values())))

    def describe(self) -> list[str]:
        lines = [f"operator: {self.op}", *(f"  {name} = {_describe(value)}" for name, value in self.arguments.items())]
        lines += [f"called from: {self.line}"] if self.line else []
        return lines + ([f"in backward, for the forward line: {self.forward_line}"] if self.forward_line else [])


def _tensors(argument: Argument) -> Iterator[dict[str, Any]]:
    if isinstance(argument, dict):
        yield argument
    elif isinstance(argument, list):
        for element in argument:
            yield from _tensors(element)


def _describe(argument: Argument) -> str:
    if isinstance(argument, dict):
        offset = f", offset {argument['offset']}" if argument["offset"] else ""
        return f"{argument['dtype']}{argument['shape']} on {argument['device']}, strides {argument['strides']}{offset}"
    if isinstance(argument, list):
        more = f", and {len(argument) - 8} more" if len(argument) > 8 else ""
        return f"[{', '.join(map(_describe, argument[:8]))}{more}]"
    return argument or "(cannot be written down)"
