"""What to do about an error. Some messages call for other advice than the rest of their kind."""

import re
from typing import NamedTuple

from pytest_mps.model.causes import NEXT_STEPS, classify, plain_lines


class _Advice(NamedTuple):
    # The kinds that it is for.
    kinds: tuple[str, ...]
    pattern: str
    text: str


_MISSING_DTYPE = ("unsupported-dtype",)
_ADVICE = (
    _Advice(
        ("other", "device-mismatch"),
        r"deserialize object on (?:a )?(?:CUDA|MPS) device",
        "The file was saved from another device. Pass map_location to torch.load.",
    ),
    _Advice(
        ("other", "device-mismatch"),
        r"not compiled with CUDA|No CUDA GPUs are available|Found no NVIDIA driver|CUDA is not available"
        r"|torch\.cuda\.\w+Tensor not available|torch\._C' has no attribute '_cuda_|must be a CUDA tensor",
        "The code asks for CUDA, which a Mac lacks. Take the device from the caller, or from an input tensor.",
    ),
    _Advice(
        ("other", "unsupported-dtype", "unsupported-argument"),
        r"In MPS autocast, but the target dtype is not supported|MPS Autocast only supports",
        "Autocast takes float16 or bfloat16. Pass one of them as its dtype, or turn it off.",
    ),
    _Advice(
        ("other", "device-mismatch", "wrong-result"),
        r"^(?=.*(?:device\(type='mps', index=0\)|'mps:0'))(?=.*(?:device\(type='mps'\)|(?<!type=)'mps')).*[=!]=",
        "The devices mps and mps:0 are unequal, and a tensor's device has the index. Compare device.type.",
    ),
    _Advice(
        _MISSING_DTYPE,
        r"complex128|ComplexDouble|complex<double>",
        "MPS lacks complex128. Use complex64, or do this step on the CPU.",
    ),
    _Advice(
        _MISSING_DTYPE,
        r"^(?!.*float64)(?:(?!.*only).*complex)",
        "MPS lacks complex numbers here, and float32 cannot stand in for them. Do this step on the CPU.",
    ),
    _Advice(
        _MISSING_DTYPE,
        r"^(?!.*(?:float|half|double|only)).*\b(?:int64|long)\b",
        "MPS lacks int64 here. Use int32 if the values fit, or do this step on the CPU.",
    ),
)
_NO_GPU = (
    "Far less was asked for than the limit allows, so this machine has no usable GPU, as on some hosted runners. "
    "Smaller inputs cannot help: use another runner."
)
_SIZE = r"(\d{1,15}(?:\.\d{1,9})?) (bytes|[KMG]i?B)"
_ALLOCATION = re.compile(
    rf"allocated: {_SIZE}, other allocations: {_SIZE}, max allowed: {_SIZE}\)\. Tried to allocate {_SIZE}"
)


def next_step(message: str) -> str:
    """Return the advice for an error message."""
    kind, text = classify(message).kind, "\n".join(plain_lines(message))
    if kind == "out-of-memory" and _is_far_from_the_limit(text):
        return _NO_GPU
    for advice in _ADVICE:
        if kind in advice.kinds and re.search(advice.pattern, text, re.IGNORECASE | re.MULTILINE):
            return advice.text
    return NEXT_STEPS[kind]


def _is_far_from_the_limit(text: str) -> bool:
    if not (match := _ALLOCATION.search(text)):
        return False
    held, others, limit, wanted = (
        float(number) * 1024 ** "bKMG".index(unit[0])
        for number, unit in zip(match.groups()[::2], match.groups()[1::2], strict=True)
    )
    return bool(held + others + wanted < limit / 2)
