"""Fixes for a call that MPS has no kernel for: it runs on the CPU, and its results come back."""

import ast
from collections.abc import Iterator

from pytest_mps.findings.values import keyword, method_of, receiver_of
from pytest_mps.model.finding import Finding
from pytest_mps.patching.files import Change
from pytest_mps.patching.site import ADDS_COPY, Fix, Site, is_simple

_NAME = "_on_cpu_if_mps"
_HELPER = f'''def {_NAME}(function, *args, **kwargs):
    """Call a function that MPS lacks. Tensors on MPS go to the CPU, and the results come back."""
    if not any(torch.is_tensor(arg) and arg.is_mps for arg in (*args, *kwargs.values())):
        return function(*args, **kwargs)
    args = [arg.cpu() if torch.is_tensor(arg) else arg for arg in args]
    kwargs = {{name: arg.cpu() if torch.is_tensor(arg) else arg for name, arg in kwargs.items()}}
    result = function(*args, **kwargs)
    if torch.is_tensor(result):
        return result.to("mps")
    return type(result)([part.to("mps") if torch.is_tensor(part) else part for part in result])'''


def fixes(site: Site, finding: Finding, open_file: object) -> Iterator[Fix]:
    call = site.node_of(finding)
    # A result that is written in place would stay on the CPU.
    if not isinstance(call, ast.Call) or keyword(call, "out") or method_of(call).endswith("_"):
        return
    receiver = None if site.scope.imported_name(call.func) else receiver_of(call)
    is_own_module = isinstance(receiver, ast.Name) and receiver.id == "self"
    changes = _through_helper(site, call, None if is_own_module else receiver)
    yield site.with_torch(changes, ADDS_COPY, "" if site.scope.function_named(ast.Name(_NAME)) else _HELPER)
    yield from _inline(site, call, finding)


def _through_helper(site: Site, call: ast.Call, tensor: ast.expr | None) -> list[Change]:
    """Turn `f(a)` into `helper(f, a)`, and `t.f(a)` into `helper(torch.Tensor.f, t, a)`."""
    file, separator = site.file, ", " if call.args or call.keywords else ""
    function_end = file.extent(call.func)[1]
    opening = file.text.index("(", function_end) + 1
    start = f"{_NAME}("
    # Where the arguments have lines of their own, the function gets one too.
    if file.text[opening] in "\r\n":
        start, separator = f"{start}\n{file.indentation(file.position(opening)[0] + 1)}", separator.rstrip()
    if tensor is None:
        return [*file.wrap(call, start), Change(function_end, opening, separator)]
    dot = file.text.rindex(".", file.extent(tensor)[1], function_end)
    return [*file.wrap(call, f"{start}torch.Tensor.{method_of(call)}, "), Change(dot, opening, separator)]


def _inline(site: Site, call: ast.Call, finding: Finding) -> Iterator[Fix]:
    """Spell out both ways, for a call with one result. TorchScript can compile this, and not the helper."""
    on_device = [device.removesuffix(".device") for device in finding.devices]
    copy = ast.parse(ast.unparse(call), mode="eval").body
    assert isinstance(copy, ast.Call)
    moved = []

    def on_cpu(node: ast.expr) -> ast.expr:
        if not (is_simple(node) and ast.unparse(node) in on_device):
            return node
        moved.append(ast.unparse(node))
        return ast.Call(ast.Attribute(node, "cpu"), [], [])

    copy.args = list(map(on_cpu, copy.args))
    for holder in (copy.func, *copy.keywords):
        if hasattr(holder, "value"):
            holder.value = on_cpu(holder.value)
    if moved:
        before = f"({ast.unparse(copy)}.to({moved[0]}.device) if {moved[0]}.is_mps else "
        yield Fix(site.file, site.file.wrap(call, before, ")"), ADDS_COPY)
