"""A finding's place in the syntax tree, and the small pieces that fixes are made of."""

import ast
import io
import tokenize
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pytest_mps.findings.scopes import Definition, Function, Scope, statements_in
from pytest_mps.findings.source import lines_of
from pytest_mps.findings.values import asks_for_float64, method_of, receiver_of
from pytest_mps.lint.placement import Place, place_of_result, place_of_tensor
from pytest_mps.model.finding import Finding
from pytest_mps.patching.files import Change, SourceFile

LOWERS_PRECISION, ADDS_COPY = "It lowers the precision on MPS.", "It adds a copy between the CPU and the device."
FOLLOWS_CASTS = "A cast of the module, such as half(), now reaches it too."
CAVEATS = (LOWERS_PRECISION, ADDS_COPY, FOLLOWS_CASTS)
_ATOMS = ast.Name | ast.Attribute | ast.Call | ast.Subscript
_OPERATIONS = ast.Call | ast.BinOp | ast.AugAssign | ast.Compare | ast.Subscript
_BLANK = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.ENDMARKER)


class Fix(NamedTuple):
    """One way to mend a finding."""

    file: SourceFile
    changes: Sequence[Change]
    caveat: str = ""


class Site:
    """A line of the library, with the devices that were at hand there."""

    def __init__(self, file: SourceFile, line: int, devices: Sequence[str] = ()) -> None:
        self.file, self.line, self._devices = file, line, devices
        self.scope: Scope = file.source.scope_at(line)
        self.statement = next(reversed(file.source.statements_around(line)), None)

    @cached_property
    def nodes(self) -> list[Any]:
        """The expressions of the statement that include the line, and the statement, the outer ones first."""
        found = ast.walk(self.statement) if self.statement else ()
        return [node for node in found if isinstance(node, ast.expr | ast.stmt) and self.line in lines_of(node)]

    def node_of(self, finding: Finding) -> Any:
        """Return the node that a finding spans. Where Python gives only a line, take the likeliest operation."""
        span_of, wanted = self.file.source.span_of, (finding.line, finding.column, finding.end_line, finding.end_column)
        exact = [node for node in self.nodes if span_of(node) == wanted and not isinstance(node, ast.Expr)]
        operations = [node for node in self.nodes if isinstance(node, _OPERATIONS)]
        ending = [node for node in operations if span_of(node)[2:] == wanted[2:]]
        named = [node for node in operations if method_of(node) and method_of(node) in finding.op]
        return next(iter(exact or ending or named or operations), None)

    def twins_of(self, finding: Finding) -> list[Finding]:
        """Return a finding for each other call on the line that has the same fault, as in `a.cuda(), b.cuda()`."""
        call = self.node_of(finding)
        if not isinstance(call, ast.Call) or (finding.kind == "device-mismatch" and finding.op != "numpy"):
            return []
        calls = (node for node in self.nodes if isinstance(node, ast.Call) and node is not call)
        return [
            finding._replace(**self.file.source.span_of(other)._asdict())
            for other in calls
            if self._nature(other) == self._nature(call)
        ]

    def _nature(self, call: ast.Call) -> tuple[object, ...]:
        name = self.scope.imported_name(call.func)
        place = place_of_result(call, self.scope) if name else place_of_tensor(receiver_of(call), self.scope)
        callee = name or method_of(call) or ast.unparse(call.func)
        return callee, place is Place.CPU, asks_for_float64(call, self.scope) is None

    def device(self, *near: Any) -> str:
        """Return an expression for the device, or nothing. One that a node of `near` uses comes first.

        Another path through the function may leave a variable unset or None, so what is always there comes next.
        """
        used = [names_in(node) for node in near if node]

        def rank(device: str) -> tuple[object, ...]:
            holder = device.removesuffix(".device")
            root = holder.partition("[")[0]
            is_unused = (root not in names for names in used)
            return *is_unused, self.may_vary(root), root != holder, self.parameter(root) is None, holder == device

        best = min(self._devices, key=rank, default="")
        holder = best.removesuffix(".device")
        return f'getattr({holder}, "device", None)' if holder != best and self.may_vary(holder) else best

    def parameter(self, name: str) -> ast.arg | None:
        parameters = ast.walk(self.scope.node.args) if isinstance(self.scope.node, Function) else ()
        return next((node for node in parameters if isinstance(node, ast.arg) and node.arg == name), None)

    def is_declared_a_tensor(self, name: str) -> bool:
        annotation = getattr(self.parameter(name), "annotation", None)
        return self.scope.imported_name(annotation).endswith("Tensor")

    def may_vary(self, name: str) -> bool:
        """Return whether the source shows that a parameter which was a tensor can be a number, a list or None."""
        if (parameter := self.parameter(name)) is None or len(values := self.scope.bindings.get(name, [])) != 1:
            return False
        if values[0].node or any(_tests_type_of(name, node) for node in ast.walk(self.scope.node)):
            return True
        return parameter.annotation is not None and not self.is_declared_a_tensor(name)

    def with_torch(self, changes: Sequence[Change], caveat: str = "", helper: str = "") -> Fix:
        """Return a fix whose new code names `torch`, and may call a helper that is put before the first definition."""
        changes = list(changes)
        if helper or not _imports_torch(self.scope):
            changes += _import_of_torch(self.file)
        if helper:
            start = _before_definitions(self.file)
            changes.append(Change(start, start, f"{helper}\n\n\n", (1, -len(self.file.text))))
        return Fix(self.file, changes, caveat)


