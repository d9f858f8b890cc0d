"""The folder of reproducers and bug reports: one of each for a cause, however many tests share it."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from pytest_mps.devices.variables import fallback_in_effect
from pytest_mps.diagnosis.bugreport import bug_report
from pytest_mps.diagnosis.calls import OperatorCall
from pytest_mps.diagnosis.minimizer import Task
from pytest_mps.diagnosis.trail import Failure
from pytest_mps.diagnosis.trials import failure_of
from pytest_mps.process.children import Process, python_command
from pytest_mps.system import files

SHRINK_SECONDS = 20.0
# The first trials come before the shrinking's own limit.
_SEARCH_SECONDS = 600


class Reproducers:
    """Writes the reproducer and the bug report for a call."""

    def __init__(self, folder: Path, emulated: bool, run_began: float) -> None:
        """Files older than `run_began` are replaced."""
        self._folder = folder
        self._emulated = emulated
        self._run_began = run_began

    def make(
        self,
        call: OperatorCall,
        failure: Failure,
        message: str,
        saved_values: Callable[[], Path | None],
        compare: tuple[int, float] | None = None,
    ) -> tuple[Path | None, Path]:
        """Write and return the reproducer, if a new process confirms one, and the bug report.

        `saved_values` may be slow.
        """
        dtypes = sorted({(tensor["device"], tensor["dtype"]) for tensor in call.tensors()})
        cause = hashlib.sha256(repr((call.op, failure, dtypes if not failure.words else "")).encode()).hexdigest()
        stem = re.sub(r"\W+", "_", call.op)[:80] + f"-{cause[:6]}"
        script, report = self._folder / f"{stem}.py", self._folder / f"{stem}.md"
        files.require_writable(script, "the reproducer")
        if not report.exists() or report.stat().st_mtime < self._run_began:
            found = self._search(call, failure, None, compare, script) if compare is None else False
            if not found and (values := saved_values()) is not None:
                found = self._search(call, failure, values, compare, script)
            text = bug_report(
                call, "wrong result" if compare else failure.ending, message, script if found else None, self._emulated
            )
            files.replace_text(report, text)
        return script if script.exists() else None, report

    def _search(
        self, call: OperatorCall, failure: Failure, values: Path | None, compare: tuple[int, float] | None, script: Path
    ) -> bool:
        outputs = {"repro.py": script, "repro.pt": script.with_suffix(".pt")}
        for path in outputs.values():
            path.unlink(missing_ok=True)
        fallback = fallback_in_effect() == "on" and any(t["device"].startswith("mps") for t in call.tensors())
        task = Task(call.to_json(), failure, str(values or ""), compare, fallback, SHRINK_SECONDS, self._emulated)
        with tempfile.TemporaryDirectory(prefix="pytest-mps-") as name:
            scratch = Path(name)
            (scratch / "task.json").write_text(json.dumps(task), encoding="ascii")
            search = Process.spawn(python_command(Task.__module__, "main", name), os.environ)
            try:
                search.wait(_SEARCH_SECONDS)
            finally:
                search.close()
            if not (scratch / "repro.py").exists() or not failure.is_met_by(
                failure_of(scratch / "repro.py", self._emulated)
            ):
                return False
            for source, path in outputs.items():
                if (scratch / source).exists():
                    shutil.move(scratch / source, path)
        return True
