"""Whether float64 on the device is the library's choice, or only follows a test or an earlier line."""

import contextlib
from collections.abc import Iterable, Iterator

import torch

from pytest_mps.audit.calls import TorchCall
from pytest_mps.audit.collector import Collector, Refusal
from pytest_mps.audit.origins import Origins
from pytest_mps.audit.spelling import Spelling
from pytest_mps.audit.stack import Stack, contents, module_state
from pytest_mps.emulation.limits.dtypes import NO_FLOAT64
from pytest_mps.emulation.limits.row import DOUBLES
from pytest_mps.findings.project import Project
from pytest_mps.model.kinds import FLOAT64_FIX

_CASTS = ("double", "cdouble", "to", "type")
_COMES_FROM = "The float64 comes from"


class Doubles:
    """Reports the float64 that the library spells, whatever the test uses, and any other if the test uses none."""

    def __init__(self, project: Project, origins: Origins, spelling: Spelling, collector: Collector) -> None:
        self._project, self._origins, self._spelling, self._collector = project, origins, spelling, collector
        self.test_has_them = False

    def made_by(self, call: TorchCall, stack: Stack) -> None:
        """Check a call of the library's that has returned float64 on the device."""
        inputs = [tensor for tensor in call.tensors if tensor.dtype in DOUBLES]
        follows = any(tensor.is_mps for tensor in inputs)
        if follows and call.name not in _CASTS and "dtype" not in call.kwargs:
            return
        refusal = Refusal(stack.place, "unsupported-dtype", call.name, fix=FLOAT64_FIX, error=("TypeError", NO_FLOAT64))
        if (spelled := self._spelling.float64(stack.place)) and spelled.node:
            # Whoever calls a method named `double` has asked for it.
            if not any(frame.f_code.co_name in _CASTS[:2] for frame in stack.library_frames(self._project)):
                self._collector.add(refusal._replace(origin=(stack.place.filename, spelled.node.lineno, _COMES_FROM)))
        elif inputs and not (follows or call.names_a_dtype):
            self._moved(inputs[0], refusal, stack)
        elif not (follows or self._test_uses_them(stack) or self._library_holds_them(stack)):
            self._collector.add(refusal)

    def _moved(self, tensor: torch.Tensor, refusal: Refusal, stack: Stack) -> None:
        origin = self._origins.of(tensor, stack)
        made, moved = origin.place, stack.place
        if not origin.is_to_blame or (self._test_uses_them(stack) and not self._spelling.float64(made)):
            return
        refusal = refusal._replace(fix="Cast it as it moves: tensor.to(device=x.device, dtype=x.dtype)")
        if made.code in (None, moved.code) or self._project[made.filename] != stack.role:
            self._collector.add(refusal._replace(origin=(made.filename, made.line, _COMES_FROM) if made.code else None))
        else:
            # A helper moves the tensors of many callers, and each of them has a line to fix.
            where = f"It is moved to the device at {self._project.shown(moved.filename)}:{moved.line}."
            self._collector.add(refusal._replace(place=made, note=where, fix="Make it float32 here: tensor.float()"))

    def moving_module_state(self, tensors: list[torch.Tensor]) -> None:
        """Report a module's float64 buffers on the lines that made them, not on the `.to("mps")` that fails."""
        for refusal in filter(None, map(self._refusal_of_state, tensors)):
            self._collector.add(refusal)

    @contextlib.contextmanager
    def moving_module(self, module: torch.nn.Module) -> Iterator[None]:
        """Report the same for a whole module, except for what the module itself lowers on the way."""
        refusals = [self._refusal_of_state(tensor) if tensor.is_cpu else None for tensor in module_state(module)]
        yield
        for refusal, tensor in zip(refusals, module_state(module), strict=False):
            if refusal and tensor.dtype in DOUBLES:
                self._collector.add(refusal)

    def _refusal_of_state(self, tensor: torch.Tensor) -> Refusal | None:
        origin = self._origins.recorded(tensor)
        made = origin.place if tensor.dtype in DOUBLES and origin and origin.is_to_blame else None
        # The call that is under way may hold a buffer from before the move.
        self._origins.record(tensor)
        if not made or (not self._spelling.float64(made) and self._test_uses_them(Stack.now(self._project))):
            return None
        note = "It is a module's float64 parameter or buffer, so the module cannot be moved to the device."
        fix = "Register it in the default dtype: tensor.to(torch.get_default_dtype())"
        return Refusal(made, "unsupported-dtype", "to", note, fix)

    def _test_uses_them(self, stack: Stack) -> bool:
        self.test_has_them = (
            self.test_has_them
            or torch.get_default_dtype() in DOUBLES
            or any(_holds_double(contents(frame.f_locals.values())) for frame in stack.test_frames(self._project))
        )
        return self.test_has_them or _holds_double(stack.handed_over(self._project, only_arguments=True))

    def _library_holds_them(self, stack: Stack) -> bool:
        frames = stack.library_frames(self._project)
        held = (value for frame in frames for value in contents(frame.f_locals.values(), attributes=True, depth=2))
        return _holds_double(value for value in held if isinstance(value, torch.Tensor))


def _holds_double(values: Iterable[object]) -> bool:
    """Return whether any value is a 64-bit float dtype, or a device tensor of one."""
    return any(
        (value.is_mps and value.dtype in DOUBLES)
        if isinstance(value, torch.Tensor)
        else (type(value) is torch.dtype and value in DOUBLES)
        for value in values
    )
