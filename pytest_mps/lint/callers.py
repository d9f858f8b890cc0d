"""Whether a Mac reaches a function or module, judged by how the rest of the project calls or imports it."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from pytest_mps.findings.scopes import Scope
from pytest_mps.lint.conditions import Reach
from pytest_mps.lint.walk import Walk, module_key
from pytest_mps.model.kinds import CUDA_PACKAGES

_CALLERS_FOLLOWED = 4


class Callers:
    """Tells whether a scope is used unguarded anywhere. Uses are matched by name alone, which errs towards yes."""

    def __init__(self, walks: dict[str, Walk], packages: Collection[Path]) -> None:
        self._uses: dict[str, list[tuple[Scope, Reach]]] = defaultdict(list)
        self._names_of_modules: dict[Scope, str] = {}
        # The modules that belong to a backend for CUDA, each with that backend's name.
        self._backends: dict[Scope, str] = {}
        self._known: dict[tuple[Scope, int], Reach] = {}
        for filename, walk in walks.items():
            path = Path(filename)
            self._names_of_modules[walk.module] = path.parent.name if path.stem == "__init__" else path.stem
            if backend := _backend_of(path, packages):
                self._backends[walk.module] = backend
            for (name, scope), reach in walk.uses.items():
                self._uses[name].append((scope, reach))

    def reach(self, scope: Scope, depth: int = _CALLERS_FOLLOWED) -> Reach:
        """Return the reach of a scope's first line. What the project never uses is there for its users."""
        if depth and (scope, depth) not in self._known:
            outer = self.reach(scope.parent, depth) if scope.parent else Reach.SURELY
            self._known[scope, depth] = min([outer, *self._best_uses(scope, depth)])
        return self._known.get((scope, depth), Reach.SURELY)

    def _best_uses(self, scope: Scope, depth: int) -> Iterator[Reach]:
        def reaches(name: str) -> Iterator[tuple[Scope, Reach]]:
            users = ((user, reach) for user, reach in self._uses[name] if user is not scope)
            return ((user, min(reach, self.reach(user, depth - 1))) for user, reach in users)

        name = scope.name.rpartition(".")[2] if scope.parent else module_key(self._names_of_modules[scope])
        # torch and Python call these themselves.
        if scope.parent is None or not (name in ("forward", "backward") or name.endswith("__")):
            yield max((reach for _, reach in reaches(name)), default=Reach.SURELY)
        # A user who imports a backend for CUDA has asked for it.
        if backend := self._backends.get(scope):
            from_outside = (reach for user, reach in reaches(module_key(backend)) if user.module not in self._backends)
            yield max(from_outside, default=Reach.MAYBE)


def _backend_of(path: Path, packages: Collection[Path]) -> str:
    """Return the outermost module around a file that is named for CUDA or one of its packages, as `triton_ops` is."""
    top = next((package for package in packages if path.is_relative_to(package)), path)
    names = path.with_suffix("").relative_to(top).parts if top != path else ()
    return next((name for name in names if any(f"_{word}_" in f"_{name}_" for word in ("cuda", *CUDA_PACKAGES))), "")
