"""The rule for code that picks CUDA or else the CPU, and never MPS."""

import ast
from collections.abc import Iterator, Sequence

from pytest_mps.findings.scopes import Function, Scope, statements_in
from pytest_mps.findings.source import lines_of
from pytest_mps.findings.values import literal_device, mentions_mps
from pytest_mps.lint.conditions import Truth, asks_for_cuda
from pytest_mps.lint.rules import Hit

Values = Sequence[ast.expr | None]


def check_expression(choice: ast.IfExp, parent: ast.AST | None, truth: Truth, scope: Scope) -> Iterator[Hit]:
    # Weights that are loaded to the CPU are then copied to wherever their model is.
    is_for_loading = isinstance(parent, ast.keyword) and parent.arg == "map_location"
    if not is_for_loading and _omits_mps(choice, [choice.body], [choice.orelse], truth, scope):
        yield Hit(choice, "device-picker", "")


def check_statement(choice: ast.If, following: Sequence[ast.stmt], truth: Truth, scope: Scope) -> Iterator[Hit]:
    """Check an `if` whose branches return or assign a device. What follows, or a default, may stand for its `else`."""
    for statement in choice.body:
        if isinstance(statement, ast.Return):
            rest = statements_in(ast.Module([*choice.orelse, *following], []))
            others = [other.value for other in rest if isinstance(other, ast.Return)]
        elif isinstance(statement, ast.Assign):
            others = _rivals(statement, scope) if literal_device(statement.value, scope) or truth is Truth.FALSE else []
        else:
            continue
        if _omits_mps(choice, [statement.value], others, truth, scope):
            yield Hit(choice.test, "device-picker", "")
            return


def _rivals(assignment: ast.Assign, scope: Scope) -> list[ast.expr | None]:
    """Return what else its target is set to: by a parameter's default, or by another statement of the same scope."""
    bound = scope.bindings.get(getattr(assignment.targets[0], "id", ""), ())
    others = (node for node in statements_in(scope.node) if isinstance(node, ast.Assign) and node is not assignment)
    targets = _targets(assignment)
    return [*(v.node for v in bound if v.is_parameter), *(node.value for node in others if _targets(node) & targets)]


def _omits_mps(choice: ast.If | ast.IfExp, if_true: Values, if_false: Values, truth: Truth, scope: Scope) -> bool:
    first, second = ({literal_device(node, scope) for node in branch} for branch in (if_true, if_false))
    if first == {"cpu"}:
        if truth is Truth.TRUE:
            picks = "cuda" in second or (_may_be_devices(if_false, scope) and asks_for_cuda(choice.test, scope))
        else:
            # It falls back from a CUDA that it has chosen itself.
            starts = {literal_device(value.node, value.scope) for node in if_false for value in scope.values(node)}
            picks = "cuda" in starts and asks_for_cuda(choice.test, scope)
    elif "cpu" in second:
        # Whatever it was asked for, or calls the GPU, a Mac gets the CPU.
        drops = truth is Truth.FALSE and _may_be_devices(if_true, scope) and asks_for_cuda(choice.test, scope)
        picks = first == {"cuda"} or drops
    else:
        return False
    return picks and not _picks_mps_too(choice, scope)


def _may_be_devices(values: Values, scope: Scope) -> bool:
    """Return False for None and for a function, which `map_location` takes to leave tensors where they were."""
    given = (node for node in values if node and getattr(node, "value", True) is not None)
    return any(not isinstance(node, ast.Lambda) and literal_device(node, scope) != "cpu" for node in given)


def _targets(tree: ast.AST) -> set[str]:
    return {ast.dump(target) for node in ast.walk(tree) if isinstance(node, ast.Assign) for target in node.targets}


def _picks_mps_too(choice: ast.If | ast.IfExp, scope: Scope) -> bool:
    """Return whether MPS is named in the same function, or in a module by what sets the same variable."""
    if isinstance(scope.node, Function):
        return mentions_mps(scope.node, scope)
    statements = [node for node in scope.node.body if node not in scope.children]
    around = next((node for node in statements if choice.lineno in lines_of(node)), choice)
    return any(mentions_mps(node, scope) for node in statements if node is around or _targets(node) & _targets(around))
