"""Finding test ids in a line of text, or in the stack of a crash."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath

from pytest_mps.manifest.entries import IMPORT

STATUS = r"(PASSED|SKIPPED|XFAIL|XPASS|RERUN|FAILED|ERROR)"
# What a runner puts beside a status: a worker, a percentage, a count or a duration.
DECORATION = r"(?:\[[^\[\]]{0,40}\]|\([^()]{0,40}\)|\d[\d.:]{0,20}m?s)"
_PATH = r"[\w./\\+@-]"
_ID = re.compile(rf"(?<!{_PATH}){_PATH}+\.(?:py|rst|md|txt|ipynb)(?:::(?:<import>|\w+(?:\.\w+)*))+")
_AFTER_PARAMETERS = re.compile(r"\](?=$|[\s`'\"*~,.;:)|<])")
_FRAME = re.compile(r'File "([^"]+\.py)", line (\d{1,9}),? in (\S+)')
# Where a path starts, if it is known to: then it may hold spaces and any other character.
_AFTER_STATUS = re.compile(rf"^[>\s]*(?:{DECORATION}\s+)*{STATUS}(?:\s+{DECORATION})*\s+(?=\S)")
_FOLDER_WITH_SPACE = re.compile(r"[\w.+@-]+/[^\t`'\":=]{0,200}$")
_MOST_BRACKETS, _MOST_PARAMETER_CHARS = 50, 20_000


def find_ids(line: str, in_log: bool = False) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each id."""
    position = 0
    while line.find("::", position) >= 0 and (match := _ID.search(line, position)):
        start = _path_start(line, position, match.start(), in_log)
        position = match.end()
        if line[position : position + 1] == "[":
            position = _parameters_end(line, position)
        yield start, position


def _path_start(line: str, earliest: int, start: int, in_log: bool) -> int:
    """Return where a path starts, given the `start` of its last part without odd characters."""
    if earliest == 0 and start < 300:
        if (status := _AFTER_STATUS.match(line, 0, start + 1)) and not line.startswith(("`", "*"), status.end()):
            return status.end() if " - " not in line[status.end() : start] else start
        if in_log and _FOLDER_WITH_SPACE.match(line[:start]):
            return 0
    quote = line.rfind("`", max(earliest, start - 200), start)
    opens = quote >= 0 and (quote == 0 or line[quote - 1] in " \t(*")
    quoted = line[quote + 1 : start] if opens else ""
    return quote + 1 if _FOLDER_WITH_SPACE.match(quoted) and ".py" not in quoted and "pytest " not in quoted else start


def _parameters_end(line: str, start: int) -> int:
    """Return where parameters end. They may hold spaces and brackets, so take the first that balances."""
    depth, counted, first, limit = 0, start, None, start + _MOST_PARAMETER_CHARS
    for closing in islice(_AFTER_PARAMETERS.finditer(line, start, limit), _MOST_BRACKETS):
        depth += line.count("[", counted, closing.end()) - line.count("]", counted, closing.end())
        counted, first = closing.end(), first or closing.end()
        if depth <= 0:
            return counted
    # Output can follow an id with no space, and a line can be cut short.
    return first or line.find("]", start, limit) + 1 or start


def id_from_stack(lines: Sequence[str], progress_file: str, root: Path) -> str | None:
    """Return the id of the test in a crash's stack. The stack gives its function, and the checkout its class."""
    frames = [match.groups() for line in lines if (match := _FRAME.search(line, 0, 2000))]
    for path, line, function in reversed(frames):
        name = PurePosixPath(path).name
        in_test_file = name.startswith("test") or name.endswith("_test.py") or path.endswith(f"/{progress_file}")
        if in_test_file and (function.startswith("test") or function == "<module>"):
            file = _relative(PurePosixPath(path), progress_file, root)
            names = [IMPORT] if function == "<module>" else [*_classes(root / file, function, int(line)), function]
            return "::".join([file, *names])
    return None


def _relative(path: PurePosixPath, progress_file: str, root: Path) -> str:
    tails = ["/".join(path.parts[start:]) for start in range(int(path.is_absolute()), len(path.parts))]
    known = (tail for tail in tails if tail == progress_file or os.path.isfile(root / tail))
    conventional = (tail for tail in reversed(tails) if tail.startswith(("test/", "tests/")))
    return next(known, None) or next(conventional, tails[-1])


def _classes(file: Path, function: str, line: int) -> list[str]:
    try:
        module = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []
    # The checkout may be newer than the log, so take the nearest function of that name.
    return min(_definitions(module, function, []), key=lambda found: abs(found[0] - line), default=(0, []))[1]


def _definitions(node: ast.AST, function: str, classes: list[str]) -> Iterator[tuple[int, list[str]]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield from _definitions(child, function, [*classes, child.name])
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef) and child.name == function:
            yield from ((line, classes) for line in range(child.lineno, (child.end_lineno or child.lineno) + 1))
