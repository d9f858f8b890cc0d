"""Turns what a Mac would have refused into findings, each cause once."""

import bisect
import builtins
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import NamedTuple

import torch

from pytest_mps.audit.calls import TorchCall
from pytest_mps.audit.origins import Origins
from pytest_mps.audit.spelling import Spelling
from pytest_mps.audit.stack import Place, Stack, outwards, place_of
from pytest_mps.compat.torch import current_autograd_node, next_node_number, node_number
from pytest_mps.findings.project import Project
from pytest_mps.model.finding import LIBRARY, RUN, TEST, Finding
from pytest_mps.model.releases import Release

__tracebackhide__ = True
_MOST_FORWARD_CALLS = 200_000
_MIXED = "RuntimeError", "Expected all tensors to be on the same device, but found at least two devices, mps:0 and cpu!"
NO_NUMPY = (
    "TypeError",
    "can't convert mps:0 device type tensor to numpy. Use Tensor.cpu() to copy it to the host first.",
)
# A function, as its file and first line.
Code = tuple[str, int]
# The lines of the library's frames during a call.
Callers = tuple[tuple[str, int], ...]
# A function, a file and line that is to blame for something in it, a kind, and the releases.
Cause = tuple[CodeType | None, str, int, str, tuple[Release, ...]]


class Refusal(NamedTuple):
    """A finding in the making."""

    place: Place
    kind: str
    op: str
    note: str = ""
    fix: str = ""
    # A file, a line and what happens there. Within a function, refusals with one origin are one cause.
    origin: tuple[str, int, str] | None = None
    # The name and the text of what a Mac raises, if it raises.
    error: tuple[str, str] | None = None
    releases: tuple[Release, ...] = ()
    # Its row is not certain, or the installed release is newer than our tables.
    is_unconfirmed: bool = False
    # The CPU tensor of a mismatch is float64, and the device's is not.
    is_float64: bool = False


class _Raised(NamedTuple):
    error: Exception
    refusals: list[Refusal]
    functions: list[Code]


class _Running(threading.local):
    call: TorchCall | None = None


