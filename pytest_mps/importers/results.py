"""Our own result files, also after a tool such as jq has laid them out anew."""

import json
import re
from collections.abc import Iterator

from pytest_mps.importers.found import FoundTests, Mention
from pytest_mps.manifest.entries import PHASES
from pytest_mps.manifest.notes import note_for
from pytest_mps.model.errors import InputError
from pytest_mps.report.results import parse_results

_STARTS_WITH_OBJECT = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_ONE_RECORD_A_LINE = re.compile(r'\s*\{.*"type"')
_NOT_SPACE = re.compile(r"\S")


def looks_like_json(text: str) -> bool:
    return _STARTS_WITH_OBJECT.match(text) is not None


def _json_values(text: str) -> Iterator[object]:
    decoder, position = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        yield from value if isinstance(value, list) else [value]


def _as_json_lines(text: str, source: str) -> str:
    try:
        return text if _ONE_RECORD_A_LINE.match(text) else "".join(f"{json.dumps(v)}\n" for v in _json_values(text))
    except (ValueError, RecursionError) as error:
        where = f"{source}:{error.lineno}" if isinstance(error, json.JSONDecodeError) else source
        raise InputError(f"{where}: broken JSON. Pass a whole --mps-results file, a log or JUnit XML.") from None


def read_result_file(text: str, source: str, found_tests: FoundTests) -> None:
    """Add a result file's failures. Any other JSON raises InputError: its outcomes could only be guessed."""
    results = parse_results(_as_json_lines(text, source), source).require_device_outcomes()
    for record in results.records:
        if record.as_listed in ("pass", "skip"):
            found_tests.note_pass(record.nodeid)
        elif record.confirmation.status == "victim":
            found_tests.skip(record.nodeid, "went wrong only after other tests")
        else:
            phase = str(record.phase) if record.phase in PHASES else ""
            found_tests.add(Mention(record.nodeid, record.as_listed, True, phase=phase, note=note_for(record)))
    for fault in results.faults:
        found_tests.skip(fault.nodeid, "faults outside tests")
