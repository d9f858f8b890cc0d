"""Which operators have MPS kernels, read from the table that every torch build ships."""

import importlib.util
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_mps.findings.kernels import lacking_operators
from pytest_mps.model.releases import Release


class Table(NamedTuple):
    """The operators that run on MPS in the installed release."""

    # Names such as "add.out". Those for other layouts carry their dispatch key: "add.out SparseMPS".
    # Views are the dense ones that touch no data.
    dense: frozenset[str]
    sparse: frozenset[str]
    views: frozenset[str]
    # Those that MPS could have a kernel for, and has none.
    lacking: frozenset[str]

    @classmethod
    def read(cls, path: Path) -> "Table":
        return cls(*map(frozenset, json.loads(path.read_text(encoding="utf-8"))))

    def for_releases(self, releases: Collection[Release]) -> "Table":
        """Return the operators that run in all of some known releases, as far as the installed torch has them."""
        lacking = lacking_operators()
        dense = self.dense | (self.lacking & lacking.keys())
        return self._replace(dense=frozenset(name for name in dense if lacking.get(name, set()).isdisjoint(releases)))


def lacking_in(parsed: list[dict[str, Any]]) -> dict[str, bool]:
    """Return for each operator of torch's table whether it has a kernel for the CPU, and nothing that MPS can use."""
    return {
        name: "CPU" in keys and not any(key == "MPS" or key.startswith("Composite") for key in keys)
        for name, _, keys in _operators(parsed)
    }


def _operators(parsed: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any], set[str]]]:
    """Yield each operator's name and entry, and the dispatch keys for which it or its delegate has a kernel."""
    functions = {function["func"].partition("(")[0]: function for function in parsed}
    for name, function in functions.items():
        delegate = functions.get(function.get("structured_delegate"), function)
        generated = ["CPU"] if "ufunc_inner_loop" in delegate else []
        yield name, function, {*_kernels(function), *_kernels(delegate), *generated}


def _kernels(function: dict[str, Any]) -> dict[str, str]:
    return {key.strip(): kernel for keys, kernel in (function.get("dispatch") or {}).items() for key in keys.split(",")}


def write(folder: str) -> None:
    """Parse torch's table and save what we need. That takes a second, so it is done once, beside the compiler."""
    import yaml

    spec = importlib.util.find_spec("torchgen")
    assert spec is not None
    source = Path(str(spec.origin)).parent / "packaged/ATen/native/native_functions.yaml"
    parsed = yaml.load(source.read_bytes(), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    dense, sparse, views = [], [], []
    for name, function, keys in _operators(parsed):
        own = _kernels(function)
        if "MPS" in keys:
            dense.append(name)
            if "(a)" in function["func"].rpartition("->")[2] and own.get("MPS") == own.get("CPU"):
                views.append(name)
        sparse += [f"{name} {key}" for key in own if key.endswith("MPS") and key != "MPS"]
    lacking = [name for name, lacks in lacking_in(parsed).items() if lacks]
    Path(folder, "operators.json").write_text(json.dumps([dense, sparse, views, lacking]), encoding="utf-8")
