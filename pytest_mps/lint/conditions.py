"""How a condition comes out on a Mac whose tensors are on MPS, and so whether the code under it runs."""

import ast
from enum import Enum, IntEnum, auto

from pytest_mps.findings.scopes import Scope, statements_in
from pytest_mps.findings.values import literal_device, method_of

_FALSE = frozenset(
    (
        *(f"torch.cuda.{name}" for name in ("is_available", "is_initialized", "is_bf16_supported", "device_count")),
        *("torch.backends.cuda.is_built", "torch.backends.cudnn.is_available", "torch.version.cuda", "torch.has_cuda"),
        *("torch.version.hip", "torch.xpu.is_available", "typing.TYPE_CHECKING", "typing_extensions.TYPE_CHECKING"),
    )
)
_TRUE = frozenset(("torch.backends.mps.is_available", "torch.backends.mps.is_built", "torch.mps.is_available"))
_ATTRIBUTES = {"is_cuda": False, "is_cpu": False, "is_mps": True}
_PLATFORMS = {"darwin": True, "linux": False, "win32": False, "windows": False}
_ABOUT_DATA = ("isinstance", "len", "callable")
_DEEPEST = 4


class Truth(Enum):
    """What is known of a condition."""

    TRUE = auto()
    FALSE = auto()
    # It is about the data, such as `mask is None`, so a Mac takes both branches.
    EITHER = auto()
    # It is a flag that we cannot see into, and so may be a test for CUDA.
    UNKNOWN = auto()

    @classmethod
    def of(cls, value: bool) -> "Truth":
        return cls.TRUE if value else cls.FALSE

    def negated(self) -> "Truth":
        return {Truth.TRUE: Truth.FALSE, Truth.FALSE: Truth.TRUE}.get(self, self)


class Reach(IntEnum):
    """Whether a Mac runs some code."""

    NEVER = 0
    MAYBE = 1
    SURELY = 2

    def under(self, truth: Truth) -> "Reach":
        return min(self, {Truth.FALSE: Reach.NEVER, Truth.UNKNOWN: Reach.MAYBE}.get(truth, Reach.SURELY))


def truth_of(node: ast.expr | None, scope: Scope, depth: int = _DEEPEST) -> Truth:
    """Return how a condition comes out on a Mac."""
    match node:
        case _ if not depth:
            return Truth.UNKNOWN
        case ast.UnaryOp(op=ast.Not()):
            return truth_of(node.operand, scope, depth).negated()
        case ast.BoolOp():
            truths = {truth_of(value, scope, depth) for value in node.values}
            deciding = Truth.of(isinstance(node.op, ast.Or))
            return next(t for t in (deciding, Truth.UNKNOWN, Truth.EITHER, deciding.negated()) if t in truths)
        case ast.Compare(ops=[operator], comparators=[right]):
            return _comparison(node.left, operator, right, scope, depth)
        case ast.Compare():
            return Truth.EITHER
        case ast.Call():
            return _call(node, scope, depth)
        case ast.Attribute() if node.attr in _ATTRIBUTES:
            return Truth.of(_ATTRIBUTES[node.attr])
    if scope.imported_name(node) in _FALSE:
        return Truth.FALSE
    match scope.assigned(node):
        case [value] if not value.is_parameter:
            return truth_of(value.node, value.scope, depth - 1)
    return Truth.UNKNOWN


def has_items(iterable: ast.expr, scope: Scope) -> Truth:
    """Return whether a loop runs. One over a Mac's CUDA devices does not."""
    is_range = isinstance(iterable, ast.Call) and getattr(iterable.func, "id", "") == "range"
    counts = getattr(iterable, "args", ())[:2] if is_range else ()
    return Truth.FALSE if counts and truth_of(counts[-1], scope) is Truth.FALSE else Truth.EITHER


def asks_for_cuda(condition: ast.AST, scope: Scope) -> bool:
    """Return whether a condition, or a variable in it, asks if the machine has CUDA."""
    parts = (value for node in ast.walk(condition) if isinstance(node, ast.expr) for value in scope.values(node))
    names = (value.scope.imported_name(node) for value in parts if value.node for node in ast.walk(value.node))
    return any(name in ("torch.cuda.is_available", "torch.cuda.device_count") for name in names)


def _call(call: ast.Call, scope: Scope, depth: int) -> Truth:
    name = scope.imported_name(call.func)
    if name in _FALSE or name in _TRUE:
        return Truth.of(name in _TRUE)
    if method_of(call) == "startswith" and call.args and (answer := _names_this_mac(call.args[0], scope)) is not None:
        return Truth.of(answer)
    if name == "torch.is_tensor" or getattr(call.func, "id", "") in _ABOUT_DATA or method_of(call) in ("any", "all"):
        return Truth.EITHER
    if function := scope.function_named(call.func):
        returned = (node.value for node in statements_in(function.node) if isinstance(node, ast.Return))
        if (truths := {truth_of(value, function, depth - 1) for value in returned}) in ({Truth.TRUE}, {Truth.FALSE}):
            return truths.pop()
    return Truth.UNKNOWN


def _comparison(left: ast.expr, operator: ast.cmpop, right: ast.expr, scope: Scope, depth: int) -> Truth:
    is_negative = isinstance(operator, ast.NotEq | ast.NotIn | ast.IsNot)
    for side in (right, left):
        if (answer := _names_this_mac(side, scope)) is not None:
            return Truth.of(answer != is_negative)
    if isinstance(right, ast.Constant) and truth_of(left, scope, depth) is Truth.FALSE:
        # The left side is 0 GPUs, or a version of None.
        if isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
            return Truth.of((not right.value) != is_negative)
        return Truth.of(isinstance(operator, ast.Lt | ast.LtE))
    return Truth.EITHER if _is_about_data(left, right, scope) else Truth.UNKNOWN


def _is_about_data(left: ast.expr, right: ast.expr, scope: Scope) -> bool:
    """Return False for what may test a count of GPUs, a dtype, a backend's name or an optional import."""
    if isinstance(right, ast.Constant) and right.value is None:
        return not scope.imported_name(left)
    return any(
        getattr(node, "attr", None) in ("shape", "ndim", "dim", "size", "numel") or getattr(node, "id", None) == "len"
        for side in (left, right)
        for node in ast.walk(side)
    )


def _names_this_mac(node: ast.expr, scope: Scope) -> bool | None:
    """Return whether some devices or platforms include the Mac's. None if `node` names none."""
    values = scope.values(node)
    only = values[0].node if len(values) == 1 and not values[0].is_parameter else None
    answers = []
    for part in only.elts if isinstance(only, ast.Tuple | ast.List | ast.Set) else [only]:
        text = str(part.value).lower() if isinstance(part, ast.Constant) else ""
        if device := literal_device(part, scope):
            answers.append(device == "mps")
        elif text in _PLATFORMS:
            answers.append(_PLATFORMS[text])
    return any(answers) if answers else None
