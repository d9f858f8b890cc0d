"""Fixes for a CPU tensor or generator that meets the device, and for a device tensor that meets NumPy."""

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pytest_mps.findings.scopes import statements_in
from pytest_mps.findings.values import arguments_of, keyword, method_of, receiver_of
from pytest_mps.lint.placement import device_argument
from pytest_mps.model.finding import Finding
from pytest_mps.patching.files import Change, SourceFile
from pytest_mps.patching.site import (
    ADDS_COPY,
    FOLLOWS_CASTS,
    LOWERS_PRECISION,
    Fix,
    Site,
    add_argument,
    call_method,
    is_mps,
    is_simple,
    names_in,
)

# These take `device=`.
_FACTORIES = {
    f"torch.{name}"
    for names in (
        "tensor as_tensor asarray scalar_tensor zeros ones empty full eye arange linspace logspace Generator",
        "tril_indices triu_indices sparse_coo_tensor fft.fftfreq fft.rfftfreq",
        "hann_window hamming_window blackman_window bartlett_window kaiser_window",
    )
    for name in names.split()
}
# Their result is moved. They take no device, or would draw other random numbers there.
_CPU_FACTORIES = {
    *(f"torch.{name}" for name in ("from_numpy", "rand", "randn", "randint", "randperm")),
    *(f"torch.{kind}Tensor" for kind in ("", "Float", "Long", "Int", "Bool", "Byte", "Short", "Half")),
}


def fixes(site: Site, finding: Finding, open_file: Callable[[str], SourceFile | None]) -> Iterator[Fix]:
    node = site.node_of(finding)
    if finding.op == "numpy":
        yield from _for_numpy(site, node, finding)
        return
    for origin in finding.origins[:1]:
        if file := open_file(origin.path):
            made = Site(file, origin.line, origin.devices)
            yield from _as_buffer(made, site, finding)
            yield from _at_origin(made, site, finding)
    if not finding.origins:
        yield from _at_origin(site, site, finding)
    if isinstance(node, ast.Call) and (generator := keyword(node, "generator")):
        yield from _drawn_on_cpu(site, node, generator)
    elif node:
        yield from _where_it_is_used(site, node, finding)


def _as_buffer(made: Site, used: Site, finding: Finding) -> Iterator[Fix]:
    """Let a plain tensor of a module move with it. It is not persistent, so `state_dict` stays as it was."""
    if getattr(made.scope.node, "name", "") != "__init__" or finding.is_float64:
        return
    assigned: list[tuple[Any, ast.Attribute]] = [
        (statement, target)
        for statement in statements_in(made.scope.node)
        for target in getattr(statement, "targets", [getattr(statement, "target", None)])[-1:]
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
        if isinstance(target, ast.Attribute) and ast.unparse(target) in finding.on_cpu
    ]
    in_use, on_its_line = names_in(used.statement or used.scope.node), {s for s, _ in assigned if s is made.statement}
    names = {t.attr for s, t in assigned if ast.unparse(t) in in_use or s in on_its_line}
    changes = []
    for statement, target in assigned:
        if target.attr in names:
            # A buffer takes only tensors from then on, and one that is moved is no leaf for autograd.
            learns = any(
                getattr(n, "arg", method_of(n)) in ("requires_grad", "requires_grad_") for n in ast.walk(statement)
            )
            if learns or len(made.scope.assigned(target)) > 1:
                return
            start, value = made.file.extent(statement)[0], made.file.extent(statement.value)[0]
            end = made.file.text.rindex("=", start, value) + 1
            opening = f'{ast.unparse(target.value)}.register_buffer("{target.attr}",'
            changes += [Change(start, end, opening), *made.file.wrap(statement, after=", persistent=False)")]
    if changes:
        yield Fix(made.file, changes, FOLLOWS_CASTS)


def _at_origin(made: Site, used: Site, finding: Finding) -> Iterator[Fix]:
    """Make the tensor or generator where the tensor is that it meets."""
    device = made.device(*([used.statement] if used.scope is made.scope else []), made.statement)
    changes, caveats = [], set()
    placed = [receiver_of(node) for node in made.nodes if _decides_the_place(node, made)]
    for call in (node for node in made.nodes if isinstance(node, ast.Call) and device and node not in placed):
        name = "" if keyword(call, "device") else made.scope.imported_name(call.func)
        if name in _FACTORIES and not keyword(call, None):
            changes += add_argument(made.file, call, f"device={device}")
        elif name in _CPU_FACTORIES:
            changes += call_method(made.file, call, _move(device, finding))
            caveats |= {ADDS_COPY, *[LOWERS_PRECISION] * finding.is_float64}
    if changes:
        yield (
            made.with_torch(changes, " ".join(sorted(caveats)))
            if finding.is_float64
            else Fix(made.file, changes, "".join(caveats))
        )


