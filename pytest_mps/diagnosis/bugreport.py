"""A bug report to paste into PyTorch's tracker."""

import platform
import re
from importlib import metadata
from pathlib import Path

from pytest_mps.diagnosis.calls import OperatorCall
from pytest_mps.report.markdown import code
from pytest_mps.report.wording import EMULATED


def bug_report(call: OperatorCall, ending: str, message: str, script: Path | None, emulated: bool) -> str:
    devices = ", ".join(sorted({tensor["device"] for tensor in call.tensors()})) or "the device"
    parts = [f"# {code(call.op)} on {devices}: {code(ending)}"]
    parts += [EMULATED] if emulated else []
    parts += [_block(message), "## The call", _block("\n".join(call.describe())), "## To reproduce"]
    if script is None:
        parts.append(
            "The call does not fail alone, so it depends on earlier work or on something that was not captured."
        )
    else:
        parts.append(_block(script.read_text(encoding="utf-8").rstrip(), "python"))
        if script.with_suffix(".pt").exists():
            parts.append(f"The values matter: attach {code(script.with_suffix('.pt').name)}, which may hold your data.")
    versions = [f"torch {metadata.version('torch')}", f"Python {platform.python_version()}", platform.platform()]
    return "\n\n".join([*parts, "## Versions", _block("\n".join(versions))]) + "\n"


def _block(text: str, language: str = "") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text}\n{fence}"
