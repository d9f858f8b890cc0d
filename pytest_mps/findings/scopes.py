"""What the names in a module, class or function stand for, as far as the source alone tells."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
MODULE = "<module>"
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_DEEPEST = 6


class Value(NamedTuple):
    """An expression that a name may stand for, and the scope to read it in."""

    # None if the source does not say, as for a loop's variable or a parameter.
    node: ast.expr | None
    scope: "Scope"
    # It is a parameter, or a parameter's default, so a caller may choose.
    is_parameter: bool = False


def statements_in(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements under `node`, but not those inside a nested function or class."""
    for block in _BLOCKS:
        for statement in getattr(node, block, ()):
            yield statement
            if not isinstance(statement, Definition):
                yield from statements_in(statement)


class Scope:
    """A module, class or function."""

    def __init__(self, node: ast.Module | Definition, parent: "Scope | None" = None) -> None:
        self.node = node
        self.parent = parent
        self.module: Scope = parent.module if parent else self
        name = getattr(node, "name", MODULE)
        self.name: str = f"{parent.name}.{name}" if parent and parent.parent else name
        self.imports: dict[str, str] = {}
        self.children: dict[ast.AST, Scope] = {}
        for statement in statements_in(node):
            if isinstance(statement, Definition):
                self.children[statement] = Scope(statement, self)
            elif isinstance(statement, ast.Import):
                for alias in statement.names:
                    first = alias.name.partition(".")[0]
                    self.imports[alias.asname or first] = alias.name if alias.asname else first
            elif isinstance(statement, ast.ImportFrom):
                package = "." * statement.level + (statement.module or "")
                self.imports |= {alias.asname or alias.name: f"{package}.{alias.name}" for alias in statement.names}

    def descendants(self) -> Iterator["Scope"]:
        for child in self.children.values():
            yield child
            yield from child.descendants()

    @cached_property
    def bindings(self) -> dict[str, list[Value]]:
        """The values of each variable, and under keys such as `self.x` those of attributes."""
        found: dict[str, list[Value]] = defaultdict(list)
        if isinstance(self.node, Function) and self.parent:
            for name, default in _parameters(self.node.args):
                found[name].append(Value(default, self.parent if default else self, is_parameter=True))
        for statement in statements_in(self.node):
            for target, value in _assignments(statement):
                if isinstance(target, ast.Name):
                    found[target.id].append(Value(value, self))
                elif isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
                    found[f"{target.value.id}.{target.attr}"].append(Value(value, self))
        return dict(found)

    def _visible(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            if scope is self or not isinstance(scope.node, ast.ClassDef):
                yield scope
            scope = scope.parent

    def imported_name(self, node: ast.AST | None, depth: int = _DEEPEST) -> str:
        """Return the full name of something imported, such as "torch.cuda.synchronize". Empty if it is not that."""
        if isinstance(node, ast.Attribute):
            owner = self.imported_name(node.value, depth)
            return owner and f"{owner}.{node.attr}"
        for scope in self._visible() if isinstance(node, ast.Name) and depth else ():
            assert isinstance(node, ast.Name)
            if node.id in scope.imports:
                return scope.imports[node.id]
            if values := scope.bindings.get(node.id):
                is_alias = len(values) == 1 and not values[0].is_parameter
                return scope.imported_name(values[0].node, depth - 1) if is_alias else ""
        return ""

    def assigned(self, node: ast.AST | None) -> list[Value]:
        """Return what is assigned to a variable or to an attribute of `self`. Empty if that is not in this file."""
        if isinstance(node, ast.Name):
            return next((scope.bindings[node.id] for scope in self._visible() if node.id in scope.bindings), [])
        if not (isinstance(node, ast.Attribute) and (owner := self.parent) and isinstance(owner.node, ast.ClassDef)):
            return []
        if (first := next(iter(self.bindings), "")) != getattr(node.value, "id", None):
            return []
        of_class = (value._replace(is_parameter=True) for value in owner.bindings.get(node.attr, ()))
        methods = owner.children.values()
        return [*of_class, *(value for method in methods for value in method.bindings.get(f"{first}.{node.attr}", ()))]

    def values(self, node: Any, depth: int = _DEEPEST) -> list[Value]:
        """Return all that an expression may stand for, with variables replaced by what is assigned to them."""
        if not (assigned := self.assigned(node)):
            return [Value(node, self)]
        if not depth:
            return [Value(None, self)]
        return [
            value._replace(is_parameter=value.is_parameter or step.is_parameter)
            for step in assigned[:_DEEPEST]
            for value in step.scope.values(step.node, depth - 1 if len(assigned) == 1 else depth // 2)
        ] + [Value(None, self)] * (len(assigned) > _DEEPEST)

    def function_named(self, node: ast.AST) -> "Scope | None":
        """Return the function of this module that a name stands for."""
        name = getattr(node, "id", None)
        return next((child for child in self.module.children.values() if child.name == name), None)


def _parameters(arguments: ast.arguments) -> Iterator[tuple[str, ast.expr | None]]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
    for argument, default in zip([*positional, *arguments.kwonlyargs], defaults, strict=True):
        yield argument.arg, default
    yield from ((argument.arg, None) for argument in (arguments.vararg, arguments.kwarg) if argument)


def _assignments(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    match statement:
        case ast.Assign():
            for target in statement.targets:
                yield from _unpacked(target, statement.value)
        case ast.AnnAssign(value=value) if value:
            yield statement.target, value
        case ast.AugAssign() | ast.For() | ast.AsyncFor():
            yield from _unpacked(statement.target, None)
        case ast.With() | ast.AsyncWith():
            yield from ((item.optional_vars, None) for item in statement.items if item.optional_vars)


def _unpacked(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    values = value.elts if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts) else None
    for position, part in enumerate(target.elts):
        yield from _unpacked(part, values[position] if values else None)
