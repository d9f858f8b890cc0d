"""The lint's rules. Each takes a node and its scope, and yields what would break if a Mac ran that node."""

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_mps.findings import values
from pytest_mps.findings.kernels import lacking_functions
from pytest_mps.findings.scopes import Scope, Value
from pytest_mps.findings.values import keyword, literal_device, method_of, receiver_of
from pytest_mps.lint.placement import Place, device_argument, place_of_device, place_of_result
from pytest_mps.model.kinds import CUDA_PACKAGES, FLOAT64_FIX
from pytest_mps.model.releases import Release

# These raise without CUDA. Most others, such as `empty_cache` and `manual_seed`, do nothing. Each has what to write.
CUDA_CALLS = {
    **dict.fromkeys(("synchronize", "current_stream"), "torch.accelerator.{}()"),
    **dict.fromkeys(("Event", "Stream"), "torch.{}()"),
    **dict.fromkeys(("current_device", "device", "set_device", "default_stream", "get_rng_state", "init"), ""),
    **dict.fromkeys(("get_device_name", "get_device_capability", "get_device_properties", "mem_get_info"), ""),
    **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated", "ipc_collect", "CUDAGraph"), ""),
    **dict.fromkeys(("is_current_stream_capturing", "nvtx.range_push", "nvtx.range_pop", "nvtx.mark"), ""),
}
_TAKE_A_DEVICE = ("torch.Generator", "torch.set_default_device", "torch.set_default_tensor_type")
_AUTOCASTS = ("torch.autocast", "torch.amp.autocast", "torch.amp.autocast_mode.autocast")
_CUDA_AUTOCASTS = ("torch.cuda.amp.autocast", "torch.cuda.amp.autocast_mode.autocast")
_SHOWN_CHARS = 60


class Hit(NamedTuple):
    """What a rule has found."""

    node: Any
    rule: str
    note: str
    fix: str = ""
    # If not, it is a suspicion even where a Mac is sure to run it.
    is_certain: bool = True
    op: str = ""
    # A node elsewhere that has a part in it, and what happens there.
    origin: tuple[Any, str] | None = None
    # Those of torch in which it holds, if it depends on them.
    releases: frozenset[Release] = frozenset()


def _code(node: ast.expr | None) -> str:
    """Return an expression as code for advice, or a stand-in if it is long."""
    is_simple = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
    return text if node and is_simple and len(text := ast.unparse(node)) <= _SHOWN_CHARS else "x"


def check_call(call: ast.Call, scope: Scope) -> Iterator[Hit]:
    name = scope.imported_name(call.func)
    if not name.startswith(("numpy.", "torch.library.")):
        for rule in (_cuda_call, _cuda_argument, _cuda_option, _autocast, _load, _float64, _missing_operator):
            yield from rule(call, name, scope)


def _cuda_call(call: ast.Call, name: str, scope: Scope) -> Iterator[Hit]:
    if method_of(call) == "cuda" and not name.startswith("torch."):
        # A caller that passes the index of a GPU has asked for CUDA.
        is_fixed = all(isinstance(node, ast.Constant) for node in call.args) and not keyword(call, "device", None)
        fix = f"Take the device from an input or from the caller: {_code(receiver_of(call))}.to(device)"
        yield Hit(call, "hard-coded-cuda", ".cuda() raises on a Mac.", fix, is_fixed)
    elif name.startswith("torch.cuda.") and (short := name.removeprefix("torch.cuda.")) in CUDA_CALLS:
        instead = f"Write {CUDA_CALLS[short].format(short)}, or call" if CUDA_CALLS[short] else "Call"
        yield Hit(call, "hard-coded-cuda", f"{name}() raises on a Mac.", f"{instead} it only if x.is_cuda.")
    elif name.startswith("torch.cuda.") and literal_device(call.func, scope):
        yield Hit(call, "hard-coded-cuda", f"{name} raises on a Mac.", "Write torch.tensor(data, device=x.device).")


def _cuda_argument(call: ast.Call, name: str, scope: Scope) -> Iterator[Hit]:
    takes_one_first = name in _TAKE_A_DEVICE or method_of(call) in ("to", "type")
    given = keyword(call, "device", "map_location") or (call.args[0] if takes_one_first and call.args else None)
    found = list(values.device_values(given, scope)) if given else []
    if found and all(literal_device(value.node, value.scope) == "cuda" for value in found):
        # One constant is one finding, however many calls use it.
        first = found[0]
        if first.is_parameter:
            note, fix = "The default device is CUDA, which a Mac lacks.", "Default to None, and then use x.device."
        else:
            note, fix = "The device is always CUDA, which a Mac lacks.", "Take it from an input: device=x.device"
        origin = (call, "It is used at") if first.node not in list(ast.walk(call)) else None
        yield Hit(first.node, "hard-coded-cuda", note, fix, origin=origin)


