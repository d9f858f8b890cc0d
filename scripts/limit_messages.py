"""Finds the limit messages in torch's macOS library that have neither a row in the table of limits nor a reason."""

import re
from functools import cache
from pathlib import Path

import torch

from pytest_mps.emulation import rules
from pytest_mps.emulation.limits import EVERY_LIMIT
from pytest_mps.emulation.limits.row import INSTALLED

_LIMIT_WORDS = re.compile(
    r"support|implement|\bonly\b|limit|exceed|larger than|know how|n[o']t allow|currently|on-going|rank >", re.I
)
_NAMES_MPS = re.compile(r"MPS|(?<![a-z])mps|Metal")
# Libraries that a Mac's build lacks or adds, ONNX's manual, and assertions, which differ by their path.
_OTHER_SUBJECTS = re.compile(
    r"MKL|(?i:mkldnn|onednn)|FBGEMM|BF16 Unsupported|Only Bfloat16 and Float|Unimplemented \(|failed to create \w"
    r"|broadcast|Proto file|UV transport|record_context_cpp|does not have an element|INTERNAL ASSERT|Double backward"
)
# Each reason, with a piece of every message that it covers.
WITHOUT_ROW = {
    "It is about the machine, its memory or its profiler, not about a call": (
        *("unified memory", "macOS 14.0+", "Metal 2.0", "watermark", "WATERMARK", "INCLUDE_SCHEDULE_INTERVAL"),
    ),
    "It is a warning, and the call goes on": (
        *(
            "performance implications",
            "impact performance",
            "falling back to CPU",
            "not supported on MPS backend. ",
            "supported natively",
        ),
        "' is not currently supported ",
    ),
    "It holds only before macOS 15.1": ("Output channels > 65536", "from MacOS15 onwards"),
    "Making the float64 tensor is refused first": ("Cannot convert a float64 Tensor", "float64 is not supported on"),
    "The CPU refuses the same call, so it fails emulated too, in the CPU's words": (
        *("Index dim must not exceed", "the only valid index for a 0-dim", "negative values for beta"),
        *("half to float conversion", "normal_kernel_mps", "random_mps handles only", ": not implemented for "),
        *(": Unsupported Bicubic", "backward on MPS only supports bilinear", "Only float, bfloat and half"),
        *("forward AD with lstm_mps_backward_out", "only supports CPU, XPU, CUDA, MPS"),
    ),
    "Integers have no gradients, and the forward call is refused first": ("linear backward", "mps_linear_backward"),
    "It is the last branch of a switch whose value the caller has checked": (
        *("Unsupported data type: ", "Unsupported normalization", "Unsupported number of param", "Unsupported resize"),
        *("Unsupported reduction type", "reduction type not supported", "Unsupported scalar type '", "prefill"),
        *("mps_copy_ is implemented only", "baddbmm for this input type"),
    ),
    "It needs sparse tensors or Metal shaders, and such a test is counted as not checked": (
        *("only strided tensors", "sparse_sparse_matmul_mps", "exceeds dense.dim", "Threadgroup size exceeds"),
    ),
    "It needs over 2**31 elements or 16 dimensions, and the wheel does not show which calls reach it": (
        *("dims larger than INT_MAX", "embedding_dense_backward_mps", "exceeds metal max_ndim", ": tensor rank > "),
    ),
}


def strings_in(library):
    texts = (part for part in library.split(b"\0") if 12 <= len(part) <= 420 and b" " in part and part.isascii())
    return {text.decode() for text in texts if text.decode().replace("\n", " ").isprintable()}


@cache
def _on_linux():
    return "\0".join(strings_in((Path(torch.__file__).parent / "lib/libtorch_cpu.so").read_bytes()))


def messages_without_row(library, release):
    """Those that name MPS count, and for the installed release those that its Linux build lacks."""
    worded = (text for text in strings_in(library) if _LIMIT_WORDS.search(text) and not _OTHER_SUBJECTS.search(text))
    ours = "\0".join([rules.NO_KERNEL, *(limit.message for limit in EVERY_LIMIT if release in limit.releases)])
    excused = [piece for pieces in WITHOUT_ROW.values() for piece in pieces]
    left = (text for text in worded if text not in ours and not any(piece in text for piece in excused))
    return sorted(
        text for text in left if _NAMES_MPS.search(text) or (release == INSTALLED and text not in _on_linux())
    )
