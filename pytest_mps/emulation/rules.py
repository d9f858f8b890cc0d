"""What real MPS raises. The shim calls these by name; the messages are torch's, since suites match on them."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from pytest_mps.compat.torch import DisableTorchFunction, schema_named
from pytest_mps.devices.variables import fallback_in_effect
from pytest_mps.emulation import gaps
from pytest_mps.emulation.limits import always_falls_back, base_name, limits_of, vision
from pytest_mps.emulation.limits.dtypes import NO_FLOAT64
from pytest_mps.emulation.limits.row import RELEASES, Arguments
from pytest_mps.emulation.table import Table
from pytest_mps.findings.kernels import lacking_operators
from pytest_mps.model.releases import KNOWN, NEWEST, Release

NO_KERNEL = (
    "The operator '{}' is not currently implemented for the MPS device. As a temporary fix, you can set the "
    "environment variable `PYTORCH_ENABLE_MPS_FALLBACK=1` to use the CPU as a fallback for this op. (emulated)"
)
# Their macOS builds may have MPS kernels that no table of ours lists.
_NOT_IN_TABLES = ("torchaudio", *([vision.NAMESPACE] if RELEASES[0] > NEWEST else []))

# The exception's name and its text, for the shim to throw; or nothing, if the call may go on.
Answer = list[str]


class Rules:
    """Each method takes the operator's full name and a list of details."""

    def __init__(self, table: Table) -> None:
        self._table = table
        # Real torch reads the variable once, as it loads.
        self._falls_back = fallback_in_effect() == "on"

    def no_kernel(self, operator: str, details: list[Any]) -> Answer:
        namespace, _, name = operator.partition("::")
        if namespace in _NOT_IN_TABLES or (namespace == "aten" and name in self._table.dense):
            return _gap(f"the MPS kernel of {operator}")
        if namespace == "c10d":
            return [
                "NotImplementedError",
                f"The operator '{operator}' is not currently implemented for the MPS device. "
                "Please note, that distributed operators can not fall back to CPU (emulated)",
            ]
        if self._falls_back or not releases_that_refuse(operator):
            return []
        return ["NotImplementedError", NO_KERNEL.format(operator)]

    def double_result(self, operator: str, details: list[Any]) -> Answer:
        return ["TypeError", NO_FLOAT64]

    def exotic_result(self, operator: str, details: list[Any]) -> Answer:
        return _gap("sparse, nested or quantized tensors")

    def wrong_generator(self, operator: str, details: list[Any]) -> Answer:
        return ["RuntimeError", "Expected a 'mps' device type for generator but found 'cpu'"]

    def new_thread(self, operator: str, details: list[Any]) -> Answer:
        """Hear that an operator runs in another thread than the last. Only an audit is asked this."""
        return []

    def limit(self, operator: str, details: list[Any]) -> Answer:
        """Check a call against the limits. The details are the triggers that it has met, then its arguments."""
        met, *values = details
        arguments = arguments_of(operator, values)
        # The suite's own modes must not see our questions.
        with DisableTorchFunction():
            for limit in limits_of(arguments.operator):
                if message := limit.objection(arguments, met):
                    return [limit.error, message]
        return []


@cache
def releases_that_refuse(operator: str) -> tuple[Release, ...]:
    """Return the releases in which an operator that has no kernel here raises, if any in effect is among them."""
    namespace, _, name = operator.partition("::")
    if namespace == vision.NAMESPACE and name in vision.KERNELS:
        return tuple(release for release in KNOWN if release not in vision.KERNELS[name])
    # Only aten is in the table. A composite comes here only to fall back, as SVD does.
    listed = lacking_operators().get(name, () if always_falls_back(name) else KNOWN)
    lacking = {*listed, *(RELEASES if len(RELEASES) == 1 else ())}
    refusing = tuple(release for release in sorted(lacking) if not always_falls_back(name, [release]))
    return refusing if any(release in refusing for release in RELEASES) else ()


def arguments_of(operator: str, values: list[Any]) -> Arguments:
    name, in_place, parameters = _signature(operator)
    arguments = Arguments(**dict(zip(parameters, values, strict=True)))
    arguments.operator, arguments.in_place, arguments.tensors = name, in_place, list(_tensors(values))
    return arguments


def _gap(what: str) -> Answer:
    return ["RuntimeError", gaps.meet(what)]


@cache
def _signature(operator: str) -> tuple[str, bool, list[str]]:
    name, _, overload = operator.partition(".")
    parameters = schema_named(name, overload).arguments
    return base_name(name), name.endswith("_"), [parameter.name for parameter in parameters]


def _tensors(values: list[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list):
            yield from _tensors(value)
