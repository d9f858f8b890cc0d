"""Every use of a private part of torch, but for what `emulation/runtime.py` adds to it. Importing this loads torch."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = ["TorchDispatchMode", "tree_leaves", "tree_map", "tree_map_only"]

native: Any = torch._C
OpOverload = torch._ops.OpOverload
DisableTorchFunction = torch._C.DisableTorchFunction
set_grad_enabled = torch._C._set_grad_enabled
dispatch_mode_count = torch._C._len_torch_dispatch_stack
in_functorch_transform = torch._C._are_functorch_transforms_active
is_jit_tracing = torch._C._is_tracing
current_autograd_node = torch._C._current_autograd_node
schema_named = torch._C._get_schema
dispatch_dump = torch._C._dispatch_dump
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
has_operator = torch._C._dispatch_has_kernel
# Functions that the audit wraps, each as its owner and its name.
RUN_BACKWARD = torch.autograd, "_engine_run_backward"


def compare_attributes() -> tuple[type, str]:
    """Return the owner and the name of the method by which `assert_close` compares devices."""
    from torch.testing._comparison import TensorLikePair

    return TensorLikePair, "_compare_attributes"


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Return whether functorch or functionalization has wrapped the tensor."""
    return bool(native._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor))


def is_zero_tensor(tensor: torch.Tensor) -> bool:
    return tensor._is_zerotensor()


def storage_address(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def negated_view(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._neg_view()


def schema_of(operator: Any) -> Any:
    return operator._schema


def in_backward_pass() -> bool:
    return bool(native._current_graph_task_id() != -1)


def next_node_number() -> int:
    """Return the number that autograd will give its next node."""
    return int(vars(torch.autograd)["_get_sequence_nr"]())


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def dispatch_key_enabled(name: str) -> Any:
    """Return a context in which a dispatch key that torch has excluded applies again."""
    return native._SetExcludeDispatchKeyGuard(getattr(native.DispatchKey, name), False)


def never_compile(function: Callable[..., Any]) -> None:
    """Do as `torch.compiler.disable` does, without importing the compiler. Old releases skip a mode by themselves."""
    frames = native._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def mps_was_forked() -> bool:
    """Return whether this process is a fork of one that had used Metal."""
    return bool(torch.mps._is_in_bad_fork())


def mps_is_available_now() -> bool:
    """Ask without the cache that `torch.backends.mps.is_available` keeps."""
    return bool(native._mps_is_available())


def is_compiler_error(error: BaseException) -> bool:
    """Return whether an error comes from `torch.compile`, or from code that TorchScript runs."""
    dynamo = getattr(sys.modules.get("torch._dynamo.exc"), "TorchDynamoException", ())
    return isinstance(error, dynamo) or "failed in the TorchScript interpreter" in str(error)
