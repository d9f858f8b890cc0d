"""Adds to pytest's JUnit XML the errors that pytest did not live to see."""

import xml.etree.ElementTree as ET
from collections.abc import Sequence
from pathlib import Path

from pytest_mps.model.plaintext import printable
from pytest_mps.model.run_info import Fault
from pytest_mps.system import files

_EMPTY = '<testsuites><testsuite name="pytest" errors="0" failures="0" skipped="0" tests="0"/></testsuites>'


def add_errors(path: Path, faults: Sequence[Fault], is_of_this_run: bool) -> None:
    """Add a test case with an error for each fault. A file of an earlier run is replaced."""
    try:
        root = ET.parse(path).getroot() if is_of_this_run else ET.fromstring(_EMPTY)
    except (OSError, ET.ParseError):  # The process crashed before it had written the file.
        root = ET.fromstring(_EMPTY)
    suite = next(root.iter("testsuite"), root)
    for counter in ("tests", "errors"):
        suite.set(counter, str(int(suite.get(counter, 0)) + len(faults)))
    suite.extend(map(_test_case, faults))
    files.require_writable(path, "JUnit XML")
    try:
        files.replace_text(path.resolve(), f'<?xml version="1.0" encoding="utf-8"?>{ET.tostring(root, "unicode")}')
    except OSError as error:
        raise files.unwritable(path, "JUnit XML", error) from None


def _test_case(fault: Fault) -> ET.Element:
    address, bracket, parameters = printable(fault.nodeid).partition("[")
    path, *names = address.split("::")
    *classes, name = path.removesuffix(".py").replace("/", "."), *names
    case = ET.Element("testcase", classname=".".join(classes), name=name + bracket + parameters, time="0")
    error = ET.SubElement(case, "error", message=printable(fault.headline))
    error.text = "\n".join(map(printable, fault.text.splitlines()))
    return case
