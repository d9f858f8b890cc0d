"""The lines and functions of the library that have computed on the device in one run of a test."""

from pytest_mps.audit.collector import Code
from pytest_mps.audit.stack import Stack
from pytest_mps.findings.project import Project
from pytest_mps.model.finding import LIBRARY


class Trace:
    """Collects them call by call."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.lines: set[tuple[str, int]] = set()
        self.functions: set[Code] = set()
        # Those that have computed in the test's float64, which shows nothing about a Mac.
        self.in_float64: set[Code] = set()

    def add(self, stack: Stack, in_float64: bool) -> None:
        project, frame = self._project, stack.caller
        functions = self.in_float64 if in_float64 else self.functions
        if frame and not in_float64 and stack.role == LIBRARY:
            self.lines.add((frame.f_code.co_filename, frame.f_lineno))
        while frame is not None and frame is not stack.test:
            if project[(code := frame.f_code).co_filename] == LIBRARY:
                functions.add((code.co_filename, code.co_firstlineno))
            frame = frame.f_back
