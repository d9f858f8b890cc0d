"""From live arguments and frames to a Call. Runs under a dispatch mode, in the process that runs the operator."""

import math
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from pytest_mps.compat.torch import current_autograd_node, dispatch_dump, is_zero_tensor, schema_of, storage_address
from pytest_mps.diagnosis.calls import Argument, OperatorCall
from pytest_mps.findings.project import Project, is_runner
from pytest_mps.model.finding import DEPENDENCY

_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_PROJECT = Project(Path.cwd())
_FRAME = re.compile(r'\s*File "(.*)", line (\d+), in (.*)')


def name_of(operator: Any) -> str:
    schema = schema_of(operator)
    return str(schema.name) + (f".{schema.overload_name}" if schema.overload_name else "")


def named_arguments(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {**{a.name: value for a, value in zip(schema_of(operator).arguments, args, strict=False)}, **kwargs}


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for element in value for tensor in tensors_in(element)] if isinstance(value, list | tuple) else []


def is_plain(tensor: torch.Tensor) -> bool:
    ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not is_zero_tensor(tensor)
    return ordinary and tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def describe_call(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> OperatorCall:
    storages: dict[int, int] = {}
    arguments = {name: _encode(value, storages) for name, value in named_arguments(operator, args, kwargs).items()}
    frames = ((frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in traceback.walk_stack(None))
    name = name_of(operator)
    return OperatorCall(name, arguments, len(args), _users_line(frames), _forward_line(), imports=_imports(name))


def _encode(value: Any, storages: dict[int, int]) -> Argument:
    if isinstance(value, torch.Tensor):
        if not is_plain(value):
            return None
        return {
            "shape": list(value.shape),
            "strides": list(value.stride()),
            "offset": value.storage_offset(),
            "dtype": str(value.dtype).removeprefix("torch."),
            "device": str(value.device),
            "conj": value.is_conj(),
            "neg": value.is_neg(),
            "storage": storages.setdefault(_storage_key(value), len(storages)),
        }
    if isinstance(value, list | tuple):
        return [_encode(element, storages) for element in value]
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, torch.device):
        return f"torch.device('{value}')"
    if isinstance(value, torch.Generator):
        return "None"
    writable = bool | int | float | complex | str | torch.dtype | torch.layout | torch.memory_format | None
    return repr(value) if isinstance(value, writable) else None


def _storage_key(tensor: torch.Tensor) -> int:
    return hash((storage_address(tensor), tensor.dtype))


def save_values(tensors: Iterable[torch.Tensor], path: Path) -> None:
    """Save each storage as a flat CPU tensor, in the order in which `describe_call` numbers them."""
    storages = {_storage_key(tensor): tensor for tensor in tensors if is_plain(tensor)}
    flat = [torch.empty(0, dtype=t.dtype, device=t.device).set_(t.untyped_storage()) for t in storages.values()]
    torch.save([tensor.cpu() for tensor in flat], path)


def _users_line(frames: Iterable[tuple[str, object, str]]) -> str:
    """Return the innermost frame of the project's own code, or else of a library other than torch."""
    dependency = ""
    for file, line, function in frames:
        if _PROJECT.is_own(file) and not file.startswith("<"):
            return f"{file}:{line} in {function}"
        if _PROJECT[file] == DEPENDENCY:
            dependency = dependency or f"{file}:{line} in {function}"
    return dependency


def _forward_line() -> str:
    """Return the line that made the running autograd node, which anomaly mode keeps."""
    node: Any = current_autograd_node()
    stack = node.metadata.get("traceback_", ()) if node is not None else ()
    return _users_line((m[1], m[2], m[3]) for m in map(_FRAME.match, reversed(stack)) if m)


@cache
def _imports(op: str) -> list[str]:
    """Return guesses at the import that registers an operator, best first. A trial run checks them."""
    namespace, _, name = op.partition(".")[0].partition("::")
    registered = set(re.findall(r"registered at (\S+\.py):\d", dispatch_dump(op)))
    lines = [] if namespace == "aten" else [f"torch.ops.load_library({path!r})" for path in torch.ops.loaded_libraries]
    for module_name, file in _modules(len(sys.modules)):
        if file in registered or (module_name == namespace != "aten"):
            lines.insert(0, _import_line(module_name, file))
        elif not file.startswith(_LIBRARIES) and name in _source_if_it_registers(file):
            lines.append(_import_line(module_name, file))
    return lines


@cache
def _modules(how_many: int) -> list[tuple[str, str]]:
    files = ((name, getattr(module, "__dict__", {}).get("__file__")) for name, module in list(sys.modules.items()))
    return [
        (name, file)
        for name, file in files
        if isinstance(file, str) and not is_runner(file) and name.partition(".")[0] != "torch"
    ]


@cache
def _source_if_it_registers(file: str) -> str:
    try:
        source = Path(file).read_text(encoding="utf-8", errors="replace") if file.endswith(".py") else ""
    except OSError:
        return ""
    return source if "library" in source else ""


def _import_line(module: str, file: str) -> str:
    path = Path(file).absolute()
    module = path.stem if module.startswith("__") else module
    statement = f"import {module}" if all(map(str.isidentifier, module.split("."))) else f"__import__({module!r})"
    if file.startswith(_LIBRARIES):
        return statement
    root = path.parents[min(module.count(".") + (path.stem == "__init__"), len(path.parents) - 1)]
    return f"import sys; sys.path.insert(0, {str(root)!r}); {statement}"
