"""Which operators have MPS kernels, read from the table that every torch build ships."""

import importlib.util
import json
from pathlib import Path
from typing import Any, NamedTuple


class Table(NamedTuple):
    """The operators that run on MPS in the installed release."""

    # Names such as "add.out". Those for other layouts carry their dispatch key: "add.out SparseMPS".
    # Views are the dense ones that touch no data.
    dense: frozenset[str]
    sparse: frozenset[str]
    views: frozenset[str]

    @classmethod
    def read(cls, path: Path) -> "Table":
        return cls(*map(frozenset, json.loads(path.read_text(encoding="utf-8"))))


def _kernels(function: dict[str, Any]) -> dict[str, str]:
    return {key.strip(): kernel for keys, kernel in (function.get("dispatch") or {}).items() for key in keys.split(",")}


def write(folder: str) -> None:
    """Parse torch's table and save what we need. That takes a second, so it is done once, beside the compiler."""
    import yaml

    spec = importlib.util.find_spec("torchgen")
    assert spec is not None
    source = Path(str(spec.origin)).parent / "packaged/ATen/native/native_functions.yaml"
    parsed = yaml.load(source.read_bytes(), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    functions = {function["func"].partition("(")[0]: function for function in parsed}
    dense, sparse, views = [], [], []
    for name, function in functions.items():
        own = _kernels(function)
        if "MPS" in own or "MPS" in _kernels(functions.get(function.get("structured_delegate"), {})):
            dense.append(name)
            if "(a)" in function["func"].rpartition("->")[2] and own.get("MPS") == own.get("CPU"):
                views.append(name)
        sparse += [f"{name} {key}" for key in own if key.endswith("MPS") and key != "MPS"]
    Path(folder, "operators.json").write_text(json.dumps([dense, sparse, views]), encoding="utf-8")
