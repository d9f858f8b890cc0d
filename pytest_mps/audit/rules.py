"""The device's rules during an audit: what a Mac would refuse is noted, and the call goes on."""

from functools import partial
from typing import Any

from torch import Tensor

from pytest_mps.audit.collector import Collector, Refusal
from pytest_mps.audit.copies import Copies
from pytest_mps.audit.origins import Origins
from pytest_mps.audit.spelling import Spelling
from pytest_mps.audit.stack import Stack, contents
from pytest_mps.audit.threads import Threads
from pytest_mps.audit.wrong_results import WRONG_RESULTS
from pytest_mps.compat.torch import DisableTorchFunction, current_autograd_node
from pytest_mps.emulation.limits import always_falls_back, limits_of
from pytest_mps.emulation.limits.row import NONDETERMINISTIC, RELEASES, Arguments, Limit, Trigger
from pytest_mps.emulation.rules import Answer, Rules, arguments_of, releases_that_refuse
from pytest_mps.emulation.table import Table
from pytest_mps.findings.project import Project
from pytest_mps.model.releases import NEWEST, Span

# A Mac waits for the device in these, since the CPU needs their result.
_WAITING = ("_local_scalar_dense", "equal", "nonzero", "masked_select")


def extra_rows() -> list[Limit]:
    """Return the calls that the shim must ask about in an audit, besides the limits."""
    watching = partial(Limit, releases=Span(NEWEST), source="", message="", example="")
    return [*WRONG_RESULTS, watching(_WAITING), watching(("copy",), trigger=Trigger.SCALAR)]


def _is_about_dtype(row: Limit) -> bool:
    return bool(row.dtypes) or row.error == "TypeError"


class AuditRules(Rules):
    """Rules that report a refusal and let the call go on. The shim calls each method by name."""

    def __init__(
        self,
        table: Table,
        project: Project,
        origins: Origins,
        spelling: Spelling,
        collector: Collector,
        copies: Copies,
        threads: Threads,
    ) -> None:
        super().__init__(table)
        self._project, self._origins, self._collector = project, origins, collector
        self._spelling, self._copies, self._threads = spelling, copies, threads
        self._wrong_results: dict[str, list[Limit]] = {}
        for row in WRONG_RESULTS:
            for name in row.operators:
                self._wrong_results.setdefault(name, []).append(row)

    def no_kernel(self, operator: str, details: list[Any]) -> Answer:
        error = super().no_kernel(operator, details)
        if error[:1] == ["NotImplementedError"]:
            self._collector.refusal("missing-op", operator, (error[0], error[1]), "", releases_that_refuse(operator))
        elif not error and not always_falls_back(operator.partition("::")[2]):
            self._collector.refusal("cpu-fallback", operator, None)
        return []

    def wrong_generator(self, operator: str, details: list[Any]) -> Answer:
        stack, call = Stack.now(self._project), self._collector.running.call
        if call and (generator := call.kwargs.get("generator")) is not None:
            with DisableTorchFunction():
                is_given = any(value is generator for value in stack.handed_over(self._project))
            line, tests = self._spelling.generator(stack.place), stack.test_frames(self._project)
            if not is_given and (line or not any(self._spelling.makes_generator(f.f_code.co_filename) for f in tests)):
                name, text = super().wrong_generator(operator, details)
                origin = (stack.place.filename, line, "The CPU generator comes from") if line else None
                fix = "Make the generator on the device: torch.Generator(device=x.device)"
                refusal = Refusal(stack.place, "device-mismatch", operator, "", fix, origin, (name, text))
                self._collector.from_library(stack, refusal)
        return []

    def new_thread(self, operator: str, details: list[Any]) -> Answer:
        self._threads.entering(operator, crowded=details[0])
        return []

    def limit(self, operator: str, details: list[Any]) -> Answer:
        met, *values = details
        arguments = arguments_of(operator, values)
        with DisableTorchFunction():
            self._note_waits(arguments)
            exceeded = [(row, text) for row in limits_of(arguments.operator) if (text := row.objection(arguments, met))]
            for row, text in exceeded:
                if _is_about_dtype(row):
                    self._exceeded(row, "unsupported-dtype", operator, (row.error, text), text)
                elif row.trigger is not Trigger.MIXED and row.error != NONDETERMINISTIC:
                    self._exceeded(row, "unsupported-argument", operator, (row.error, text), text)
            for row in self._wrong_results.get(arguments.operator, ()):
                if (text := row.objection(arguments, met)) and not self._is_the_tests_scalar(row, arguments):
                    self._exceeded(row, "wrong-result", operator, None, f"{text} See {row.source}")
            mixed = (text for row, text in exceeded if row.trigger is Trigger.MIXED and not _is_about_dtype(row))
            return self._mixed(operator, arguments, text) if (text := next(mixed, "")) else []

    def _exceeded(self, row: Limit, kind: str, operator: str, error: tuple[str, str] | None, note: str) -> None:
        is_unconfirmed = RELEASES[0] > NEWEST or not row.is_certain
        self._collector.refusal(kind, operator, error, note, row.releases.known, is_unconfirmed)

    def _is_the_tests_scalar(self, row: Limit, arguments: Arguments) -> bool:
        if row.trigger is not Trigger.OFFSET_SCALAR:
            return False
        stack = Stack.now(self._project)
        return not any(self._origins.of(tensor, stack).is_to_blame for tensor in arguments.tensors if tensor.is_cpu)

    def _note_waits(self, arguments: Arguments) -> None:
        if arguments.operator in _WAITING:
            self._copies.waited()
        elif arguments.operator == "copy" and arguments.self.is_cpu != arguments.src.is_cpu:
            self._copies.copying(arguments.self, arguments.src, arguments.non_blocking)

    def _was_given_a_cpu_tensor(self) -> bool:
        """Return whether the caller of TorchScript holds one of the test's. What comes of it there is not tracked."""
        stack = Stack.now(self._project)
        held = contents(stack.caller.f_locals.values()) if stack.caller else ()
        on_cpu = (value for value in held if isinstance(value, Tensor) and value.is_cpu and value.dim())
        return not all(self._origins.of(tensor, stack).is_to_blame for tensor in on_cpu)

    def _mixed(self, operator: str, arguments: Arguments, text: str) -> Answer:
        call = self._collector.running.call
        if call is None:
            # In the backward pass it only repeats what the forward pass did.
            if current_autograd_node() is None and not self._was_given_a_cpu_tensor():
                self._collector.mismatch(arguments.tensors, operator)
            return []
        call.mixed = True
        # Autograd would hand a CPU tensor a gradient on the device. The mode moves the tensors, and tries again.
        follows = any(t.is_cpu and t.requires_grad for t in arguments.tensors) or (
            arguments.tensors[0].is_cpu and any(t.requires_grad for t in arguments.tensors)
        )
        return ["RuntimeError", text] if follows else []
