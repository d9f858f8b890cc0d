"""The rule for code that picks CUDA or else the CPU, and never MPS."""

import ast
from collections.abc import Iterator, Sequence

from pytest_mps.findings.scopes import Scope, statements_in
from pytest_mps.findings.values import literal_device, mentions_mps
from pytest_mps.lint.conditions import Truth
from pytest_mps.lint.rules import Hit


def check_expression(choice: ast.IfExp, truth: Truth, scope: Scope) -> Iterator[Hit]:
    if _omits_mps([choice.body], [choice.orelse], truth, scope):
        yield Hit(choice, "device-picker", "")


def check_statement(choice: ast.If, following: Sequence[ast.stmt], truth: Truth, scope: Scope) -> Iterator[Hit]:
    """Check an `if` whose branches return or assign a device. What follows, or a default, may stand for its `else`."""
    for statement in choice.body:
        if isinstance(statement, ast.Return):
            others = [other.value for other in (*choice.orelse, *following) if isinstance(other, ast.Return)][:1]
        elif isinstance(statement, ast.Assign):
            others = [value.node for value in scope.assigned(statement.targets[0]) if not value.is_parameter]
        else:
            continue
        if _omits_mps([statement.value], [other for other in others if other is not statement.value], truth, scope):
            yield Hit(choice.test, "device-picker", "")
            return


def _omits_mps(
    if_true: Sequence[ast.expr | None], if_false: Sequence[ast.expr | None], truth: Truth, scope: Scope
) -> bool:
    first, second = ({_device(node, scope) for node in branch} for branch in (if_true, if_false))
    picks = (first == {"cuda"} and "cpu" in second) or (first == {"cpu"} and "cuda" in second and truth is Truth.TRUE)
    # It drops the device that it was asked for, unless that is CUDA.
    drops = truth is Truth.FALSE and first == {"given"} and second == {"cpu"}
    return (picks or drops) and not _picks_mps_too(scope)


def _device(node: ast.expr | None, scope: Scope) -> str:
    is_given = isinstance(node, ast.Call) and scope.imported_name(node.func) == "torch.device"
    return literal_device(node, scope) or ("given" if is_given else "")


def _picks_mps_too(scope: Scope) -> bool:
    own = (node for node in statements_in(scope.node) if node not in scope.children)
    return any(mentions_mps(statement, scope) for statement in own)
