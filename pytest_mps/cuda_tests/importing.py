"""The import hook that rewrites test code. It writes no bytecode, so a plain run never loads what it has made."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from pytest_mps.compat.pytest import rewrite_asserts_like
from pytest_mps.cuda_tests import stand_in
from pytest_mps.cuda_tests.rewriting import STAND_IN, rewritten
from pytest_mps.model.finding import TEST
from pytest_mps.session.runtest.report_data import project_of

__tracebackhide__ = True


def register(config: pytest.Config, in_audit: bool) -> None:
    """Rewrite test code from now on. Call this before any conftest loads."""
    finder = _Finder(config, in_audit)
    sys.meta_path.insert(0, finder)
    config.add_cleanup(lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None)
    config.pluginmanager.register(finder, "mps-for-cuda")


class _Finder:
    """Lets the other finders find a module, and takes over the loading of test code that mentions CUDA."""

    def __init__(self, config: pytest.Config, in_audit: bool) -> None:
        self._config = config
        self._in_audit = in_audit
        self._finding: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self) -> None:
        """Stay ahead of finders that plugins have added since."""
        sys.meta_path.sort(key=lambda finder: finder is not self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        # Another finder that defers to the rest may ask us in turn.
        if name in self._finding or name.partition(".")[0] in ("torch", "pytest_mps"):
            return None
        self._finding.add(name)
        try:
            others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        finally:
            self._finding.discard(name)
        if spec and spec.has_location and spec.origin and project_of(self._config)[spec.origin] == TEST:
            source = Path(spec.origin).read_bytes()
            if tree := rewritten(source, spec.origin):
                rewrite_asserts_like(spec.loader, tree, source, spec.origin, self._config)
                loader: Any = _Loader(
                    spec.loader, compile(tree, spec.origin, "exec", dont_inherit=True), self._in_audit
                )
                spec.loader = loader
        return spec


class _Loader:
    """Runs rewritten code in place of what the original loader would."""

    def __init__(self, original: Any, code: Any, in_audit: bool) -> None:
        self._original, self._code, self._in_audit = original, code, in_audit

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_original"), name)

    def exec_module(self, module: ModuleType) -> None:
        names = vars(module)
        at_start, names[STAND_IN] = dict(names), stand_in
        try:
            exec(self._code, names)
        except Exception:
            if not self._in_audit:
                raise
            # It needs more of CUDA than a device, such as a package. Its tests must still have their CPU outcomes.
            names.clear()
            names.update(at_start)
            with stand_in.suspended():
                self._original.exec_module(module)