def _cuda_option(call: ast.Call, name: str, scope: Scope) -> Iterator[Hit]:
    is_option = method_of(call) == "add_argument" or name in ("click.option", "typer.Option")
    if is_option and literal_device(default := keyword(call, "default"), scope) == "cuda":
        fix = "Default to None, and then use torch.accelerator.current_accelerator(check_available=True)."
        yield Hit(default, "hard-coded-cuda", "The option's default is CUDA, which a Mac lacks.", fix)


def _autocast(call: ast.Call, name: str, scope: Scope) -> Iterator[Hit]:
    device = keyword(call, "device_type") or next(iter(call.args), None)
    casts_inputs = keyword(call, "cast_inputs") is not None
    takes_device = name in _AUTOCASTS or (name == "torch.amp.custom_fwd" and casts_inputs)
    is_for_cuda = name in _CUDA_AUTOCASTS or (name == "torch.cuda.amp.custom_fwd" and casts_inputs)
    if (is_for_cuda or (takes_device and values.is_always("cuda", device, scope))) and not _knows_mps(scope):
        enabled = keyword(call, "enabled")
        if casts_inputs or (isinstance(enabled, ast.Constant) and not enabled.value):
            fix = "Name the tensor's device: with torch.autocast(x.device.type, enabled=False):"
            yield Hit(call, "cuda-autocast", "Under autocast on MPS, this code still runs in half precision.", fix)
        else:
            yield Hit(call, "cuda-autocast", "On a Mac this code runs without autocast.")


def _load(call: ast.Call, name: str, scope: Scope) -> Iterator[Hit]:
    if name == "torch.load" and len(call.args) < 2 and not keyword(call, "map_location", None):
        yield Hit(call, "load-location", "torch.load has no map_location.", is_certain=False)


def _float64(call: ast.Call, name: str, scope: Scope) -> Iterator[Hit]:
    spelled, place = _float64_in(call, name, scope)
    if spelled and place is not Place.CPU and not _knows_mps(scope):
        origin = None if spelled.node in list(ast.walk(call)) else (spelled.node, "The float64 comes from")
        yield Hit(call, "unsupported-dtype", "MPS has no float64.", FLOAT64_FIX, place is Place.DEVICE, origin=origin)


def _float64_in(call: ast.Call, name: str, scope: Scope) -> tuple[Value | None, Place]:
    """Return where float64 is spelled, if the call makes or moves some, and where the result is."""
    if name and not name.startswith("torch."):
        return None, Place.CPU
    if method_of(call) == "register_buffer" and len(call.args) > 1:
        # A module that overrides `_apply` decides itself how its buffers move.
        moves_itself = scope.parent and any(child.name.endswith("._apply") for child in scope.parent.children.values())
        return values.float64_data(call.args[1], scope), Place.CPU if moves_itself else Place.DEVICE
    if spelled := values.asks_for_float64(call, scope):
        return spelled, place_of_result(call, scope) if name or method_of(call) else Place.UNKNOWN
    if (device := device_argument(call, scope)) and not keyword(call, "dtype") and len(call.args) < 2:
        data = receiver_of(call) if method_of(call) == "to" else call
        # Data that was on the device already has its own finding.
        if not isinstance(data, ast.Call) or data is call or place_of_result(data, scope) is not Place.DEVICE:
            return values.float64_data(data, scope), place_of_device(device, scope)
    return None, Place.CPU


def _missing_operator(call: ast.Call, name: str, scope: Scope) -> Iterator[Hit]:
    op, releases = lacking_functions().get(name or f"Tensor.{method_of(call)}", ("", frozenset()))
    if op and (place := place_of_result(call, scope)) is not Place.CPU and not _knows_mps(scope):
        yield Hit(call, "missing-op", "", is_certain=place is Place.DEVICE, op=op, releases=releases)


def _knows_mps(scope: Scope) -> bool:
    """Return whether a function tests for MPS anywhere, and so has been written with a Mac in mind."""
    return scope.parent is not None and values.mentions_mps(scope.node, scope)


def check_import(statement: ast.Import | ast.ImportFrom) -> Iterator[Hit]:
    if isinstance(statement, ast.Import):
        modules = [alias.name for alias in statement.names]
    else:
        modules = [] if statement.level else [statement.module or ""]
    for package in {module.partition(".")[0] for module in modules}.intersection(CUDA_PACKAGES):
        yield Hit(statement, "cuda-package", f"{package} cannot be installed on a Mac.", op=package)
