"""Fixes for code that names CUDA. Off a Mac each one means what the old code did."""

import ast
from collections.abc import Iterator
from typing import Any

from pytest_mps.findings.scopes import statements_in
from pytest_mps.findings.source import lines_of
from pytest_mps.findings.values import keyword, literal_device, method_of
from pytest_mps.model.finding import Finding
from pytest_mps.patching.files import Change
from pytest_mps.patching.site import LOWERS_PRECISION, Fix, Site

_HAS_MPS = "torch.backends.mps.is_available()"
_MPS_OR = f'"mps" if {_HAS_MPS} else '


def hard_coded(site: Site, finding: Finding, open_file: object) -> Iterator[Fix]:
    node, file = site.node_of(finding), site.file
    if method_of(node) == "cuda" and not node.args:
        yield site.with_torch(_moved(site, node, f'{_MPS_OR}"cuda"'))
    elif isinstance(node, ast.Call) and site.scope.imported_name(node.func) == "torch.cuda.synchronize":
        # Its device can only be given by position.
        if node.keywords:
            return
        yield site.with_torch(file.replace(node.func, "torch.accelerator.synchronize"))
    elif literal := _literal(node, "cuda", site):
        yield site.with_torch(file.wrap(literal, _MPS_OR))


def _moved(site: Site, call: Any, device: str) -> list[Change]:
    """Turn `.cuda(...)` into `.to(device, ...)`."""
    end = site.file.extent(call.func)[1]
    opening = site.file.text.index("(", end) + 1
    return [Change(end - len("cuda"), opening, f"to({device}{', ' if call.keywords else ''}")]


def _literal(node: Any, device: str, site: Site) -> ast.Constant | None:
    """Return the string in a node that names a device."""
    strings = (part for part in ast.walk(node) if isinstance(part, ast.Constant)) if node else ()
    return next((string for string in strings if literal_device(string, site.scope) == device), None)


def autocast(site: Site, finding: Finding, open_file: object) -> Iterator[Fix]:
    call = site.node_of(finding)
    if not isinstance(call, ast.Call):
        return
    enabled = keyword(call, "enabled")
    turns_it_off = keyword(call, "cast_inputs") or (isinstance(enabled, ast.Constant) and not enabled.value)
    caveat, name = "" if turns_it_off else LOWERS_PRECISION, site.scope.imported_name(call.func)
    if literal := _literal(call, "cuda", site):
        yield site.with_torch(site.file.wrap(literal, _MPS_OR), caveat)
    elif name.startswith("torch.cuda.amp.") and len(call.args) < 2:
        start, end = site.file.extent(call.func)
        function = "torch.amp.custom_fwd(device_type=" if name.endswith("custom_fwd") else "torch.autocast("
        rest = ", enabled=" if call.args else ", " if call.keywords else ""
        opening = Change(start, site.file.text.index("(", end) + 1, f'{function}{_MPS_OR}"cuda"{rest}')
        yield site.with_torch([opening], caveat)


def picker(site: Site, finding: Finding, open_file: object) -> Iterator[Fix]:
    """Pick MPS where the CPU was picked for lack of CUDA. A flag that asks for the CPU still gets it."""
    choices = [node for node in site.nodes if isinstance(node, ast.IfExp)]
    ifs = [node for node in site.file.source.statements_around(site.line) if isinstance(node, ast.If)]
    if not (choices or ifs):
        return
    choice: ast.If | ast.IfExp = choices[0] if choices else ifs[-1]
    asks_for_mps = _AskForMps(site)
    test = asks_for_mps.visit(ast.parse(ast.unparse(choice.test), mode="eval").body)
    is_negated = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
    if not asks_for_mps.changed or any(
        isinstance(part, ast.Not | ast.Or) for part in ast.walk(test.operand if is_negated else test)
    ):
        return
    if any(site.scope.imported_name(part).startswith("torch.cuda") for part in ast.walk(test)):
        return
    condition = ast.unparse(test.operand if is_negated else test)
    if cpu := next(
        filter(None, (_literal(part, "cpu", site) for part in _without_cuda(choice, is_negated, site))), None
    ):
        before, after = f'"mps" if {condition} else ', ""
        # The first branch of a conditional expression needs parentheses.
        if isinstance(choice, ast.IfExp) and cpu is choice.body:
            before, after = f"({before}", ")"
        yield site.with_torch(site.file.wrap(cpu, before, after))


def _without_cuda(choice: ast.If | ast.IfExp, is_negated: bool, site: Site) -> list[ast.AST]:
    """Return the code that gives the device without CUDA: a branch, an earlier default or a later `return`."""
    branch = choice.body if is_negated else choice.orelse
    if not isinstance(branch, list):
        return [branch]
    others: list[Any] = [s for s in statements_in(site.scope.node) if isinstance(s, ast.Return | ast.Assign)]
    later = [s for s in others if isinstance(s, ast.Return) and s.lineno > lines_of(choice)[-1]]
    targets = {ast.dump(t) for s in ast.walk(choice) if isinstance(s, ast.Assign) for t in s.targets}
    earlier = [s for s in others if s.lineno < choice.lineno and ast.dump(getattr(s, "targets", [s])[0]) in targets]
    return [*branch] or [*earlier[-1:], *later[:1]]


class _AskForMps(ast.NodeTransformer):
    """Turns a condition on CUDA into the same one on MPS."""

    def __init__(self, site: Site) -> None:
        self._scope = site.scope
        self.changed = False

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if self._scope.imported_name(node.func) != "torch.cuda.is_available":
            return node
        self.changed = True
        return ast.parse(_HAS_MPS, mode="eval").body

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Follow a variable that only holds the answer."""
        values = [value.node for value in self._scope.assigned(node)]
        if (
            len(values) == 1
            and isinstance(values[0], ast.Call)
            and (call := self.visit_Call(values[0])) is not values[0]
        ):
            return call
        return node