# What a kind of finding has to offer, the best first. The last argument opens another file of the library.
Fixer = Callable[[Site, Finding, Callable[[str], SourceFile | None]], Iterator[Fix]]


def names_in(node: ast.AST) -> set[str]:
    """Return the variables and the chains of attributes that a node mentions."""
    return {ast.unparse(part) for part in ast.walk(node) if is_simple(part)}


def is_simple(node: ast.AST | None) -> bool:
    """Return whether an expression can be evaluated twice at no cost."""
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and is_simple(node.value))


def is_mps(device: str) -> str:
    """Return a test for MPS. A variable that holds a device may hold a string or None in other calls."""
    is_of_tensor = device.endswith(".device") and device != "self.device"
    return f'{device}.type == "mps"' if is_of_tensor else f'str({device}).startswith("mps")'


def call_method(file: SourceFile, node: ast.expr, method: str) -> list[Change]:
    return file.wrap(node, after=f".{method}") if isinstance(node, _ATOMS) else file.wrap(node, "(", f").{method}")


def add_argument(file: SourceFile, call: ast.Call, argument: str) -> list[Change]:
    """Add a last argument, on a line of its own if the others have a trailing comma there."""
    start, end = file.extent(call)
    lines = io.StringIO(f"({file.text[start:end]})", newline="").readlines()
    *_, last, closing, _ = (t for t in tokenize.generate_tokens(iter(lines).__next__) if t.type not in _BLANK)
    offset = start - 1 + sum(map(len, lines[: last.end[0] - 1])) + last.end[1]
    if last.string == "," and closing.start[0] > last.end[0]:
        line = lines[last.end[0] - 1]
        offset += len(line.rstrip("\r\n")) - last.end[1]
        text = f"\n{line[: len(line) - len(line.lstrip())]}{argument},"
    else:
        text = {"(": "", ",": " "}.get(last.string, ", ") + argument
    return [Change(offset, offset, text, (0, end - start))]


def _tests_type_of(name: str, node: ast.AST) -> bool:
    match node:
        case ast.Compare(left=ast.Name(id=tested), ops=[ast.Is() | ast.IsNot()]):
            return tested == name
        case ast.Call(func=ast.Name(id="isinstance") | ast.Attribute(attr="is_tensor"), args=[ast.Name(id=tested), *_]):
            return tested == name
    return False


def _imports_torch(scope: Scope) -> bool:
    """Return whether a scope binds `torch` when it runs, and not only for a type checker."""
    statements = list(statements_in(scope.node))
    checks = (s for s in statements if isinstance(s, ast.If) and scope.imported_name(s.test).endswith(".TYPE_CHECKING"))
    for_types = {statement for check in checks for statement in check.body}
    aliases = (alias for s in statements if isinstance(s, ast.Import) and s not in for_types for alias in s.names)
    return any(alias.name.partition(".")[0] == "torch" and not alias.asname for alias in aliases)


def _import_of_torch(file: SourceFile) -> list[Change]:
    """Import torch before the module's first import that is not from `__future__`, unless it is imported."""
    if _imports_torch(file.source.scope):
        return []
    body = file.source.tree.body
    rest = (
        node
        for node in body[bool(ast.get_docstring(file.source.tree)) :]
        if getattr(node, "module", "") != "__future__"
    )
    imports = (node for node in body if isinstance(node, ast.Import | ast.ImportFrom) and "torch" in ast.unparse(node))
    start = file.offset(lines_of(next(imports, None) or next(rest)).start, 1)
    return [Change(start, start, "import torch\n", (1, -len(file.text) - 1))]


def _before_definitions(file: SourceFile) -> int:
    """Return the offset of the module's first function or class, and of the comments right above it."""
    body = file.source.tree.body
    line = lines_of(next((node for node in body if isinstance(node, Definition)), body[-1])).start
    # The first two lines may hold a shebang and the encoding.
    while line > 3 and file.source.text_of(line - 1).startswith("#"):
        line -= 1
    return file.offset(line, 1)
