"""Finds the limit messages in a macOS library that have neither a row in the table of limits nor a reason."""

import re
from collections import defaultdict

from pytest_mps.emulation import rules
from pytest_mps.emulation.limits import EVERY_LIMIT
from pytest_mps.model.releases import Release

_LIMIT_WORDS = re.compile(
    r"support|implement|\bonly\b|limit|exceed|larger than|know how|n[o']t allow|currently|on-going|rank >"
    r"|expected non ",
    re.I,
)
# Assertions, and the libraries that are linked after the last file of MPS.
_OTHER_SUBJECTS = re.compile(r"INTERNAL ASSERT|^failed to create \w|is not linked with|supported DeviceType")
# The newest release whose messages have all been read. No reason below excuses a message that came later.
SETTLED = Release(2, 16)
# Each reason, with a piece of every message that it covers.
WITHOUT_ROW = {
    "It is about the machine, its memory or its profiler, not about a call": (
        *("unified memory", "macOS 14.0+", "Metal 2.0", "watermark", "WATERMARK", "INCLUDE_SCHEDULE_INTERVAL"),
    ),
    "It is a warning, and the call goes on": (
        *("performance implications", "impact performance", "falling back to CPU", "not supported on MPS backend. "),
        *("supported natively", "' is not currently supported ", "nonzero op is not", "running EFFICIENT_ATTENTION"),
    ),
    "It holds only before macOS 15.1": (
        *("Output channels > 65536", "from MacOS15 onwards", "MacOS15+", "MacOS 14", "MacOS_14", "MacOS 13", "MacOS13"),
        *("MacOS_13", "macOS 13", "macOS13", "no support for int64 for"),
    ),
    "Making the float64 tensor is refused first": (
        *("Cannot convert a float64 Tensor", "float64 is not supported on", "with scalar type: Double"),
        "Cannot convert a MPS Tensor to float64",
    ),
    "The CPU refuses the same call, so it fails emulated too, in the CPU's words": (
        *("Index dim must not exceed", "the only valid index for a 0-dim", "negative values for beta"),
        *("half to float conversion", "normal_kernel_mps", "handles only integral"),
        *(": Unsupported Bicubic", "backward on MPS only supports bilinear", "Only float, bfloat and half"),
        *("GELU is only", "Polygamma is implemented", "searchsorted is not", "Adaptive max pooling", "driver="),
        *("_mps only supports floating types", "segment_reduce()", "Found overlap", "unique is not supported"),
        *("Scatter reduce mean mode", "with mixed dtypes"),
    ),
    "The wheel does not show for which dtypes, and `make conformance` finds none that torch's tests use": (
        *("not implemented for ", " not implemented on MPS for "),
    ),
    "Integers have no gradients, and the forward call is refused first": ("linear backward", "mps_linear_backward"),
    "Its caller has checked the same, and takes another kernel": (
        *("dropout_p != 0.0", "head_dim for MPP", "it does not support dropout", "it only supports floating point"),
    ),
    "It is the last branch of a switch whose value the caller has checked": (
        *("Unsupported data type: ", "Unsupported normalization", "Unsupported number of param", "Unsupported resize"),
        *("Unsupported reduction type", "reduction type not supported", "Unsupported scalar type '", "prefill"),
        *("mps_copy_ is implemented only", "baddbmm for this input type", "Unsupported type", "unsupported dtype "),
        *(" not supported for index.Tensor_out", "Unsupported CPU scalar type"),
    ),
    "It needs sparse tensors or Metal shaders, and such a test is counted as not checked": (
        *("only strided tensors", "sparse_sparse_matmul_mps", "exceeds dense.dim", "Threadgroup size exceeds"),
        "Metal setBytes",
    ),
    "It needs over 2**29 elements or 16 dimensions, and the wheel does not show which calls reach it": (
        *("dims larger than INT_MAX", "embedding_dense_backward_mps", "exceeds metal max_ndim", ": tensor rank > "),
        *(
            "64-bit indexing",
            "exceeds 2^32",
            "exceeds int32",
            "INT32_MAX",
            "past INT_MAX",
            "exceed 2**31",
            "2^31",
            "2^29",
        ),
        *(" of size ", "transforms of length", "does not support tensors with ", "for tensor with more than "),
    ),
    "In 2.6 it is in a kernel that later releases make of others": ("linalg.lu_factor(): ",),
    "The wheel does not show which calls reach it": ("lowest() -> max() range", "Not implemented for MPS"),
    "Products of scaled float8 matrices have no rows yet": ("_scaled_", "swizzle", "Bias is not supported when"),
}


def mps_strings(library):
    """Yield the strings of a library's MPS code. The linker keeps those of a source file together, with its path."""
    in_mps = False
    for part in library.split(b"\0"):
        if 12 <= len(part) <= 420 and part.isascii():
            text = part.decode()
            if text.startswith("/") and text.endswith((".mm", ".cpp", ".cc", ".c")):
                in_mps = "/mps/" in text and text.endswith(".mm")
            elif in_mps and " " in text and text.isprintable():
                yield text


def messages_without_row(libraries):
    """Return each such message with the releases in which it has no row."""
    pieces = [piece for pieces in WITHOUT_ROW.values() for piece in pieces]
    left, excused = defaultdict(list), set()
    for release, library in sorted(libraries.items()):
        worded = {t for t in mps_strings(library) if _LIMIT_WORDS.search(t) and not _OTHER_SUBJECTS.search(t)}
        excused.update(text for text in worded if release <= SETTLED and any(piece in text for piece in pieces))
        ours = "\0".join([rules.NO_KERNEL, *(limit.message for limit in EVERY_LIMIT if release in limit.releases)])
        for text in sorted(worded - excused):
            if text not in ours:
                left[text].append(release)
    return left
