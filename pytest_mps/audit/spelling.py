"""What the source at a place spells out. A device or a dtype is the same object whoever has chosen it."""

import ast
from functools import cache

from pytest_mps.audit.stack import Place
from pytest_mps.findings import values
from pytest_mps.findings.project import Project
from pytest_mps.findings.scopes import Value


class Spelling:
    """Answers questions about the call at a place, each once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.names_cpu = cache(self._names_cpu)
        self.float64 = cache(self._float64)
        self.may_catch = cache(self._may_catch)
        self.makes_generator = cache(self._makes_generator)

    def _names_cpu(self, place: Place, through_constants: bool) -> bool:
        """Return whether the call asks for the CPU by name, and not through a device that it was given."""
        calls = place.calls(self._project)
        return any(values.method_of(call) == "cpu" for call, _ in calls) or any(
            values.is_always("cpu", given, scope) if through_constants else values.literal_device(given, scope) == "cpu"
            for call, scope in calls
            for given in values.arguments_of(call)
        )

    def _float64(self, place: Place) -> Value | None:
        """Return where the call's float64 is spelled, unless a test of some dtype has led to it."""
        source = self._project.source(place.filename)
        spelled = next(filter(None, (values.float64_data(*call) for call in place.calls(self._project))), None)
        if not (source and spelled and spelled.node):
            return None
        around = [*source.statements_around(place.line), *source.statements_around(spelled.node.lineno)]
        choices = [node for node in (*around, *ast.walk(around[-1])) if isinstance(node, ast.If | ast.IfExp)]
        tested = (node for choice in choices for node in ast.walk(choice.test))
        follows = any(
            getattr(node, "attr", "") == "dtype" or values.float64_dtype(node, spelled.scope) for node in tested
        )
        return None if follows else spelled

    def _may_catch(self, filename: str, line: int) -> bool:
        source = self._project.source(filename)
        return source is not None and source.may_catch(line)

    def generator(self, place: Place) -> int:
        """Return the line that makes the generator of a call, if that is in the same file. Otherwise 0."""
        for call, scope in place.calls(self._project):
            for value in scope.values(values.keyword(call, "generator")):
                for node in ast.walk(value.node) if value.node else ():
                    if isinstance(node, ast.Call) and value.scope.imported_name(node.func) == "torch.Generator":
                        return node.lineno
        return 0

    def _makes_generator(self, filename: str) -> bool:
        source = self._project.source(filename)
        nodes = ast.walk(source.tree) if source else ()
        return source is not None and any(source.scope.imported_name(node) == "torch.Generator" for node in nodes)
