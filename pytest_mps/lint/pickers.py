"""The rule for code that picks CUDA or else the CPU, and never MPS."""

import ast
from collections.abc import Iterator, Sequence

from pytest_mps.findings.scopes import Function, Scope, statements_in
from pytest_mps.findings.source import lines_of
from pytest_mps.findings.values import literal_device, mentions_mps
from pytest_mps.lint.conditions import Truth
from pytest_mps.lint.rules import Hit


def check_expression(choice: ast.IfExp, truth: Truth, scope: Scope) -> Iterator[Hit]:
    if _omits_mps([choice.body], [choice.orelse], truth, scope) and not _picks_mps_too(choice, scope):
        yield Hit(choice, "device-picker", "")


def check_statement(choice: ast.If, following: Sequence[ast.stmt], truth: Truth, scope: Scope) -> Iterator[Hit]:
    """Check an `if` whose branches return or assign a device. What follows, or a default, may stand for its `else`."""
    for statement in choice.body:
        if not isinstance(statement, ast.Return | ast.Assign) or not _device(statement.value, scope):
            continue
        if isinstance(statement, ast.Return):
            others = [other.value for other in (*choice.orelse, *following) if isinstance(other, ast.Return)][:1]
        else:
            rivals = (node for node in statements_in(scope.node) if isinstance(node, ast.Assign))
            others = [node.value for node in rivals if node is not statement and _targets(node) & _targets(statement)]
        if _omits_mps([statement.value], others, truth, scope) and not _picks_mps_too(choice, scope):
            yield Hit(choice.test, "device-picker", "")
            return


def _omits_mps(
    if_true: Sequence[ast.expr | None], if_false: Sequence[ast.expr | None], truth: Truth, scope: Scope
) -> bool:
    first, second = ({_device(node, scope) for node in branch} for branch in (if_true, if_false))
    picks = (first == {"cuda"} and "cpu" in second) or (first == {"cpu"} and "cuda" in second and truth is Truth.TRUE)
    # It drops the device that it was asked for, unless that is CUDA.
    drops = truth is Truth.FALSE and first == {"given"} and second == {"cpu"}
    return picks or drops


def _device(node: ast.expr | None, scope: Scope) -> str:
    is_given = isinstance(node, ast.Call) and scope.imported_name(node.func) == "torch.device"
    return literal_device(node, scope) or ("given" if is_given else "")


def _targets(tree: ast.AST) -> set[str]:
    return {ast.dump(target) for node in ast.walk(tree) if isinstance(node, ast.Assign) for target in node.targets}


def _picks_mps_too(choice: ast.If | ast.IfExp, scope: Scope) -> bool:
    """Return whether MPS is named in the same function, or in a module by what sets the same variable."""
    if isinstance(scope.node, Function):
        return mentions_mps(scope.node, scope)
    statements = [node for node in scope.node.body if node not in scope.children]
    around = next((node for node in statements if choice.lineno in lines_of(node)), choice)
    return any(mentions_mps(node, scope) for node in statements if node is around or _targets(node) & _targets(around))
