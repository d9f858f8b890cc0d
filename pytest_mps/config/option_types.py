"""argparse's `type` functions for our options."""

import math
import re
from argparse import ArgumentTypeError

_LONGEST_TIMEOUT = 10**8
_SYNONYMS = {"true": "on", "yes": "on", "1": "on", "false": "off", "no": "off", "0": "off"}


def text(value: str) -> str:
    if not value.strip():
        raise ArgumentTypeError("it has no value")
    return value.strip()


def word(value: str) -> str:
    return value.strip().lower()


def switch(value: str) -> str:
    return _SYNONYMS.get(word(value), word(value))


def seconds(value: str) -> float:
    if not 0 <= float(value) <= _LONGEST_TIMEOUT:
        raise ArgumentTypeError(f"{value!r} is not a number of seconds. Write, say, 60, or 0 for no limit.")
    return float(value)


def count(value: str) -> int:
    if int(value) < 0:
        raise ArgumentTypeError(f"{value!r} is not a count. Write a whole number, 0 or more.")
    return int(value)


def size(value: str) -> int:
    if word(value) == "0":
        return 0
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})\s*([kmgt])(?:i?b)?", word(value))):
        raise ArgumentTypeError(f"{value!r} is not a size with a unit. Write, say, 3GB, 500MB, or 0 for no limit.")
    return math.ceil(float(match[1]) * (1024 << 10 * "kmgt".index(match[2])))


def shard(value: str) -> tuple[int, int]:
    from pytest_mps.model.run_info import MAX_SHARDS

    match = re.fullmatch(r"([0-9]{1,4}) */ *([0-9]{1,4})", value.strip())
    if not (match and 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS):
        raise ArgumentTypeError(f"{value!r} is not a shard. Write I/N, from 1/N to N/N, with N up to {MAX_SHARDS}.")
    return int(match[1]), int(match[2])
