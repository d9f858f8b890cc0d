"""The finding for an error that a test has met only on the device."""

import re
import traceback
from types import TracebackType

import torch

from pytest_mps.audit.collector import Code, Refusal
from pytest_mps.audit.stack import Place, arguments_of, contents
from pytest_mps.compat.torch import DisableTorchFunction, is_compiler_error
from pytest_mps.findings.project import Project
from pytest_mps.model.advice import special_advice
from pytest_mps.model.device_names import as_device
from pytest_mps.model.finding import TEST
from pytest_mps.model.kinds import NO_CUDA

_NOTE_CHARS = 200


def refusal_behind(error: BaseException, project: Project) -> tuple[Refusal, list[Code]] | None:
    """Return an error as a refusal, with the functions that were running. None if it is not the library's doing."""
    steps: list[TracebackType] = []
    step = error.__traceback__
    while step is not None:
        if role := project[step.tb_frame.f_code.co_filename]:
            steps = [] if role == TEST else [*steps, step]
        step = step.tb_next
    # No call in compiled code is seen, so whose tensor has caused its error is not known.
    if not steps or is_compiler_error(error) or _is_the_tests_doing(steps):
        return None
    last, text = steps[-1], "".join(traceback.format_exception_only(error)).strip()
    place = Place(last.tb_frame.f_code.co_filename, last.tb_lineno, last.tb_frame.f_code, last.tb_lasti)
    kind = "hard-coded-cuda" if re.search(NO_CUDA, text, re.IGNORECASE) else "device-error"
    refusal = Refusal(place, kind, "", f"{text.splitlines()[0][:_NOTE_CHARS].rstrip('.')}.", special_advice(text))
    return refusal, [(step.tb_frame.f_code.co_filename, step.tb_frame.f_code.co_firstlineno) for step in steps]


def _is_the_tests_doing(steps: list[TracebackType]) -> bool:
    """Return whether the test has asked for CUDA itself, or mixed CPU and device tensors, as a Mac's user would not."""
    with DisableTorchFunction():
        arguments = arguments_of(steps[0].tb_frame).values()
        devices = {
            value.device.type for value in contents(arguments) if isinstance(value, torch.Tensor) and value.dim()
        }
    # The first GPU means MPS in test code, so that one is the library's own default.
    names_cuda = any(device and device.type == "cuda" and device.number for device in map(as_device, arguments))
    return devices >= {"cpu", "mps"} or names_cuda or any(step.tb_frame.f_code.co_name == "cuda" for step in steps)
