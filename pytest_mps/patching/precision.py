"""Fixes for float64, which lower it on MPS only."""

import ast
import textwrap
from collections.abc import Iterator

from pytest_mps.findings import values
from pytest_mps.findings.source import lines_of
from pytest_mps.findings.values import keyword, method_of, receiver_of
from pytest_mps.lint.placement import device_argument
from pytest_mps.model.finding import Finding
from pytest_mps.patching.files import Change
from pytest_mps.patching.site import ADDS_COPY, LOWERS_PRECISION, Fix, Site, add_argument, is_mps, is_simple

_CASTS = {"double": ("float32", "float64"), "cdouble": ("complex64", "complex128")}
_COMPLEX = ("torch.complex128", "torch.cdouble")
_APPLY = """def _apply(self, fn, *args, **kwargs):
\t# MPS has no float64, so the module is lowered to float32 as it moves there.
\tif fn(torch.empty(0, device="cpu")).is_mps:
\t\tsuper()._apply(lambda tensor: tensor.float() if tensor.dtype == torch.float64 else tensor)
\treturn super()._apply(fn, *args, **kwargs)"""


def fixes(site: Site, finding: Finding, open_file: object) -> Iterator[Fix]:
    call = site.node_of(finding)
    tensor = receiver_of(call) if method_of(call) == "to" else None
    if finding.releases and tensor and is_simple(tensor):
        # Some releases cast on the device before they copy to the CPU.
        name = ast.unparse(tensor)
        yield Fix(site.file, site.file.wrap(tensor, f"({name}.cpu() if {name}.is_mps else ", ")"), ADDS_COPY)
    ways = [_at_variable(site, call), _at_call(site, call)] if isinstance(call, ast.Call) else []
    registers = any(method_of(node) in ("register_buffer", "Parameter") for node in site.nodes)
    ways.insert(0 if registers else len(ways), _as_module_moves(site, registers))
    yield from (site.with_torch(changes, LOWERS_PRECISION) for changes in ways if changes)


def _as_module_moves(site: Site, registers: bool) -> list[Change]:
    """Give a module a method that lowers its state on the way to MPS. A constructor cannot know where it goes."""
    method, owner = site.scope.node, site.scope.parent
    if not (isinstance(method, ast.FunctionDef) and owner and isinstance(owner.node, ast.ClassDef)):
        return []
    methods = {getattr(node, "name", ""): node for node in owner.children}
    if "_apply" in methods or not (registers or method.name == "__init__"):
        return []
    outer = site.file.indentation(method.lineno)
    step = site.file.indentation(method.body[-1].lineno).removeprefix(outer) or outer
    end = site.file.end_of_line(lines_of(methods.get("__init__", method))[-1])
    return [Change(end, end, "\n\n" + textwrap.indent(_APPLY.replace("\t", step), outer))]


def _device_of(site: Site, call: ast.Call) -> str:
    """Return an expression for the device of a call's result."""
    given = device_argument(call, site.scope)
    if given is not None:
        return ast.unparse(given) if is_simple(given) else site.device(call, site.statement)
    follows = receiver_of(call) if not site.scope.imported_name(call.func) else next(iter(call.args), None)
    is_tensor = is_simple(follows) and (method_of(call).endswith("_like") or follows is receiver_of(call))
    is_module = isinstance(follows, ast.Name) and follows.id == "self"
    return (
        f"{ast.unparse(follows)}.device"
        if follows and is_tensor and not is_module
        else site.device(call, site.statement)
    )


def _lower(site: Site, dtype: ast.expr) -> str:
    return "torch.complex64" if site.scope.imported_name(dtype) in _COMPLEX else "torch.float32"


def _at_variable(site: Site, call: ast.Call) -> list[Change]:
    """Lower a local variable that holds the dtype, which mends all of its uses at once."""
    spelled = values.asks_for_float64(call, site.scope)
    node = spelled.node if spelled and spelled.scope is site.scope and not spelled.is_parameter else None
    if node is None or node in ast.walk(call) or not site.scope.parent:
        return []
    device = site.device()
    is_there_from_the_start = all(v.is_parameter for v in site.scope.bindings.get(device.partition(".")[0], ()))
    return (
        site.file.wrap(node, f"{_lower(site, node)} if {is_mps(device)} else ")
        if device and is_there_from_the_start
        else []
    )


def _at_call(site: Site, call: ast.Call) -> list[Change]:
    if not (device := _device_of(site, call)):
        return []
    test, file, method = is_mps(device), site.file, method_of(call)
    if method in _CASTS:
        end, (lower, wider) = file.extent(call.func)[1], _CASTS[method]
        argument = add_argument(file, call, f"torch.{lower} if {test} else torch.{wider}")
        return [Change(end - len(method), end, "to"), *argument]
    spelled = (argument for argument in call.args if values.float64_dtype(argument, site.scope))
    dtype = keyword(call, "dtype") or next(spelled, None)
    if dtype is None:
        # float64 data is on its way to the device.
        moves = keyword(call, "device") or method == "to"
        return add_argument(file, call, f"dtype=torch.float32 if {test} else None") if moves else []
    is_literal = site.scope.imported_name(dtype) or ast.unparse(dtype) == "float"
    if is_literal:
        return file.wrap(dtype, f"{_lower(site, dtype)} if {test} else ")
    return (
        file.wrap(dtype, f"torch.float32 if {test} and {ast.unparse(dtype)} == torch.float64 else ")
        if is_simple(dtype)
        else []
    )
