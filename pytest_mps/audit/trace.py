"""The lines and functions of the library that have computed on the device in one run of a test."""

import torch

from pytest_mps.audit.calls import TorchCall
from pytest_mps.audit.collector import Code
from pytest_mps.audit.stack import Stack
from pytest_mps.emulation.limits.row import DOUBLES
from pytest_mps.findings.project import Project
from pytest_mps.model.finding import LIBRARY


class Trace:
    """Collects them call by call."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.lines: set[tuple[str, int]] = set()
        self._in_other_floats: set[Code] = set()
        self._in_integers: set[Code] = set()
        self._in_float64: set[Code] = set()

    def add(self, stack: Stack, call: TorchCall, result: torch.Tensor) -> None:
        if result.is_floating_point() or result.is_complex():
            functions = self._in_float64 if result.dtype in DOUBLES else self._in_other_floats
        else:
            functions = self._in_float64 if any(t.dtype in DOUBLES for t in call.tensors) else self._in_integers
        project, frame = self._project, stack.caller
        if frame and functions is not self._in_float64 and stack.role == LIBRARY:
            self.lines.add((frame.f_code.co_filename, frame.f_lineno))
        while frame is not None and frame is not stack.test:
            if project[(code := frame.f_code).co_filename] == LIBRARY:
                functions.add((code.co_filename, code.co_firstlineno))
            frame = frame.f_back

    @property
    def is_empty(self) -> bool:
        return not (self._in_other_floats or self._in_integers or self._in_float64)

    @property
    def functions(self) -> set[Code]:
        """Those that have computed as a Mac could. Beside float64, its masks and indices do not count."""
        return self._in_other_floats | (set() if self._in_float64 else self._in_integers)

    @property
    def only_in_float64(self) -> set[Code]:
        return (self._in_float64 | self._in_integers) - self.functions
