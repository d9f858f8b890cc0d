"""Hearing every fall back to the CPU, whatever the suite's warning filters say.

torch warns once in a process unless told to warn always, and a filter can hide even that. So a filter of ours, which
stays first in the list, listens to each warning's text.
"""

import re
import warnings
from collections.abc import Callable
from typing import Any, SupportsIndex

from pytest_mps.model.causes import FALLBACK, classify

UNNAMED = "(an operator that falls back by itself)"
_PRINTED_WARNING = re.compile(r"\[W[^]\n]*\] Warning: (.*\n?)")


class FallbackListener:
    """Takes torch's fallback warnings from Python and from standard error, and passes on their operators."""

    def __init__(self, on_fallback: Callable[[str], object], each_time: Callable[[str], object] | None = None) -> None:
        """`on_fallback` is told of each operator once for each `listen`, and `each_time` of every call."""
        self._each_time = each_time
        self._on_fallback = on_fallback
        self._heard: dict[str, str] = {}
        self._warned = False

    def listen(self) -> None:
        """Start listening, until an enclosing `warnings.catch_warnings` ends."""
        self._heard.clear()
        others = [entry for entry in warnings.filters if id(entry[1]) != id(self)]
        vars(warnings)["filters"] = _FirstStaysFirst([("ignore", self, Warning, None, 0), *others])

    def match(self, text: str) -> bool:
        """Hear a warning's text, as a filter's pattern does. Hide all but the first fallback, as torch would."""
        if not FALLBACK.search(text) or not re.search("MPS|mps", text):
            return False
        if text not in self._heard:
            self._heard[text] = classify(text).op or UNNAMED
            self._on_fallback(self._heard[text])
        if self._each_time:
            self._each_time(self._heard[text])
        repeated, self._warned = self._warned, True
        return repeated

    def read_stderr(self, text: str) -> str:
        """Hear the warnings that torch prints itself, as under `torch.ops`. Return `text` without repeats."""
        return _PRINTED_WARNING.sub(lambda line: "" if self.match(line[1]) else line[0], text)


class _FirstStaysFirst(list[Any]):
    """The `warnings` module adds by `insert(0, ...)`, copies by `[:]` and clears by `[:] = []` or `del [:]`."""

    def insert(self, index: SupportsIndex, entry: Any) -> None:
        super().insert(max(int(index), 1), entry)

    def __getitem__(self, index: Any) -> Any:
        return _FirstStaysFirst(self) if index == slice(None) else super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        first = self[0]
        super().__setitem__(index, value)
        if first not in self:
            super().insert(0, first)

    def __delitem__(self, index: Any) -> None:
        self[index if isinstance(index, slice) else slice(index, index + 1 or None)] = []
