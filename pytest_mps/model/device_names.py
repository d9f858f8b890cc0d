"""Device and dtype names as people type them. Nothing here imports torch."""

import re
import sys
from typing import NamedTuple

from pytest_mps.model.errors import InputError, choices_hint

ALL = "all"
DEVICE_TYPES = ("cpu", "mps", "cuda", "xpu")
FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")
DTYPES = (*FLOAT_DTYPES, "complex64", "complex128", "int8", "int16", "int32", "int64", "uint8", "bool")
_DTYPE_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "long": "int64",
}
_DEVICE = re.compile(rf"({'|'.join(DEVICE_TYPES)})(?::([0-9]{{1,3}}))?")


class Device(NamedTuple):
    """A torch device, such as mps:0."""

    type: str
    number: int = 0

    @property
    def id(self) -> str:
        """The name in test ids: `mps` and `mps:0` must find the same manifest entries."""
        return f"{self.type}:{self.number}" if self.number else self.type

    def __str__(self) -> str:
        """Return the name for torch, with the index that a tensor's device has."""
        return "cpu" if self.type == "cpu" else f"{self.type}:{self.number}"


CPU = Device("cpu")


def as_device(value: object) -> Device | None:
    """Return the device that a string or a `torch.device` names, if it names one."""
    text = _text(value, "device")
    match = _DEVICE.fullmatch(text.lower().replace(" ", "")) if text and len(text) < 16 else None
    if not match:
        return None
    return CPU if match[1] == "cpu" else Device(match[1], int(match[2] or 0))


def as_dtype(value: object) -> str | None:
    """Return the dtype that a `torch.dtype` or its full name stands for. Words such as `long` are too common."""
    name = (_text(value, "dtype") or "").removeprefix("torch.")
    return name if name in DTYPES else None


def _text(value: object, torch_class: str) -> str | None:
    if isinstance(value, str) or type(value) is getattr(sys.modules.get("torch"), torch_class, None):
        return str(value)
    return None


def canonical_dtype(word: str) -> str | None:
    name = word.lower().removeprefix("torch.")
    return name if name in DTYPES else _DTYPE_ALIASES.get(name)


def words(value: object) -> list[str]:
    """Return the names in an option's value, which a suite may have parsed into a list or any other type."""
    if value is None:
        return []
    parts = value if isinstance(value, list | tuple | set) else [value]
    names = ("".join(name.lower().split()) for part in parts for name in str(part).split(","))
    return list(dict.fromkeys(name for name in names if name))


def parse_devices(value: object, option: str) -> list[Device]:
    """Return the devices that `value` names one by one; `all` is for the caller to expand."""
    _require_names(value, option, "mps")
    devices = []
    for word in words(value):
        if device := as_device(word):
            devices.append(device)
        elif word != ALL:
            raise InputError(f"{option}: unknown device {word!r}. {choices_hint(word, (*DEVICE_TYPES, ALL))}")
    return list(dict.fromkeys(devices))


def parse_dtypes(value: object, option: str) -> list[str]:
    _require_names(value, option, "float32")
    dtypes: list[str] = []
    for word in words(value):
        if word == ALL:
            dtypes += FLOAT_DTYPES
        elif dtype := canonical_dtype(word):
            dtypes.append(dtype)
        else:
            raise InputError(f"{option}: unknown dtype {word!r}. {choices_hint(word, (*DTYPES, ALL))}")
    return list(dict.fromkeys(dtypes))


def _require_names(value: object, option: str, example: str) -> None:
    if not words(value):
        raise InputError(f"{option} has no value. Write, for example, {option}={example}.")


def names_accelerator(value: object) -> bool:
    return any(word == ALL or as_device(word) not in (None, CPU) for word in words(value))
