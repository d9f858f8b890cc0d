"""A process that searches for the smallest reproducer. It loads torch once, so that on Linux a trial costs a fork."""

import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pytest_mps.diagnosis.calls import OperatorCall
from pytest_mps.diagnosis.scripting import Recipe, Unwritable, extent, script
from pytest_mps.diagnosis.shrinking import simpler
from pytest_mps.diagnosis.trail import Failure
from pytest_mps.diagnosis.trials import failure_of
from pytest_mps.emulation import loader

_INLINE_VALUES = 24
_IMPORT_GUESSES = 4


class Task(NamedTuple):
    """The call to reproduce and the failure to keep, as the searching process is given them."""

    call: str
    failure: tuple[str, str, bool]
    # A file of saved inputs, or nothing to use generated ones only.
    values: str
    compare: tuple[int, float] | None
    fallback: bool
    seconds: float
    emulated: bool


def main(folder: str) -> None:
    """Search for the script that `task.json` asks for. Leave `repro.py`, and maybe `repro.pt`, if one fails rightly."""
    task = Task(*json.loads(Path(folder, "task.json").read_text(encoding="ascii")))
    if task.emulated:
        loader.start()
    _Search(task, Path(folder)).run()
    os._exit(0)  # Unloading torch is slow.


class _Search:
    def __init__(self, task: Task, folder: Path) -> None:
        import torch

        self._torch: Any = torch
        self._task = task
        self._folder = folder
        self._saved = torch.load(task.values) if task.values else []
        self._tried: dict[str, bool] = {}
        if task.values:
            os.symlink(task.values, folder / "trial.pt")

    def run(self) -> None:
        task, call = self._task, OperatorCall.from_json(self._task.call)
        generated = Recipe(call, compare=task.compare and (task.compare[0], task.compare[1]), fallback=task.fallback)
        saved = replace(generated, values={number: f"saved[{number}]" for number in range(len(self._saved))})
        lines = ["", *call.imports[:_IMPORT_GUESSES]]
        starts = (replace(recipe, import_line=line) for recipe in (generated, saved) for line in lines)
        if (best := next(filter(self._fails, starts), None)) is None:
            return
        deadline = time.monotonic() + task.seconds
        while smaller := next((r for r in simpler(best) if time.monotonic() < deadline and self._fails(r)), None):
            best = smaller
        self._write(best)

    def _fails(self, recipe: Recipe) -> bool:
        try:
            text = script(recipe)
        except Unwritable:
            return False
        if text not in self._tried:
            (trial := self._folder / "trial.py").write_text(text, encoding="utf-8")
            failure = failure_of(trial, self._task.emulated, fork=sys.platform != "darwin")
            self._tried[text] = Failure(*self._task.failure).is_met_by(failure)
        return self._tried[text]

    def _write(self, recipe: Recipe) -> None:
        """Write the script. A few values go into it, and of more only those that are needed go into a file."""
        sources, kept = {}, {}
        for number in sorted({tensor["storage"] for tensor in recipe.call.tensors()} & recipe.values.keys()):
            size = max(extent(tensor) for tensor in recipe.call.tensors() if tensor["storage"] == number)
            values = self._saved[number][:size]
            if size <= _INLINE_VALUES and not values.is_complex():
                literal = str(values.tolist()).replace("nan", "torch.nan").replace("inf", "torch.inf")
                sources[number] = f"torch.tensor({literal}, dtype={values.dtype})"
            else:
                sources[number], kept[number] = recipe.values[number], values.clone()
        if kept:
            self._torch.save(kept, self._folder / "repro.pt")
        (self._folder / "repro.py").write_text(script(replace(recipe, values=sources)), encoding="utf-8")
