"""One pass over a file, which applies the rules and tracks whether a Mac would run each node."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any

from pytest_mps.findings.scopes import Definition, Scope
from pytest_mps.findings.source import Source
from pytest_mps.lint import pickers, rules
from pytest_mps.lint.conditions import Reach, Truth, has_items, truth_of
from pytest_mps.lint.rules import Hit

_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)


class Walk:
    """Holds a file's hits, each with its scope and reach, and the names that the file calls or imports."""

    def __init__(self, source: Source) -> None:
        self.hits: list[tuple[Hit, Scope, Reach]] = []
        # For each name, the scopes that call or import it, with the best reach in each.
        self.uses: dict[tuple[str, Scope], Reach] = {}
        # For each name, the first line that may call it on a Mac.
        self.first_calls: dict[str, int] = {}
        self.module = self._scope = source.scope
        self._block(source.tree.body, Reach.SURELY)

    def _keep(self, hits: Iterable[Hit], reach: Reach) -> None:
        if reach:
            self.hits += ((hit, self._scope, reach) for hit in hits)

    def _use(self, name: str, reach: Reach) -> None:
        self.uses[name, self._scope] = max(reach, self.uses.get((name, self._scope), Reach.NEVER))

    def _block(self, statements: Sequence[ast.stmt], reach: Reach) -> None:
        for position, statement in enumerate(statements):
            if isinstance(statement, ast.If):
                reach = self._if(statement, statements[position + 1 :], reach)
            elif isinstance(statement, ast.Assert):
                reach = Reach.NEVER if truth_of(statement.test, self._scope) is Truth.FALSE else reach
            else:
                self._statement(statement, reach)

    def _if(self, choice: ast.If, following: Sequence[ast.stmt], reach: Reach) -> Reach:
        """Walk an `if`, and return the reach of what follows it."""
        truth = truth_of(choice.test, self._scope)
        self._expression(choice.test, reach)
        self._keep(pickers.check_statement(choice, following, truth, self._scope), reach and Reach.SURELY)
        after = reach
        for branch, taken_if in ((choice.body, truth), (choice.orelse, truth.negated())):
            self._block(branch, reach.under(taken_if))
            # Raising on a flag that we cannot see into is nearly always a check of arguments.
            if branch and isinstance(branch[-1], _LEAVES):
                is_check = taken_if is Truth.UNKNOWN and isinstance(branch[-1], ast.Raise)
                after = after if is_check else after.under(taken_if.negated())
        return after

    def _statement(self, statement: Any, reach: Reach) -> None:
        if isinstance(statement, Definition):
            self._definition(statement, reach)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            self._import(statement, reach)
        else:
            is_guarded = bool(getattr(statement, "handlers", None)) or isinstance(statement, ast.Match)
            is_guarded |= any(self._suppresses(item.context_expr) for item in getattr(statement, "items", ()))
            inner = min(reach, Reach.MAYBE) if is_guarded else reach
            if isinstance(statement, ast.For) and not statement.orelse:
                inner = inner.under(has_items(statement.iter, self._scope))
            for _, value in ast.iter_fields(statement):
                parts = value if isinstance(value, list) else [value]
                if parts and isinstance(parts[0], ast.stmt):
                    self._block(parts, inner)
                for part in parts:
                    if isinstance(part, ast.ExceptHandler | ast.match_case):
                        self._block(part.body, inner)
                    elif isinstance(part, ast.expr | ast.withitem):
                        self._expression(part, reach)

    def _suppresses(self, context: ast.expr) -> bool:
        return self._scope.imported_name(getattr(context, "func", None)) == "contextlib.suppress"

    def _definition(self, definition: Definition, reach: Reach) -> None:
        outer, inner = self._scope, self._scope.children[definition]
        for decorator in definition.decorator_list:
            hits = rules.check_call(decorator, outer) if isinstance(decorator, ast.Call) else ()
            self._keep((hit for hit in hits if hit.rule == "cuda-autocast"), reach)
        if isinstance(definition, ast.ClassDef):
            for base in definition.bases:
                self._use(_last_name(base), reach)
        else:
            for default in filter(None, (*definition.args.defaults, *definition.args.kw_defaults)):
                self._expression(default, reach)
        self._scope = inner
        # Whoever calls a method named `cuda` has asked for CUDA.
        self._block(definition.body, Reach.NEVER if definition.name == "cuda" else reach)
        self._scope = outer

    def _import(self, statement: ast.Import | ast.ImportFrom, reach: Reach) -> None:
        self._keep(rules.check_import(statement), reach)
        package = getattr(statement, "module", None) or ""
        for alias in statement.names:
            for name in f"{package}.{alias.name}".split("."):
                self._use(module_key(name), reach)

    def _expression(self, node: ast.AST, reach: Reach, parent: ast.AST | None = None) -> None:
        if isinstance(node, ast.Name | ast.Constant):
            return
        if isinstance(node, ast.IfExp):
            truth = truth_of(node.test, self._scope)
            self._keep(pickers.check_expression(node, parent, truth, self._scope), reach and Reach.SURELY)
            self._expression(node.test, reach)
            self._expression(node.body, reach.under(truth))
            self._expression(node.orelse, reach.under(truth.negated()))
        elif isinstance(node, ast.BoolOp):
            for value in node.values:
                self._expression(value, reach)
                truth = truth_of(value, self._scope)
                reach = reach.under(truth if isinstance(node.op, ast.And) else truth.negated())
        else:
            if isinstance(node, ast.Call):
                self._use(name := _last_name(node.func), reach)
                if reach:
                    self.first_calls.setdefault(name, node.lineno)
                self._keep(rules.check_call(node, self._scope), reach)
            for child in ast.iter_child_nodes(node):
                self._expression(child, self._reach_within(node, child, reach), node)

    def _reach_within(self, parent: ast.AST, child: ast.AST, reach: Reach) -> Reach:
        """Return less for a lambda's body and under a comprehension's conditions."""
        if isinstance(parent, ast.Lambda):
            return min(reach, Reach.MAYBE)
        for generator in () if isinstance(child, ast.comprehension) else getattr(parent, "generators", ()):
            reach = reach.under(has_items(generator.iter, self._scope))
            for condition in generator.ifs:
                reach = reach.under(truth_of(condition, self._scope))
        return reach


def module_key(name: str) -> str:
    """Return the name under which the imports of a module are noted."""
    return f"import {name}"


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
