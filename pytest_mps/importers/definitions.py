"""The tests that a checkout defines, read from its source, since an import must run none of it."""

import ast
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pytest_mps.findings.project import python_files
from pytest_mps.manifest.matching import file_id, function_id
from pytest_mps.manifest.moves import Collected


def defined_tests(root: Path, wanted: Iterable[str]) -> Collected:
    """Return the functions and methods of the files in which the `wanted` tests may now be."""
    paths, inherited = set(), defaultdict(set)
    for nodeid in wanted:
        paths.add(file_id(nodeid))
        *_, owner, method = ("", *function_id(nodeid).split("::"))
        inherited[owner].add(method)
    files = {root / path for path in paths if os.path.isfile(root / path)}
    if len(files) < len(paths):
        names = {Path(path).name for path in paths}
        files.update(file for file in map(Path, python_files([root])) if file.name in names or _is_for_tests(file))
    nodeids: list[str] = []
    whole_files = set()
    for file in files:
        try:
            module = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue
        whole_files.add(path := Path(os.path.relpath(file, root)).as_posix())
        nodeids += _definitions(module, path, inherited)
    return Collected(str(root), nodeids, whole_files, ["."])


def _is_for_tests(file: Path) -> bool:
    return file.stem.startswith("test") or file.stem.endswith(("_test", "_tests"))


def _definitions(node: ast.AST, parent: str, inherited: Mapping[str, set[str]]) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield f"{parent}::{child.name}"
        elif isinstance(child, ast.ClassDef):
            yield from _definitions(child, f"{parent}::{child.name}", inherited)
            # A base class may have any method, so a class is taken to have kept those that it is listed with.
            yield from (f"{parent}::{child.name}::{method}" for method in inherited.get(child.name, ()) if child.bases)
        elif isinstance(child, ast.stmt):
            yield from _definitions(child, parent, inherited)
