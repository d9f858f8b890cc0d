"""What a row of the table of limits holds."""

import enum
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import NamedTuple

import torch

from pytest_mps.devices.variables import releases_in_effect
from pytest_mps.model.releases import Release, Span

INSTALLED = Release.of(torch.__version__)
# Those that the device answers for. Only an audit has several.
RELEASES = releases_in_effect(torch.__version__)
EVERY_OPERATOR = ("*",)
NONDETERMINISTIC = "nondeterministic"

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool)
HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, *HALVES)
COMPLEX = (torch.complex32, torch.complex64)
DOUBLES = (torch.float64, torch.complex128)
LONG, BOOL = (torch.int64,), (torch.bool,)
# The names that torch's C++ gives them, and Metal's.
DTYPE_NAMES = {
    torch.bool: ("Bool", "bool"),
    torch.uint8: ("Byte", "uchar"),
    torch.int8: ("Char", "char"),
    torch.int16: ("Short", "short"),
    torch.int32: ("Int", "int"),
    torch.int64: ("Long", "long"),
    torch.float16: ("Half", "half"),
    torch.bfloat16: ("BFloat16", "bfloat"),
    torch.float32: ("Float", "float"),
    torch.float64: ("Double", "double"),
    torch.complex128: ("ComplexDouble", "double2"),
    torch.complex32: ("ComplexHalf", "half2"),
    torch.complex64: ("ComplexFloat", "float2"),
}


class Trigger(enum.IntFlag):
    """What the shim looks for, since asking Python about every call would be slow. Mirrors native/refusals.h."""

    # A CPU scalar, and one that is not the first element of its storage.
    SCALAR = 1 << 56
    OFFSET_SCALAR = 1 << 57
    # A CPU tensor that is neither a scalar nor an index.
    MIXED = 1 << 58
    # A tensor of more than 65,536 elements, or a view into 4 GiB or more.
    LARGE = 1 << 59
    # A tensor or a size of more than 16 dimensions.
    MANY_DIMS = 1 << 60
    DETERMINISTIC = 1 << 61
    ALWAYS = 1 << 62


class Arguments(SimpleNamespace):
    """An operator's arguments, by their names in its schema."""

    # Without overload or trailing underscore.
    operator: str
    in_place: bool
    tensors: list[torch.Tensor]

    @property
    def first(self) -> torch.Tensor:
        return self.tensors[0]

    @property
    def type(self) -> str:
        return type_name(self.first.dtype)

    @property
    def metal_type(self) -> str:
        return DTYPE_NAMES[self.first.dtype][1]


class Limit(NamedTuple):
    """A call that real MPS refuses: on which releases, in which words, and how we know."""

    # Those whose kernel checks it, and those whose kernel calls that one. In-place and out= forms are implied.
    operators: tuple[str, ...]
    releases: Span
    source: str
    # A format string, in which `a` is the Arguments and `detail` is what `when` returned.
    message: str
    # An expression that exceeds the limit; see tests/support/limit_examples.py for its names.
    example: str
    # Those of the first tensor, or `of_any_tensor`, for which it holds. If none is given, it holds for all.
    dtypes: Collection[torch.dtype] = ()
    trigger: Trigger = Trigger.ALWAYS
    when: Callable[[Arguments], object] = lambda a: True
    error: str = "RuntimeError"
    of_any_tensor: bool = False
    # False if it rests on a tensor's layout, which a Mac's kernels may choose otherwise, or on a patch release.
    is_certain: bool = True
    # The example fills gigabytes, unless it is refused first.
    is_huge: bool = False

    @property
    def is_in_force(self) -> bool:
        return any(release in self.releases for release in RELEASES)

    def objection(self, arguments: Arguments, met: int) -> str:
        """Return the message, if the call exceeds this limit. `met` holds the call's triggers."""
        tensors = arguments.tensors if self.of_any_tensor else arguments.tensors[:1]
        if not met & self.trigger or (self.dtypes and not any(t.dtype in self.dtypes for t in tensors)):
            return ""
        detail = self.when(arguments)
        return self.message.format(a=arguments, detail=detail) if detail else ""


def type_name(dtype: torch.dtype) -> str:
    return DTYPE_NAMES[dtype][0] if dtype in DTYPE_NAMES else str(dtype).removeprefix("torch.").capitalize()


def no_function(operator: str, releases: Span, function: str, example: str, dtypes: Collection[torch.dtype]) -> Limit:
    """Return the limit of a kernel that lacks these dtypes. Metal's library holds a function for each that it has."""
    message = f"Failed to create function state object for: {function}"
    return Limit((operator,), releases, "OperationUtils.mm, common_methods_invocations.py", message, example, dtypes)
