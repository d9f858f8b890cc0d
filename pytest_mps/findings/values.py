"""Which device or dtype an expression spells. The lint and the audit both ask this."""

import ast
import re
from collections.abc import Iterator

from pytest_mps.findings.scopes import Scope, Value

_DEVICE = re.compile(r"(cpu|cuda|mps)(:\d*)?")
_TENSOR_TYPE = re.compile(r"torch\.(cuda\.)?[A-Z]\w*Tensor")
_FLOAT64 = frozenset(f"torch.{name}" for name in ("float64", "double", "complex128", "cdouble", "DoubleTensor"))
# NumPy makes float64 in these, unless it is given a dtype.
_NUMPY_FACTORIES = {
    *(f"numpy.{name}" for name in ("zeros", "ones", "empty", "eye", "identity", "linspace", "logspace", "geomspace")),
    *(f"numpy.{name}" for name in ("hanning", "hamming", "blackman", "kaiser", "bartlett", "float64")),
    *(f"numpy.random.{name}" for name in ("rand", "randn", "random", "uniform", "normal")),
}
_FROM_ARRAY = ("torch.from_numpy", "torch.tensor", "torch.as_tensor", "torch.asarray")
_KEEP_DTYPE = ("reshape", "view", "unsqueeze", "squeeze", "clone", "detach", "contiguous", "flatten", "transpose", "t")
_DEEPEST = 5


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def keyword(call: ast.Call, *names: str | None) -> ast.expr | None:
    return next((given.value for given in call.keywords if given.arg in names), None)


def method_of(node: ast.AST | None) -> str:
    """Return the name after the dot, if `node` calls an attribute."""
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""


def receiver_of(call: ast.Call) -> ast.expr | None:
    return call.func.value if isinstance(call.func, ast.Attribute) else None


def literal_device(node: ast.AST | None, scope: Scope) -> str:
    """Return "cpu", "cuda" or "mps" if that is written out, as in `torch.device("cuda:0")` or a tensor type."""
    match node:
        case ast.Constant(value=str(text)) | ast.JoinedStr(values=[ast.Constant(value=str(text)), *_]):
            name = text
        case ast.Call(args=[first, *_]) if scope.imported_name(node.func) == "torch.device":
            return literal_device(first, scope)
        case (
            ast.BinOp(left=ast.Constant(value=str(text)))
            | ast.Call(func=ast.Attribute(value=ast.Constant(value=str(text)), attr="format"))
        ):
            name = "".join(text.partition(":")[:2])
        case ast.Attribute():
            name = scope.imported_name(node)
        case _:
            return ""
    if tensor_type := _TENSOR_TYPE.fullmatch(name):
        return "cuda" if tensor_type[1] else "cpu"
    return device[1] if (device := _DEVICE.fullmatch(name)) else ""


def device_values(node: ast.expr | None, scope: Scope, depth: int = _DEEPEST) -> Iterator[Value]:
    """Yield all that a device may stand for, also through `torch.device(name)`."""
    for value in scope.values(node):
        inner = value.node
        wraps = isinstance(inner, ast.Call) and value.scope.imported_name(inner.func) == "torch.device"
        if wraps and depth and isinstance(inner, ast.Call) and inner.args and not literal_device(inner, value.scope):
            for found in device_values(inner.args[0], value.scope, depth - 1):
                yield found._replace(is_parameter=found.is_parameter or value.is_parameter)
        else:
            yield value


def is_always(device: str, node: ast.expr | None, scope: Scope) -> bool:
    """Return whether an expression is this device, whatever a caller passes."""
    values = device_values(node, scope)
    return all(not value.is_parameter and literal_device(value.node, value.scope) == device for value in values)


def float64_dtype(node: ast.AST | None, scope: Scope, depth: int = _DEEPEST) -> Value | None:
    """Return where a dtype is spelled, if it is float64 unless a caller passes another."""
    found = None
    for value in scope.values(node) if depth else ():
        inner, name = value.node, value.scope.imported_name(value.node)
        if name in _FLOAT64:
            found = found or value
        elif isinstance(inner, ast.Call) and value.scope.imported_name(inner.func) == "torch.promote_types":
            # `dtype = promote_types(dtype, other)` keeps a float64 that it has.
            parts = (float64_dtype(part, value.scope, depth - 1) for part in inner.args if not _same(part, node))
            if not (found := found or next(filter(None, parts), None)):
                return None
        else:
            return None
    return found


def _same(one: ast.AST, other: ast.AST | None) -> bool:
    return other is not None and ast.dump(one) == ast.dump(other)


def asks_for_float64(call: ast.Call, scope: Scope) -> Value | None:
    """Return where float64 is spelled, if a call's own method or dtype asks for it."""
    dtype = keyword(call, "dtype")
    if method_of(call) in ("double", "cdouble") and not call.args and not scope.imported_name(call.func):
        return Value(call, scope)
    if isinstance(dtype, ast.Name) and dtype.id == "float" and scope.imported_name(call.func).startswith("torch."):
        return Value(dtype, scope)
    given = call.args if method_of(call) in ("to", "type") else []
    return next(filter(None, (float64_dtype(node, scope) for node in (dtype, *given) if node)), None)


def float64_data(node: ast.expr | None, scope: Scope, depth: int = _DEEPEST) -> Value | None:
    """Return where float64 is spelled, if an expression is sure to be a tensor or array of it."""
    values = scope.values(node)
    if not depth or len(values) != 1:
        return None
    node, scope, _ = values[0]
    if isinstance(node, ast.BinOp):
        return float64_data(node.left, scope, depth - 1) or float64_data(node.right, scope, depth - 1)
    if not isinstance(node, ast.Call):
        return None
    name = scope.imported_name(node.func)
    if spelled := asks_for_float64(node, scope):
        return spelled
    if keyword(node, "dtype"):
        return None
    if name in _NUMPY_FACTORIES:
        is_typed = len(node.args) > 1 and name.endswith(("zeros", "ones", "empty", "identity"))
        return None if is_typed else Value(node, scope)
    if name in _FROM_ARRAY and node.args:
        return float64_data(node.args[0], scope, depth - 1)
    return float64_data(receiver_of(node), scope, depth - 1) if method_of(node) in _KEEP_DTYPE else None


def mentions_mps(tree: ast.AST, scope: Scope) -> bool:
    """Return whether some code names MPS, or torch's accelerator. Comments and docstrings do not count."""
    return any(
        literal_device(node, scope) == "mps"
        or (isinstance(node, ast.Attribute) and node.attr in ("is_mps", "has_mps"))
        or not {"mps", "accelerator"}.isdisjoint(scope.imported_name(node).split("."))
        for node in ast.walk(tree)
    )
