"""Rewrites the syntax tree of test code, so that each mention of CUDA asks `stand_in`. Positions are kept."""

import ast
import re
from typing import Any

from pytest_mps.findings.source import UNREADABLE

# The global under which rewritten code finds `stand_in`. No source can spell it.
STAND_IN = "@mps_for_cuda"
# Other indexes stay, since a Mac has one GPU.
_DEVICE = re.compile(r"cuda(:0?)?")
# In a call of one of these, a string is the name of something and not a device.
_TAKE_NAMES = frozenset(
    ["getattr", "hasattr", "setattr", "delattr", "object", "getoption", "addoption", "getfixturevalue"]
)


def rewritten(source: bytes, filename: str) -> ast.Module | None:
    """Return a file's tree, rewritten. None if it has no mention of CUDA, or is for Python to refuse."""
    rewriter = _Rewriter()
    try:
        tree: ast.Module | None = rewriter.visit(ast.parse(source, filename)) if b"cuda" in source else None
    except UNREADABLE:
        return None
    return ast.fix_missing_locations(tree) if tree and rewriter.changed else None


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.changed = False

    def _ask(self, function: str, like: Any, *arguments: ast.expr | str) -> ast.Call:
        self.changed = True
        callee = ast.Attribute(ast.Name(STAND_IN, ast.Load()), function, ast.Load())
        given = [ast.Constant(argument) if isinstance(argument, str) else argument for argument in arguments]
        return ast.copy_location(ast.Call(callee, given, []), like)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return self._ask("device_name", node, node) if _is_device(node) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
        return self._ask("device_name", node, node) if node.values and _is_device(node.values[0]) else node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        """Match both names, since a pattern can hold no call."""
        if not (isinstance(node.value, ast.Constant) and _is_device(node.value)):
            return node
        self.changed = True
        twin = ast.MatchValue(ast.Constant(str(node.value.value).replace("cuda", "mps")))
        return ast.copy_location(ast.MatchOr([node, twin]), node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = node.value
        if not isinstance(node.ctx, ast.Load):
            return node
        if isinstance(owner, ast.Attribute) and owner.attr == "cuda":
            return self._ask("member", node, self.visit(owner), node.attr)
        if isinstance(owner, ast.Name) and owner.id == "cuda":
            return self._ask("member", node, owner, node.attr)
        return self._ask("is_cuda", node, self.visit(owner)) if node.attr == "is_cuda" else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        is_name = name in _TAKE_NAMES
        if isinstance(node.func, ast.Attribute) and name == "cuda":
            node.func = self._ask("cuda_method", node.func, self.visit(node.func.value))
        else:
            node.func = self.visit(node.func)
        node.args = [
            part
            if (is_name and isinstance(part, ast.Constant)) or (name == "parametrize" and not n)
            else self.visit(part)
            for n, part in enumerate(node.args)
        ]
        node.keywords = [part if part.arg in ("argnames", "reason") else self.visit(part) for part in node.keywords]
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if node.module != "torch.cuda" or node.level:
            return node
        names = [(alias.asname or alias.name, alias.name) for alias in node.names if alias.name != "*"]
        again = (ast.Assign([ast.Name(to, ast.Store())], self._ask("imported", node, name)) for to, name in names)
        return [node, *(ast.copy_location(statement, node) for statement in again)]


def _is_device(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str) and bool(_DEVICE.fullmatch(node.value))
