"""Acting at the moment when someone else imports torch, so that they can still set its variables first."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def around_torch_import(context: Callable[[], AbstractContextManager[None]]) -> None:
    """Have torch's first import run within `context()`."""
    sys.meta_path.insert(0, _TorchImport(context))


def once_torch_is_loaded(action: Callable[[], object]) -> None:
    @contextmanager
    def afterwards() -> Any:
        yield
        action()

    if "torch" in sys.modules:
        action()
    else:
        around_torch_import(afterwards)


class _TorchImport(Loader):
    def __init__(self, context: Callable[[], AbstractContextManager[None]]) -> None:
        self._context = context
        self._finding = False
        self._real: Any = None

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._finding:
            return None
        self._finding = True
        try:
            spec = find_spec(name)
        finally:
            self._finding = False
        if spec is not None:
            self._real, spec.loader = spec.loader, self
        return spec

    def __getattr__(self, name: str) -> Any:
        """Act as the real loader, for someone who looks torch up without importing it."""
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._real
        with self._context():
            self._real.exec_module(module)
