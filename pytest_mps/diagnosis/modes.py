"""Dispatch modes that reach every thread."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import torch

from pytest_mps.compat.torch import OpOverload, TorchDispatchMode, dispatch_key_enabled, never_compile
from pytest_mps.system.threads import wrap_new_threads

# Runs an operator, given the operator, its positional and its keyword arguments.
Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


def with_autograd(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that autograd works in it. torch calls a handler from below autograd."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with dispatch_key_enabled("AutogradFunctionality"), dispatch_key_enabled("ADInplaceOrView"), torch.no_grad():
            return function(*args, **kwargs)

    return call


def intercept_operators(handler: Handler) -> Callable[[], None]:
    """Give `handler` each operator of this thread and of new ones, until the returned function is called."""
    pid, active = os.getpid(), [True]
    base: Any = TorchDispatchMode

    class Mode(base):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Or the first operator would import the compiler.

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # Or torch.compile would compile nothing, and fail if it is asked for a full graph.

        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            __tracebackhide__ = True
            # Under a mode torch ignores the bits of conjugate and negative views, also inside its own kernels.
            with dispatch_key_enabled("Conjugate"), dispatch_key_enabled("Negative"):
                # A DataLoader's forked workers inherit the mode, but their operators are not this process's.
                if active and os.getpid() == pid and isinstance(operator, OpOverload):
                    if not torch.is_anomaly_enabled():
                        torch.set_anomaly_enabled(True, False)  # Lightning switches it off as it starts.
                    return handler(operator, args, kwargs or {})
                return operator(*args, **(kwargs or {}))

    never_compile(Mode.__torch_dispatch__)
    # Anomaly mode makes each autograd node keep its forward stack.
    was_anomalous = torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()
    torch.set_anomaly_enabled(True, all(was_anomalous))
    unwrap_threads = wrap_new_threads(lambda thread: Mode())
    mode = Mode().__enter__()

    def stop() -> None:
        active.clear()
        mode.__exit__(None, None, None)
        unwrap_threads()
        torch.set_anomaly_enabled(*was_anomalous)

    return stop


def synchronize(tensors: Iterable[torch.Tensor]) -> None:
    for device in {tensor.device for tensor in tensors}:
        if device.type == "mps":
            torch.mps.synchronize()
        elif device.type in ("cuda", "xpu"):
            getattr(torch, device.type).synchronize(device)
