"""JUnit XML, as pytest writes it."""

import re
import xml.etree.ElementTree as ET
from pathlib import Path

from pytest_mps.importers.found import FoundTests, Mention, outcome_of
from pytest_mps.manifest.entries import IMPORT, PHASES
from pytest_mps.model.errors import InputError

_START = re.compile(r"\s*<(\?xml|testsuites?\b)", re.IGNORECASE)


def looks_like_junit(text: str) -> bool:
    return _START.match(text) is not None


def read_junit(text: str, source: str, root: Path, found_tests: FoundTests) -> None:
    if "<!ENTITY" in text.partition("<testsuite")[0]:
        raise InputError(f"{source}: defines XML entities, which JUnit files do not. Pass pytest's --junitxml file.")
    try:
        # The text is already decoded, so a declared encoding no longer applies.
        tree = ET.fromstring(re.sub(r"\A(\s*)<\?xml[^>]*>", r"\1", text))
    except ET.ParseError as error:
        raise InputError(f"{source}:{error.position[0]}: broken XML: {error}. Import the run's log instead.") from None
    for case in tree.iter("testcase"):
        problems = [child for child in case if child.tag in ("failure", "error")]
        if not case.get("classname"):
            if problems:
                found_tests.skip(case.get("name", ""), "errors in collection")
            continue
        if (name := case.get("name", "")).startswith("<") and name != IMPORT:
            found_tests.skip(name, "faults outside tests")
            continue
        nodeid = _nodeid(case, root)
        if not problems:
            found_tests.note_pass(nodeid)
        for problem in problems:
            whole = problem.get("message") or problem.text or ""
            message = re.sub(r'^failed on \w+ with "|"$', "", whole)[:4000]
            phase = next((phase for phase in PHASES if whole.startswith(f"failed on {phase} ")), "")
            found_tests.add(
                Mention(nodeid, outcome_of(message), True, message, phase="" if IMPORT in nodeid else phase)
            )


def _nodeid(case: ET.Element, root: Path) -> str:
    """Return a test case's id. Its class name is the path and the classes, all joined by dots."""
    parts = case.get("classname", "").split(".")
    files = ["/".join(parts[:length]) + ".py" for length in range(len(parts), 0, -1)]
    named = case.get("file", "").replace("\\", "/")
    file = next((file for file in files if file == named or _exists(root / file)), None)
    # Without the checkout, go by convention: classes start with a capital.
    file = file or next((file for file in files if not Path(file).name[:1].isupper()), files[0])
    return "::".join([file, *parts[file.count("/") + 1 :], case.get("name", "")])


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # The name is too long.
        return False
