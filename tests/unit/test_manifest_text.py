"""Reading, writing and matching."""

import codecs
import json

import pytest
from harness import ROOT
from hypothesis import given
from hypothesis import strategies as st

from pytest_mps.manifest import store, text
from pytest_mps.manifest.entries import Entry, Manifest
from pytest_mps.manifest.matching import Expectations
from pytest_mps.model.environment import Environment
from pytest_mps.model.errors import InputError
from pytest_mps.report.results import read_results
from pytest_mps.system import files

MAC = Environment("mps", "virtual", "2.13", "15", "off")
CLEAN = """\
# About this file.
@format 1
@env device=mps gpu=virtual torch=2.13 macos=15 fallback=off  # CI

# About the next line.
tests/test_a.py::test_x[mps-float16]  crash  # auto: SIGABRT
tests/test_b.py  isolate
tests/test_b.py::test_y[é]  pass|fail:TypeError  if dtype=float16 torch<2.14  # mine
tests/test_c.py::*  skip
"tests/test_d.py::test_id[a  b # c]"  fail
# The end.
"""
SAVED_AS = {
    "bom": lambda s: codecs.BOM_UTF8 + s.encode(),
    "utf-16": lambda s: s.encode("utf-16"),
    "utf-16-be-bom": lambda s: codecs.BOM_UTF16_BE + s.encode("utf-16-be"),
    "utf-16-le-bare": lambda s: s.encode("utf-16-le"),
    "utf-32": lambda s: s.encode("utf-32"),
    "crlf": lambda s: s.replace("\n", "\r\n").encode(),
    "cr": lambda s: s.replace("\n", "\r").encode(),
    "blank-lines": lambda s: ("\n" + s.replace("\n", "\n \n\n")).encode(),
    "padded": lambda s: s.replace("\n", " \t\n\t").encode(),
    "coloured": lambda s: s.replace("tests/", "\x1b[31mtests/\x1b[0m").encode(),
    "no-last-newline": lambda s: s.rstrip().encode(),
}


def test_a_written_file_is_stable():
    assert text.render(text.parse(CLEAN)) == CLEAN


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_it_reads_the_same_however_it_is_saved(tmp_path, save):
    (tmp_path / "list").write_bytes(save(CLEAN))
    assert store.load(tmp_path / "list") == text.parse(CLEAN)


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("a.py::t\tCRASH\tIF\tDevice = MPS:0,  Torch >= 2.13.0\t#n", "a.py::t  crash  if device=mps torch>=2.13  # n"),
        ("a.py::t fail:KeyError IN\tSetup if device=mps", "a.py::t  fail:KeyError  in setup  if device=mps"),
        ("a.py::t crash in call", "a.py::t  crash"),
        ("a.py::t\xa0Crash | Pass", "a.py::t  pass|crash"),
        ("a.py::t[a b] fail: KeyError # [c] d", '"a.py::t[a b]"  fail:KeyError  # [c] d'),
        ("a.py::t[x#1] fail if torch=2.14.0.dev20261201", '"a.py::t[x#1]"  fail  if torch=2.14'),
        ("a.py::t[mps-* skip # see [1] too", "a.py::t[mps-*  skip  # see [1] too"),
    ],
)
def test_lines_as_people_type_them(typed, written):
    assert text.render(text.parse(typed)).splitlines()[-1] == written


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.py::t", "has no outcome"),
        ("my file.py::t crash", "double quotes"),
        ('"a.py::t crash', "not a JSON string"),
        ("a.py::t crash:Error", "Only 'fail' takes"),
        ("a.py::t skip|crash", "line of its own"),
        ("a.py::t crash in setpu", "Did you mean 'setup'"),
        ("a.py::t skip in setup", "has no phase"),
        ("a.py::t crash if", "condition is missing"),
        ("a.py::t crash if torch>2.1", "also take < and >="),
        ("a.py::t crash if torch<2.9.1", "by release only"),
        ("a.py::t crash if torhc=2.9", "Did you mean 'torch'"),
        ("a.py::t crash if device=msp", "Did you mean 'mps'"),
        ("a.py::t crash if torch=latest", "not a torch version"),
        ("@env device=mps torch<2.9", "@env cannot hold"),
        ('"" crash', "the id is empty"),
        ("a.py::t crash if gpu<2", "only torch and macos"),
        ("a.py::t crash if device=mps device=cuda", "two values"),
        ("a.py::* crash # auto: x", "one exact id"),
        ("ok.py::t fail", "line 1 lists the same target"),
        ("@env torch=2.13", "names no device"),
        ("@fromat 1", "Did you mean '@format'"),
        ("@format one", "takes a number"),
        ("x" * 100_001, "longer than the limit"),
    ],
    ids=lambda value: value[:40],
)
def test_a_broken_line_is_named_with_its_cause(line, cause):
    with pytest.raises(InputError, match=f"^list:3: .*{cause}"):
        text.parse(f"ok.py::t crash\n\n{line}", "list")


def test_format_2_is_written_only_to_a_file_that_needs_it():
    assert text.render(text.parse("@format 2\na.py crash")).startswith("@format 1\n")
    assert text.render(text.parse("@format 1\na.py crash in teardown")).startswith("@format 2\n")


