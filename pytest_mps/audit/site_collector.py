"""The sites that an audit finds, each cause once."""

import bisect
import threading
from collections.abc import Callable, Sequence

import torch

from pytest_mps.audit import handlers
from pytest_mps.audit.calls import TorchCall
from pytest_mps.audit.origins import Origins
from pytest_mps.audit.stack import Stack, place_of
from pytest_mps.compat.torch import current_autograd_node, next_node_number, node_number
from pytest_mps.findings.project import Project
from pytest_mps.model.sites import LIBRARY, TEST, Site

_MOST_FORWARD_CALLS = 200_000


class _Running(threading.local):
    call: TorchCall | None = None


class SiteCollector:
    """Turns what a Mac would have refused into sites."""

    def __init__(self, project: Project, origins: Origins, report: Callable[[Site], object], is_script: bool) -> None:
        self._project = project
        self._origins = origins
        self._report = report
        # A script's own lines are the user's to fix, even where it plays the part of a test.
        self.is_script = is_script
        self.running = _Running()
        self._reported: set[tuple[str, int, str]] = set()
        self._blamed: set[tuple[str, int]] = set()
        self._forward_calls: list[tuple[int, str, int]] = []

    def start_test(self) -> None:
        self._reported.clear()
        self._blamed.clear()
        self._forward_calls.clear()

    def at(self, place: tuple[str, int], kind: str, op: str, note: str = "") -> None:
        """Report a line, once for each kind in a test. Within a call, it counts only if the call succeeds."""
        if self._project[place[0]] in ("", TEST) and not (self.is_script and place[0]):
            return
        if (*place, kind) not in self._reported:
            site = self._project.site(*place, kind, op, note)
            call = self.running.call
            (call.sites.append if call else self.keep)(site._replace(role=LIBRARY) if site.role == TEST else site)
            self._reported.add((*place, kind))

    def keep(self, site: Site) -> None:
        self._report(site)

    def discard(self, call: TorchCall) -> None:
        """Drop the sites of a call that has failed, so that another call on the same lines may be reported."""
        if call.sites:
            call.sites.clear()
            self._reported.clear()
            self._blamed.clear()

    def refusal(self, kind: str, op: str, error: str, note: str = "") -> None:
        """Report that the running operator would have raised `error` on a Mac, unless the library handles that."""
        stack, node = Stack.now(self._project), current_autograd_node()
        if node is not None and self.running.call is None:
            self.at(self._forward_place(node_number(node)), kind, op, f"In the backward pass. {note}".strip())
        elif not self._is_handled(stack, error):
            self.at(stack.place, kind, op, note)

    def mismatch(self, tensors: Sequence[torch.Tensor], op: str) -> None:
        """Report a call that has CPU tensors among those on the device, if the library has made them."""
        stack = Stack.now(self._project)
        on_cpu = [tensor for tensor in tensors if tensor.is_cpu]
        for tensor in [tensor for tensor in on_cpu if tensor.dim()] or on_cpu:
            origin = self._origins.of(tensor, stack)
            if origin.owner == TEST:
                self._origins.place(tensor)
            if origin.is_to_blame and origin.place not in self._blamed:
                self._blamed.update([origin.place] if origin.place[0] else [])
                self.from_library(stack, op, origin.owner == LIBRARY, origin.place)

    def from_library(self, stack: Stack, op: str, is_its_own: bool = True, made: tuple[str, int] = ("", 0)) -> None:
        """Report a device mismatch. If the library has caused it, the site is its line even within a dependency."""
        if stack.role in ("", TEST) or self._is_handled(stack, "TypeError" if op == "numpy" else "RuntimeError"):
            return
        own = (
            place_of(f) for f in stack.library_frames(self._project) if self._project[f.f_code.co_filename] == LIBRARY
        )
        place = next(own, stack.place) if is_its_own else stack.place
        note = (
            f"The CPU tensor comes from {self._project.shown(made[0])}:{made[1]}." if made[0] and made != place else ""
        )
        if op == "numpy":
            note = "NumPy needs a CPU tensor, so call .cpu() first."
        self.at(place, "device-mismatch", op, note)

    def _is_handled(self, stack: Stack, error: str) -> bool:
        frames = stack.library_frames(self._project) if error else ()
        return any(handlers.catches(*place_of(frame), error, even_any=frame is stack.caller) for frame in frames)

    def note_forward_call(self, stack: Stack) -> None:
        """Remember the line of the next autograd node, since the backward pass has no Python frames."""
        if len(self._forward_calls) > _MOST_FORWARD_CALLS:
            del self._forward_calls[: _MOST_FORWARD_CALLS // 2]
        self._forward_calls.append((next_node_number(), *stack.place))

    def _forward_place(self, node: int) -> tuple[str, int]:
        position = bisect.bisect_right(self._forward_calls, node, key=lambda call: call[0])
        return self._forward_calls[position][1:] if position < len(self._forward_calls) else ("", 0)
