"""Whether a tensor is on the device, as far as the source tells."""

import ast
from enum import Enum, auto

from pytest_mps.findings.scopes import Scope, Value
from pytest_mps.findings.values import device_values, float64_dtype, keyword, literal_device, method_of, receiver_of

_ON_THE_HOST = ("cpu", "numpy", "tolist", "item")
_FACTORIES = {
    *(f"torch.{name}" for name in ("arange", "as_tensor", "empty", "eye", "from_numpy", "full", "linspace")),
    *(f"torch.{name}" for name in ("logspace", "ones", "rand", "randint", "randn", "randperm", "tensor", "zeros")),
    *(f"torch.{name}_window" for name in ("hann", "hamming", "blackman", "kaiser", "bartlett")),
}
_DEEPEST = 5


class Place(Enum):
    """Where a tensor is when a Mac's user has put the inputs on MPS."""

    CPU = auto()
    DEVICE = auto()
    UNKNOWN = auto()


def _agreed(places: set[Place]) -> Place:
    return Place.CPU if Place.CPU in places else places.pop() if len(places) == 1 else Place.UNKNOWN


def device_argument(call: ast.Call, scope: Scope) -> ast.expr | None:
    """Return the argument that names a call's device."""
    first = next(iter(call.args), None) if method_of(call) == "to" else None
    is_device = first is not None and (len(call.args) > 1 or keyword(call, "dtype") or _is_a_device(first, scope))
    return keyword(call, "device") or (first if is_device and not float64_dtype(first, scope) else None)


def _is_a_device(node: ast.expr, scope: Scope) -> bool:
    """Return whether the one argument of `.to()` is a device, and not a dtype or a tensor."""
    return any(getattr(node, field, None) == "device" for field in ("id", "attr")) or any(
        literal_device(value.node, value.scope) or getattr(value.node, "attr", None) == "device"
        for value in device_values(node, scope)
    )


def place_of_device(node: ast.expr, scope: Scope, depth: int = _DEEPEST) -> Place:
    return _agreed({_place_of_value(value, depth) for value in device_values(node, scope)})


def _place_of_value(value: Value, depth: int) -> Place:
    node, scope, is_parameter = value
    if is_parameter or literal_device(node, scope) == "mps":
        return Place.DEVICE
    if isinstance(node, ast.Attribute) and node.attr == "device":
        return Place.CPU if place_of_tensor(node.value, scope, depth - 1) is Place.CPU else Place.DEVICE
    if isinstance(node, ast.IfExp):
        devices = {literal_device(branch, scope) for branch in (node.body, node.orelse)}
        return Place.DEVICE if "mps" in devices else Place.CPU if "cpu" in devices else Place.UNKNOWN
    return Place.CPU if literal_device(node, scope) else Place.UNKNOWN


def place_of_tensor(node: ast.expr | None, scope: Scope, depth: int = _DEEPEST) -> Place:
    """Return where a tensor is. A module's `forward` is given tensors on the device."""
    if depth <= 0:
        return Place.UNKNOWN
    match node:
        case ast.Name():
            places = set()
            for value in scope.assigned(node)[:_DEEPEST]:
                if value.is_parameter:
                    places.add(Place.DEVICE if scope.name.endswith(".forward") else Place.UNKNOWN)
                # `x = x * 2` leaves it where it was.
                elif (place := place_of_tensor(value.node, value.scope, depth - 2)) is not Place.UNKNOWN:
                    places.add(place)
            return _agreed(places)
        case ast.Subscript() | ast.Attribute(attr="T" | "mT" | "real" | "imag" | "data"):
            return place_of_tensor(node.value, scope, depth)
        case ast.UnaryOp():
            return place_of_tensor(node.operand, scope, depth)
        case ast.BinOp():
            return _of_inputs([node.left, node.right], scope, depth)
        case ast.Call():
            return place_of_result(node, scope, depth)
    return Place.UNKNOWN


def place_of_result(call: ast.Call, scope: Scope, depth: int = _DEEPEST) -> Place:
    """Return where a call computes."""
    name = scope.imported_name(call.func)
    if method_of(call) in _ON_THE_HOST or name.startswith("numpy."):
        return Place.CPU
    if device := device_argument(call, scope):
        return place_of_device(device, scope, depth)
    if name in _FACTORIES:
        copies = name.endswith("tensor") and call.args and not isinstance(call.args[0], ast.Constant | ast.List)
        return Place.UNKNOWN if copies or keyword(call, None) else Place.CPU
    if name.startswith("torch."):
        return _of_inputs(call.args, scope, depth)
    return place_of_tensor(receiver_of(call), scope, depth)


def _of_inputs(inputs: list[ast.expr], scope: Scope, depth: int) -> Place:
    places = {place_of_tensor(node, scope, depth - 1) for node in inputs}
    return next((place for place in (Place.DEVICE, Place.CPU) if place in places), Place.UNKNOWN)