def test_the_files_of_format_1_open_whole():
    """Commit 1dcc0a7 wrote them."""
    folder = ROOT / "tests/support/released"
    written = (folder / "manifest-1.txt").read_text()
    assert text.render(text.parse(written)) == written
    lines = list(map(json.loads, (folder / "results-1.jsonl").read_text().splitlines()))
    results = read_results(folder / "results-1.jsonl")
    tests = [{"environment": lines[0]["environment"], **line} for line in lines if line["type"] == "test"]
    assert json.loads(json.dumps([{"type": "test", **record.to_json()} for record in results.records])) == tests
    assert (len(tests), len(results.faults), results.finished) == (8, 1, True)


def test_unreadable_files(tmp_path):
    path = tmp_path / "list"
    path.write_bytes(b"a.py crash\nb.py crash # caf\xe9\n")
    with pytest.raises(InputError, match="list:2: not valid UTF-8"):
        store.load(path)
    with path.open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 128 MiB"):
        store.load(path)
    with pytest.raises(InputError, match="cannot be read"):
        store.load(tmp_path)


PIECES = st.sampled_from([*'*#@"\\[] \t\n\r|<\ufeff\x00\x85\u2028\udcff', "::", "a.py", " if ", "crash", "<<<<<<<"])
IDS = st.lists(PIECES | st.text(max_size=3), min_size=1).map("".join).filter(bool)


@given(IDS, st.booleans())
def test_write_then_read_is_the_identity_for_any_id(nodeid, prefix):
    manifest = Manifest((Entry(nodeid, ("crash",), note="" if prefix else "auto: x", prefix=prefix),))
    read = text.parse(files.decode(text.render(manifest).encode(), "list"))
    assert read == manifest
    assert prefix or Expectations(read).of(nodeid, MAC).entry == manifest.entries[0]


@given(
    st.lists(PIECES | st.sampled_from(["@env", "device=mps", "torch<", "2.1", "fail:", "=", "@format"])).map("".join)
)
def test_any_text_is_read_or_refused_with_a_line(typed):
    try:
        manifest = text.parse(files.decode(typed.encode(errors="replace"), "list", "replace"), "list")
    except InputError as error:
        assert str(error).split(":")[1].isdigit()  # noqa: PT017 - either ending is right
    else:
        assert text.parse(text.render(manifest)) == manifest.sorted()


NESTED = """
    ./tests/  fail:Folder
    tests/test_a.py  fail:File
    tests/test_a.py::TestA  fail:Class
    tests/test_a.py::TestA::test_x  fail:Function
    tests/test_a.py::TestA::test_x[mps-*  fail:Prefix
    tests/test_a.py::TestA::test_x[mps-1]  fail:Exact
    tests/test_a.py::TestA::test_x[mps-1]  fail:Narrow  if dtype=float16
    tests/test_a.py::test_auto  fail:Auto  # auto: x
    tests/test_a.py::test_old  fail:Old  if torch<2.9
    tests/test_a.py::test_new  fail:New  if torch>=2.9
"""


@pytest.mark.parametrize(
    ("nodeid", "dtype", "winner"),
    [
        ("tests/test_a.py::TestA::test_x[mps-1]", "float16", "fail:Narrow"),
        ("tests/test_a.py::TestA::test_x[mps-1]", "float32", "fail:Exact"),
        ("tests/test_a.py::TestA::test_x[mps-2]", "", "fail:Prefix"),
        ("tests/test_a.py::TestA::test_x[a::b/c]", "", "fail:Function"),
        ("tests/test_a.py::TestA::test_xy", "", "fail:Class"),
        ("tests/test_a.py::TestAB::test_x", "", "fail:File"),
        ("tests/test_a.py::test_auto", "", "fail:Auto"),
        ("tests/test_a.py::test_auto[new]", "", "fail:File"),
        ("tests/test_a.py::test_old", "", "fail:File"),
        ("tests/test_a.py::test_new", "", "fail:New"),
        ("tests/[deep]/test_b.py::test_x", "", "fail:Folder"),
        ("tests2/test_a.py::test_x", "", "pass"),
    ],
)
def test_the_most_specific_entry_wins(nodeid, dtype, winner):
    assert Expectations(text.parse(NESTED)).of(nodeid, MAC, dtype).text == winner


@pytest.mark.parametrize(
    ("header", "run_devices", "device", "applies"),
    [
        ("", ["cpu"], "cpu", True),
        ("", ["cpu", "mps"], "cpu", False),
        ("", ["cpu", "cuda"], "cuda", True),
        ("@env device=mps", ["cuda"], "cuda", False),
        ("@env device=mps", ["cpu"], "cpu", False),
        ("@env device=cpu", ["cpu", "mps"], "cpu", True),
    ],
)
def test_which_devices_an_entry_without_a_condition_applies_to(header, run_devices, device, applies):
    expectations = Expectations(text.parse(f"{header}\na.py::t crash"), run_devices)
    assert (expectations.of("a.py::t", Environment(device)).entry is not None) == applies
