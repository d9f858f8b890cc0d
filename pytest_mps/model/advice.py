"""What to do about an error. Some messages call for other advice than the rest of their kind."""

import re

from pytest_mps.model.causes import classify, plain_lines
from pytest_mps.model.kinds import KINDS

_NO_GPU = (
    "Far less was asked for than the limit allows, so this machine has no usable GPU, as on some hosted runners. "
    "Smaller inputs cannot help: use another runner."
)
_SIZE = r"(\d{1,15}(?:\.\d{1,9})?) (bytes|[KMG]i?B)"
_ALLOCATION = re.compile(
    rf"allocated: {_SIZE}, other allocations: {_SIZE}, max allowed: {_SIZE}\)\. Tried to allocate {_SIZE}"
)


def next_step(message: str, kind: str = "") -> str:
    """Return the advice for an error message. Give its `kind` if that is known."""
    kind = kind if kind in KINDS else classify(message).kind
    return special_advice(message, kind) or KINDS[kind].next_step


def special_advice(message: str, kind: str = "") -> str:
    """Return advice that fits a message better than that of its kind, if there is some."""
    kind, text = kind or classify(message).kind, "\n".join(plain_lines(message))
    if kind == "out-of-memory" and _is_far_from_the_limit(text):
        return _NO_GPU
    return next((advice for pattern, advice in KINDS[kind].special if re.search(pattern, text, re.I | re.M)), "")


def _is_far_from_the_limit(text: str) -> bool:
    if not (match := _ALLOCATION.search(text)):
        return False
    held, others, limit, wanted = (
        float(number) * 1024 ** "bKMG".index(unit[0])
        for number, unit in zip(match.groups()[::2], match.groups()[1::2], strict=True)
    )
    return bool(held + others + wanted < limit / 2)
