"""Where each CPU tensor came from, which decides whose fault it is when it meets the device."""

from typing import NamedTuple

import torch

from pytest_mps.audit.calls import TorchCall, across, is_plain
from pytest_mps.audit.nearby import NearbyTensors
from pytest_mps.audit.spelling import Spelling
from pytest_mps.audit.stack import Place, Stack, arguments_of, contents
from pytest_mps.compat.torch import in_functorch_transform
from pytest_mps.emulation.limits.row import DOUBLES
from pytest_mps.findings.project import Project
from pytest_mps.model.finding import TEST

# An owner besides the roles of files: it is on the CPU by the test's choice, or for lack of emulation.
BLAMELESS = "blameless"
_ATTRIBUTE = "_pytest_mps_origin"


class Origin(NamedTuple):
    """Who first put some data on the CPU. What is computed from it inherits this."""

    owner: str
    place: Place = Place()
    # The last call from test code in which it was seen not to be the test's.
    visit: tuple[int, int] = (0, 0)

    @property
    def is_to_blame(self) -> bool:
        return self.owner not in (TEST, BLAMELESS)


_OF_THE_TEST, _BLAMELESS = Origin(TEST), Origin(BLAMELESS)


class Origins:
    """Keeps each origin on the tensor's storage, which its views and parameters share."""

    def __init__(self, project: Project, spelling: Spelling, nearby: NearbyTensors) -> None:
        self._project = project
        self._spelling = spelling
        self.nearby = nearby
        # Whether what test code makes goes to the device. A test that takes a device does that itself.
        self.placing = False
        # Whether a device in one of the library's variables is one that the test has chosen for a Mac.
        self.test_chose_mps = False

    def recorded(self, tensor: torch.Tensor) -> Origin | None:
        """Return the origin that is noted on a tensor's storage, if any."""
        return getattr(tensor.untyped_storage(), _ATTRIBUTE, None) if is_plain(tensor) else _BLAMELESS

    def record(self, tensor: torch.Tensor, origin: Origin = _BLAMELESS) -> None:
        if is_plain(tensor):
            setattr(tensor.untyped_storage(), _ATTRIBUTE, origin)

    def of(self, tensor: torch.Tensor, stack: Stack) -> Origin:
        """Return a CPU tensor's origin. One that the library has returned, and the test passes back, is the test's."""
        origin = self.recorded(tensor)
        if origin and (not origin.is_to_blame or stack.role == TEST or origin.visit == stack.visit):
            return origin
        # Those of legacy constructors, such as torch.FloatTensor, are not seen being made.
        if stack.role in (TEST, "") or any(value is tensor for value in stack.handed_over(self._project)):
            origin = _OF_THE_TEST
        else:
            origin = (origin or Origin(stack.role))._replace(visit=stack.visit)
        self.record(tensor, origin)
        return origin

    def note_result(self, result: torch.Tensor, call: TorchCall, stack: Stack) -> Origin:
        """Record and return the origin of a CPU tensor that `call` has returned."""
        if origin := self.recorded(result):
            return origin
        origin = self._origin_of_result(result, call, stack)
        self.record(result, origin)
        return origin

    def _origin_of_result(self, result: torch.Tensor, call: TorchCall, stack: Stack) -> Origin:
        on_cpu = [tensor for tensor in call.tensors if tensor.is_cpu]
        # A scalar may stay on the CPU, so it says little.
        inputs = [self.of(tensor, stack) for tensor in [t for t in on_cpu if t.dim()] or on_cpu]
        if stack.role in (TEST, ""):
            meant = _BLAMELESS in inputs or (call.names_a_device and self._spelling.names_cpu(stack.place, False))
            return _BLAMELESS if meant else _OF_THE_TEST
        if not all(origin.is_to_blame for origin in inputs):
            return _BLAMELESS
        # A cast to float64 is an origin of its own.
        if inputs and (result.dtype not in DOUBLES or any(tensor.dtype in DOUBLES for tensor in on_cpu)):
            return inputs[0]
        if not inputs and self._is_the_users_choice(call, stack):
            return _BLAMELESS
        if stack.caller:
            self.nearby.note(stack.caller)
        return Origin(stack.role, stack.place, stack.visit)

    def _is_the_users_choice(self, call: TorchCall, stack: Stack) -> bool:
        """Return whether a call's device came in a variable, which a Mac's user would have set to mps."""
        if call.names_a_device:
            return not self._spelling.names_cpu(stack.place, True) and not self._has_only_mps(stack)
        if "device" not in call.kwargs or not self.placing:
            return False
        # It is None. With a tensor to follow, the library has forgotten to pass that tensor's device on.
        arguments = arguments_of(stack.entry) if stack.entry else {}
        given = contents(value for name, value in arguments.items() if name != "self")
        return not any(isinstance(value, torch.Tensor) for value in given)

    def _has_only_mps(self, stack: Stack) -> bool:
        """Return whether the test has passed only device tensors. If not, the library may be following them."""
        handed_over = stack.handed_over(self._project, only_arguments=True)
        return self.test_chose_mps and not any(
            isinstance(t, torch.Tensor) and t.is_cpu and t.dim() for t in handed_over
        )

    def place(self, tensor: torch.Tensor) -> bool:
        """Move a test's tensor to the device in place, if that can be done."""
        if not (self.placing and tensor.is_leaf and tensor.grad is None and is_plain(tensor)):
            return False
        if in_functorch_transform() or torch.nn.parameter.is_lazy(tensor):
            return False
        tensor.data = across(tensor)
        return True
