"""Gives the emulated device a kernel for each operator that real MPS has one for."""

import ctypes
import enum
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from operator import or_
from typing import Any

import torch

from pytest_mps.compat.torch import has_kernel, has_operator
from pytest_mps.emulation import gaps
from pytest_mps.emulation.limits import always_falls_back, base_name, limits_of, vision
from pytest_mps.emulation.limits.determinism import DETERMINISTIC_ON_MPS
from pytest_mps.emulation.limits.row import RELEASES, Limit, Trigger
from pytest_mps.emulation.rules import Rules
from pytest_mps.emulation.table import Table
from pytest_mps.findings.kernels import lacking_operators
from pytest_mps.model.releases import Release

# Composites that reach MPS through code under `#ifdef USE_MPS`, which a Linux build lacks. `convolution` must
# go on to `_convolution` with the caller's own tensors, since that is the call that torch.jit.trace records.
_BRANCH_ON_MPS = ("copy_", "_convolution", "convolution_backward")
# From torch 2.14 these ask a table of kernels that has no row for mps outside a Mac.
_ASK_FOR_A_KERNEL = ("ldexp.Tensor", "ldexp_", "ldexp.out")
# Here these are made of other operators, as on the CPU, but only once the limits of the Mac's kernel are checked.
_CHECKED_COMPOSITES = ("linear", "lstm.input", "scaled_dot_product_attention")
_Callback = ctypes.CFUNCTYPE(None)


class Flag(enum.IntFlag):
    """Mirrors native/call.h."""

    VIEW = 1
    DECOMPOSES = 2
    ALWAYS_DETERMINISTIC = 4
    FALLS_BACK = 8


class Kernels:
    """The shim's kernels, and the rules that they ask."""

    def __init__(self, shim: ctypes.CDLL, table: Table) -> None:
        self.table = table
        self._shim = shim
        self._rules = Rules(table)
        self._kernels = list(_kernels(table))
        self._waited: Callable[[], None] = lambda: None
        self._tell_of_wait = _Callback(lambda: self._waited())
        # Registrations last as long as their library object.
        factory: Any = torch.library.Library
        self._library = factory("pytest_mps", "DEF")
        for name in vars(Rules):
            if not name.startswith("_"):
                self._library.define(f"{name}(str operator, Any[] details) -> str[]")
                self._library.impl(name, partial(self._ask, name), "CPU")
        gaps.sparse_operators.update(table.sparse)
        shim.pytest_mps_start()
        for kernel in self._kernels:
            self._add(*kernel)

    def _ask(self, rule: str, operator: str, details: list[Any]) -> Any:
        return getattr(self._rules, rule)(operator, details)

    def _add(self, name: str, key: str, flags: int, more: Sequence[Limit] = ()) -> None:
        watched = reduce(or_, map(_cheapest_sign, (*limits_of(base_name(name)), *more)), 0)
        self._shim.pytest_mps_register(name.encode(), key.encode(), int(flags), ctypes.c_uint64(watched))

    def start_audit(self, rules: Rules, rows: Sequence[Limit]) -> None:
        """Ask `rules` from now on, also about the calls that `rows` are for."""
        self._rules = rules
        self._shim.pytest_mps_start_audit()
        for name, key, flags in self._kernels:
            if more := [row for row in rows if base_name(name) in row.operators]:
                self._add(name, key, flags, more)

    def on_wait(self, waited: Callable[[], None] | None) -> None:
        """Call `waited` whenever something synchronizes with the device."""
        self._waited = waited or self._waited
        self._shim.pytest_mps_on_wait(self._tell_of_wait if waited else None)


_registered: list[Kernels] = []


def register(shim: ctypes.CDLL, table: Table) -> None:
    _registered.append(Kernels(shim, table))


def registered() -> Kernels:
    return _registered[0]


def _kernels(table: Table) -> Iterator[tuple[str, str, int]]:
    """Yield each operator, dispatch key and flags."""
    for name in sorted({*filter(_needs_kernel, (*table.dense, *_ASK_FOR_A_KERNEL)), *_BRANCH_ON_MPS}):
        view = Flag.VIEW if name in table.views else 0
        yield name, "MPS", view | (Flag.ALWAYS_DETERMINISTIC if base_name(name) in DETERMINISTIC_ON_MPS else 0)
    for name, lacking in lacking_operators().items():
        if not lacking.isdisjoint(RELEASES) and _must_be_refused_by_name(name, lacking):
            yield name, "MPS", Flag.FALLS_BACK
    # torch lets a kernel be registered before its library has loaded.
    for name, releases in vision.KERNELS.items():
        if any(having := [release in releases for release in RELEASES]):
            yield f"{vision.NAMESPACE}::{name}", "MPS", 0 if all(having) else Flag.FALLS_BACK
    for key in ("AutogradMPS", "MPS"):
        for name in _CHECKED_COMPOSITES:
            yield name, key, Flag.DECOMPOSES
        if always_falls_back("linalg_svd"):
            yield "linalg_svd", key, Flag.DECOMPOSES | Flag.FALLS_BACK
    # vmap takes attention apart before any kernel of a device is asked.
    for key in ("FuncTorchBatchedDecomposition", "FuncTorchVmapMode"):
        yield "scaled_dot_product_attention", key, Flag.DECOMPOSES


def _must_be_refused_by_name(name: str, lacking: frozenset[Release]) -> bool:
    """Return whether the one fallback for all operators will not do for one that a release lacks."""
    if not (has_operator(f"aten::{name}") and has_kernel(f"aten::{name}", "CPU")):
        return False
    # The installed torch has registered a kernel from Python.
    if has_kernel(f"aten::{name}", "MPS"):
        return True
    # Other releases of the range have a kernel, whose limits must be checked. A functional form calls its out= form.
    return not lacking.issuperset(RELEASES) and not has_kernel(
        f"aten::{name}", "CompositeExplicitAutogradNonFunctional"
    )


def _needs_kernel(name: str) -> bool:
    def has(key: str) -> bool:
        return bool(has_kernel(f"aten::{name}", key))

    # torch registers a few MPS kernels from Python. An implicit composite is left to decompose, autograd and all.
    return not has("MPS") and not has("CompositeImplicitAutograd") and (has("CPU") or has("CompositeExplicitAutograd"))


def _cheapest_sign(limit: Limit) -> int:
    if limit.trigger is not Trigger.ALWAYS or not limit.dtypes:
        return int(limit.trigger)
    return sum(map(_bit, limit.dtypes))


@cache
def _bit(dtype: torch.dtype) -> int:
    # As an operator's argument, a dtype becomes its number.
    return 1 << int(torch.ops.aten.add.int(dtype, 0))