def _decides_the_place(node: Any, site: Site) -> bool:
    """Return whether a method moves its tensor, or needs it on the CPU."""
    method = method_of(node)
    return method in ("cpu", "cuda", "numpy") or (method == "to" and device_argument(node, site.scope) is not None)


def _move(device: str, finding: Finding) -> str:
    return f"to({device}, dtype=torch.float32 if {is_mps(device)} else None)" if finding.is_float64 else f"to({device})"


def _drawn_on_cpu(site: Site, call: ast.Call, generator: ast.expr) -> Iterator[Fix]:
    """Draw the numbers where the generator is, and move them."""
    if is_simple(generator) and (device := keyword(call, "device")) and is_simple(device):
        here, there = ast.unparse(generator), ast.unparse(device)
        chosen = site.file.wrap(device, f"{here}.device if {here} is not None else ")
        yield Fix(site.file, [*chosen, *call_method(site.file, call, f"to({there})")], ADDS_COPY)


def _operands(node: Any, statement: Any) -> Iterator[ast.expr]:
    match node:
        case ast.Call():
            receiver = receiver_of(node)
            parts = [*([receiver] if receiver else []), *arguments_of(node)]
        case ast.BinOp():
            parts = [node.left, node.right]
        case ast.Compare():
            parts = [node.left, *node.comparators]
        case ast.AugAssign():
            parts = [node.target, node.value]
        case ast.Subscript():
            parts = [node.value, node.slice if isinstance(node.ctx, ast.Load) else statement.value]
        case _:
            parts = []
    for part in parts:
        yield from part.elts if isinstance(part, ast.List | ast.Tuple) else [part]


def _mentions(node: ast.expr, names: Sequence[str]) -> bool:
    """Return whether an expression computes with one of some tensors. Its size or dtype is on no device."""
    facts = ("shape", "size", "dtype", "ndim", "dim", "numel")
    asked = {id(part.value) for part in ast.walk(node) if isinstance(part, ast.Attribute) and part.attr in facts}
    return any(is_simple(part) and id(part) not in asked and ast.unparse(part) in names for part in ast.walk(node))


def _where_it_is_used(site: Site, node: Any, finding: Finding) -> Iterator[Fix]:
    """Move the CPU operands of the operation that fails."""
    on_device = [device.removesuffix(".device").removesuffix("[0]") for device in finding.devices]
    operands = [o for o in _operands(node, site.statement) if not isinstance(o, ast.Starred | ast.Slice)]
    others = [
        o for o in operands if not _mentions(o, on_device) and isinstance(getattr(o, "ctx", ast.Load()), ast.Load)
    ]
    known = [operand for operand in others if _mentions(operand, finding.on_cpu)]
    computed = [o for o in others if any(isinstance(part, ast.Call) for part in ast.walk(o)) and method_of(o) != "size"]
    looked_up = [operand for operand in others if isinstance(operand, ast.Subscript)]
    device = site.device(node, site.statement)
    for moved in (group for group in (known, computed, looked_up) if group and device):
        changes = [change for operand in moved for change in call_method(site.file, operand, _move(device, finding))]
        if finding.is_float64:
            yield site.with_torch(changes, f"{ADDS_COPY} {LOWERS_PRECISION}")
        else:
            yield Fix(site.file, changes, ADDS_COPY)


def _for_numpy(site: Site, node: Any, finding: Finding) -> Iterator[Fix]:
    if method_of(node) == "numpy":
        yield Fix(site.file, call_method(site.file, node.func.value, "cpu()"), ADDS_COPY)
        return
    on_device = [device.removesuffix(".device") for device in finding.devices]
    changes, needs_torch = [], False
    for tensor in (operand for operand in _operands(node, site.statement) if _mentions(operand, on_device)):
        # NumPy takes a list or an array as well, and so may the function's callers.
        if site.parameter(name := ast.unparse(tensor)) and not site.is_declared_a_tensor(name):
            changes += site.file.wrap(tensor, f"({name}.cpu() if torch.is_tensor({name}) else ", ")")
            needs_torch = True
        else:
            changes += call_method(site.file, tensor, "cpu()")
    if changes:
        yield site.with_torch(changes, ADDS_COPY) if needs_torch else Fix(site.file, changes, ADDS_COPY)
