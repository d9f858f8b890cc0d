"""Whether a line starts float64 on the device, or only follows a test or an earlier line that did."""

import re
from collections.abc import Iterable

import torch

from pytest_mps.audit.calls import TorchCall
from pytest_mps.audit.stack import Stack, contents
from pytest_mps.emulation.limits.row import DOUBLES
from pytest_mps.findings.project import Project

_NAMES = frozenset(("float64", "double", "complex128", "cdouble", "DoubleTensor"))
_SPELLED_OUT = re.compile(r"float64|complex128|[dD]ouble|dtype=float\b")


class Doubles:
    """Decides, within one test, whether float64 is the library's choice or the test's."""

    def __init__(self, project: Project, in_parameters: bool = False) -> None:
        self._project = project
        self.test_has_them = in_parameters
        # In this call from test code, the float64 that the library holds is its own.
        self._started_in: tuple[int, int] | None = None

    def starts_here(self, call: TorchCall, stack: Stack) -> bool:
        """Return whether the library is the origin of the float64 that `call` has made on the device."""
        by_variable = _holds_double((*call.args[1:], *call.kwargs.values())) and not _SPELLED_OUT.search(stack.source)
        if by_variable or torch.get_default_dtype() in DOUBLES:
            return not (self.test_uses_them(stack) or self._library_holds_them(stack))
        if self._started_in != stack.visit and self.test_uses_them(stack) and self._library_holds_them(stack):
            return False
        self._started_in = stack.visit
        return True

    def test_uses_them(self, stack: Stack) -> bool:
        """Return whether the test itself works in float64."""
        self.test_has_them = (
            self.test_has_them
            or torch.get_default_dtype() in DOUBLES
            or any(
                _NAMES.intersection(frame.f_code.co_names) or _holds_double(contents(frame.f_locals.values()))
                for frame in stack.test_frames(self._project)
            )
        )
        return self.test_has_them

    def _library_holds_them(self, stack: Stack) -> bool:
        held = (value for frame in stack.library_frames(self._project) for value in contents(frame.f_locals.values()))
        given = stack.handed_over(self._project, only_arguments=True)
        return _holds_double(value for value in held if isinstance(value, torch.Tensor)) or _holds_double(given)


def _holds_double(values: Iterable[object]) -> bool:
    """Return whether any value is a 64-bit float dtype, or a device tensor of one."""
    return any(
        (value.is_mps and value.dtype in DOUBLES)
        if isinstance(value, torch.Tensor)
        else (type(value) is torch.dtype and value in DOUBLES)
        for value in values
    )