class Collector:
    """Reports refusals. Where the library might catch a Mac's error, it is raised, so that the Mac's branch runs."""

    def __init__(
        self,
        project: Project,
        origins: Origins,
        spelling: Spelling,
        report: Callable[[Finding, list[Code]], object],
        is_script: bool,
    ) -> None:
        """`report` is given each finding and the functions that were running, again for each new set of those."""
        self._project, self._origins, self._spelling, self._report = project, origins, spelling, report
        # A script's own lines are the user's to fix, even where it plays the part of a test.
        self.is_script = is_script
        self.running = _Running()
        self._findings: dict[Cause, Finding] = {}
        self._reported: set[tuple[Finding, tuple[Code, ...]]] = set()
        self._forward_calls: list[tuple[int, Place]] = []
        self._raised: dict[Callers, _Raised] = {}
        # The calls whose error is known to reach the test. They go on with the CPU's result.
        self._repaired: set[Callers] = set()

    def start_test(self) -> None:
        self._findings.clear()
        self._reported.clear()
        self._forward_calls.clear()
        self._raised.clear()

    def add(self, refusal: Refusal) -> None:
        """Report a refusal. Within a call, it counts only if the call succeeds."""
        filename = refusal.place.filename
        if self._project[filename] not in ("", TEST) or (self.is_script and filename):
            if call := self.running.call:
                call.refusals.append(refusal)
            else:
                self._keep([refusal], self._functions(Stack.now(self._project)))

    def settle(self, call: TorchCall) -> None:
        """Report the refusals of a call that has succeeded, or raise the Mac's error if the library might catch it."""
        stack = Stack.now(self._project)
        callers = tuple(place_of(frame)[:2] for frame in stack.library_frames(self._project))
        raises = next(filter(None, (refusal.error for refusal in call.refusals)), None)
        if raises and callers not in self._repaired and any(self._spelling.may_catch(*line) for line in callers):
            error = getattr(builtins, raises[0])(raises[1])
            self._raised[callers] = _Raised(error, call.refusals, self._functions(stack))
            raise error
        self._keep(call.refusals, self._functions(stack))

    def repair_uncaught(self, failures: Iterable[BaseException]) -> bool:
        """Report the raised errors that have reached the test, and raise them no more. Return whether there are any."""
        behind = {id(error) for failure in failures for error in _errors_behind(failure)}
        raised, self._raised = self._raised, {}
        uncaught = [key for key, (error, *_) in raised.items() if id(error) in behind or self._met_test_code(error)]
        for callers in uncaught:
            self._keep(raised[callers].refusals, raised[callers].functions)
        self._repaired.update(uncaught)
        return bool(uncaught)

    def _met_test_code(self, error: BaseException) -> bool:
        return any(self._project[f.f_code.co_filename] == TEST for f, _ in traceback.walk_tb(error.__traceback__))

    def _functions(self, stack: Stack) -> list[Code]:
        return [(f.f_code.co_filename, f.f_code.co_firstlineno) for f in stack.library_frames(self._project)]

    def _keep(self, refusals: Sequence[Refusal], functions: list[Code]) -> None:
        for refusal in refusals:
            causes = [
                (refusal.place.code, *line[:2], refusal.kind, refusal.releases)
                for line in (refusal.place, refusal.origin)
                if line
            ]
            found = next(filter(None, map(self._findings.get, causes)), None) or self.finding(refusal)
            self._findings.update(dict.fromkeys(causes, found))
            if (found, tuple(functions)) not in self._reported:
                self._reported.add((found, tuple(functions)))
                self._report(found, functions)

    def finding(self, refusal: Refusal) -> Finding:
        place, kind, op, note, fix, origin, _, releases, is_unconfirmed, is_float64 = refusal
        found = self._project.finding(place.filename, place.span(self._project), kind, op=op, note=note, fix=fix)
        found = found._replace(releases=tuple(map(str, releases)), suspicion=is_unconfirmed, is_float64=is_float64)
        nearby = self._origins.nearby.now(place)
        found = found._replace(devices=nearby.devices, on_cpu=nearby.on_cpu)
        if origin and origin[:2] != place[:2]:
            source = self._project.source(origin[0])
            ignored = found.ignored or (source is not None and source.is_ignored(origin[1], kind))
            # A generator is not seen being made, but what its function has at hand has mostly been there then.
            devices = self._origins.nearby.at(*origin[:2]).devices or (
                nearby.devices if "generator" in origin[2] else ()
            )
            found = found._replace(origins=(self._project.related(*origin)._replace(devices=devices),), ignored=ignored)
        return found._replace(finder=RUN, role=LIBRARY if found.role == TEST else found.role)

    def refusal(
        self,
        kind: str,
        op: str,
        error: tuple[str, str] | None,
        note: str = "",
        releases: Iterable[Release] = (),
        is_unconfirmed: bool = False,
    ) -> None:
        """Report that a Mac would have refused the running operator."""
        refusal = Refusal(Place(), kind, op, note, releases=tuple(releases), is_unconfirmed=is_unconfirmed)
        node = current_autograd_node()
        # Only a backward function that the library has written has a line of its own.
        if node is not None and (self.running.call is None or Stack.now(self._project).role in ("", TEST)):
            place, note = self._forward_place(node_number(node)), f"In the backward pass. {note}".strip()
            self.add(refusal._replace(place=place, note=note))
        else:
            self.add(refusal._replace(place=Stack.now(self._project).place, error=None if is_unconfirmed else error))

    def mismatch(self, tensors: Sequence[torch.Tensor], op: str) -> None:
        """Report a call that has CPU tensors among those on the device, if the library has made them."""
        stack = Stack.now(self._project)
        on_cpu = [tensor for tensor in tensors if tensor.is_cpu]
        for tensor in [tensor for tensor in on_cpu if tensor.dim()] or on_cpu:
            origin = self._origins.of(tensor, stack)
            if origin.owner == TEST:
                self._origins.place(tensor)
            if origin.is_to_blame:
                made = (origin.place.filename, origin.place.line, "The CPU tensor comes from")
                refusal = Refusal(
                    stack.place, "device-mismatch", op, fix=_mismatch_fix(origin.place, stack), error=_MIXED
                )
                refusal = refusal._replace(
                    is_float64=tensor.dtype == torch.float64
                    and not any(t.is_mps and t.dtype == torch.float64 for t in tensors)
                )
                self.from_library(stack, refusal._replace(origin=made if made[0] else None), origin.owner == LIBRARY)

    def from_library(self, stack: Stack, refusal: Refusal, is_its_own: bool = True) -> None:
        """Report a refusal. If the library has caused it, the place is the library's line even within a dependency."""
        if stack.role not in ("", TEST):
            frames = stack.library_frames(self._project) if is_its_own else ()
            own = (place_of(frame) for frame in frames if self._project[frame.f_code.co_filename] == LIBRARY)
            self.add(refusal._replace(place=next(own, stack.place)))

    def note_forward_call(self, place: Place) -> None:
        """Remember the line of the next autograd node, since the backward pass has no Python frames."""
        if len(self._forward_calls) > _MOST_FORWARD_CALLS:
            del self._forward_calls[: _MOST_FORWARD_CALLS // 2]
        self._forward_calls.append((next_node_number(), place))

    def _forward_place(self, node: int) -> Place:
        position = bisect.bisect_right(self._forward_calls, node, key=lambda call: call[0])
        return self._forward_calls[position][1] if position < len(self._forward_calls) else Place()


def _mismatch_fix(made: Place, stack: Stack) -> str:
    """Return the advice for a CPU tensor, which depends on whether it was made for later use."""
    maker = made.code.co_name if made.code and all(f.f_code is not made.code for f in outwards(stack.caller)) else ""
    return {
        "__init__": 'Let it move with its module: self.register_buffer("name", tensor, persistent=False)',
        "<module>": "Move the constant where it is used: CONSTANT.to(x.device)",
    }.get(maker, "Make it where the other tensor is: device=x.device")


def _errors_behind(failure: BaseException) -> list[BaseException]:
    """Return an error, its causes, and the members of a group."""
    found = [failure]
    for error in found:
        linked = (error.__cause__, error.__context__, *getattr(error, "exceptions", ()))
        found += [other for other in linked if isinstance(other, BaseException) and all(other is not e for e in found)]
    return found
