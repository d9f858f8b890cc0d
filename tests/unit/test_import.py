"""`pytest-mps import`"""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_manifest_text import SAVED_AS

from pytest_mps.cli import main
from pytest_mps.manifest import store

STARTS = "=== test session starts ===\n"
ISSUE = """\
# Apple Silicon

Run with `pytest --device=mps tests/test_a.py::test_command`. These abort:

- [ ] tests/test_a.py::TestA::test_box
- [x] tests/test_a.py::test_ticked
- ~~tests/test_a.py::test_struck~~
1. `tests/test_a.py::test_quoted[a b-[1]]`, and **tests/test\\_a.py::test\\_bold**.
| tests/test_a.py::test_table[x] | hangs |
- [ ] aten::linalg_qr.out

```
tests/test_b.py::test_fatal[mps] Fatal Python error: Segmentation fault
```
These only fail:
> tests/test_c.py::TestC
> tests/test_c.py::test_typed - TypeError: no float64

## Fixed since
* tests/test_c.py::test_fixed
"""
FROM_ISSUE = {
    "tests/test_a.py::TestA::test_box": "crash",
    "tests/test_a.py::test_quoted[a b-[1]]": "crash",
    "tests/test_a.py::test_bold": "crash",
    "tests/test_a.py::test_table[x]": "timeout",
    "tests/test_b.py::test_fatal[mps]": "crash",
    "tests/test_c.py::TestC": "fail",
    "tests/test_c.py::test_typed": "fail:TypeError",
}


@pytest.fixture
def imported(suite):
    def run(content, *args):
        suite.manifest.unlink(missing_ok=True)
        file = suite.folder / "input"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        assert main(["import", "--manifest", str(suite.manifest), *args, str(file)]) == 0
        return {entry.target: "|".join(entry.outcomes) for entry in store.load(suite.manifest).entries}

    return run


@pytest.mark.parametrize("save", [str.encode, *SAVED_AS.values()], ids=["plain", *SAVED_AS])
def test_a_pasted_issue(imported, capsys, save):
    assert imported(save(ISSUE)) == FROM_ISSUE
    said = capsys.readouterr().out
    assert "Imported 7 entries" in said
    for left in ("test_command", "test_ticked", "test_struck", "aten::linalg_qr.out", "test_fixed"):
        assert left in said.partition("Skipped")[2]


def test_an_issue_with_tabs_after_its_bullets(imported):
    assert imported(ISSUE.replace("- ", "-\t").replace("> ", ">\t").replace("] ", "]\t")) == FROM_ISSUE


def test_lists(imported, suite):
    assert imported("a.py::t\n.\\tests\\b.py::T\n", "--as", "FAIL") == {"a.py::t": "fail", "tests/b.py::T": "fail"}
    assert imported("# Type, tab, id\nKeyError\ta.py::t[x y]\n", "--if", "torch<2.14") == {
        "a.py::t[x y]": "fail:KeyError"
    }
    assert "if torch<2.14" in suite.entries[0]


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("Tests that do not pass on MPS", "fail"),
        ("These don't work yet", "fail"),
        ("Failures in the backward pass", "fail"),
        ("Fails on MPS, passes on CPU", "fail"),
        ("Failing with an abort", "crash"),
        ("Crashes that are not yet fixed", "crash"),
        ("Hangs in the forward pass", "timeout"),
        ("Crashes fixed in 2.13", None),
        ("No longer crashes", None),
        ("Does not crash", None),
        ("Failures and crashes", None),
        ("Crashes or hangs", None),
        ("Passes alone but fails in CI", None),
    ],
)
@pytest.mark.parametrize("form", ["## {}\n- a.py::t", "- `a.py::t`: {}"])
def test_prose_is_read_only_if_it_has_one_meaning(imported, capsys, words, outcome, form):
    assert imported(form.format(words)) == ({"a.py::t": outcome} if outcome else {})
    assert outcome or "a.py::t" in capsys.readouterr().out.partition("Skipped")[2]


@pytest.mark.parametrize(
    ("text", "taken", "left"),
    [
        ("> a.py::t PASSED [ 4%]\nFatal Python error: Aborted\n\nIt follows `a.py::t`.", {}, "a.py::t"),
        ("After a.py::t it dies:\n\na.py::t PASSED", {}, "a.py::t"),
        ("Crashes:\n- a.py::t\n\nFAILED a.py::t - KeyError: 1", {"a.py::t": "fail:KeyError"}, ""),
        ("Also failing: `a.py::t[mps-{x,y}]`", {}, "several ids"),
        ("- a.py::test_{add,sub}", {}, "several ids"),
        ("- a.py::t[mps-*]", {}, "several ids"),
        ("FAILED a.py::t[{1, 2}] - assert 0", {"a.py::t[{1, 2}]": "fail:AssertionError"}, ""),
        ("a.py::t passes but b.py::t crashes", {}, "two ways"),
        ("~~a.py::t~~ and b.py::t", {"b.py::t": "crash"}, "a.py::t"),
        ("Failing:\n- [ ] `t/test_a.py` — 4\n- [x] t/test_b.py", {"t/test_a.py": "fail"}, "t/test_b.py"),
        ("FAILED t/my ops/a.py::t\nERROR t/c++/a.py::t", {"t/my ops/a.py::t": "fail", "t/c++/a.py::t": "fail"}, ""),
        ("- `t/my ops/a.py::t`", {"t/my ops/a.py::t": "crash"}, ""),
        ("FAILED a.py::t - OSError: see b.py::t", {"a.py::t": "fail:OSError"}, "b.py::t"),
        ("- [x] FAILED a.py::t - KeyError: 1", {}, "ticked off"),
        ("worker 'gw0' crashed while running 'a.py::t'\n\nFailing:", {"a.py::t": "crash"}, ""),
        (f"{STARTS}a.py::t printed\nFAILED", {"a.py::t": "fail"}, ""),
        (f"{STARTS}a.py::t\na.py::u PASSED", {}, "no outcome in the log"),
        (f"{STARTS}```\nThese crash:\n- a.py::t", {"a.py::t": "crash"}, ""),
        (f"{STARTS}Fatal Python error: Aborted", {}, "name no test"),
        (f"{STARTS}ERROR t/test_a.py - ImportError", {}, "errors in collection"),
        (
            '<testsuite><testcase classname="" name="t.test_a"><error/></testcase></testsuite>',
            {},
            "errors in collection",
        ),
        ("[gw1] [ 41%] FAILED [1200.3s] t/a.py::t\n[gw0] SKIPPED [0.1s] t/a.py::u", {"t/a.py::t": "fail"}, "1 (passed"),
        ("t/a.py::t (0.2s) FAILED\nPASSED 1.5s t/a.py::u", {"t/a.py::t": "fail"}, "1 (passed"),
        ("FAILED on retry t/a.py::t", {}, "unclear where the id starts"),
        ("12.50s call     t/a.py::t\n[gw0] [ 4%] t/a.py::u", {}, "2 (no outcome in the log"),
        ("t/a.py::t skipped\nSKIP t/a.py::u\nt/a.py::v ... ok", {}, "3 (the text can be read in two ways"),
        ("- **test_a.py** failures:\n```\ntest_one\ntest_two[mps]\n```", {}, "test_two[mps]"),
        ("- test_a.py\n  - `TestA::test_one`", {}, "TestA::test_one"),
        ("- test_a.py: test_one, test_two", {}, "test_two"),
        ("t/test_a.py\n\nt/test_a.py::test_one", {"t/test_a.py::test_one": "crash"}, "headings"),
        ("- test_a.py\n- test_b.py", {"test_a.py": "crash", "test_b.py": "crash"}, ""),
        ("Crashes:\n- a.py::t\n\nSlow tests:\n- a.py::u\n\n**Passing**\n- a.py::v", {"a.py::t": "crash"}, "a.py::u"),
        ("## Hangs\n### geometry\n- a.py::t\n\nOne more:\n- a.py::u", {"a.py::t": "timeout", "a.py::u": "timeout"}, ""),
        ("Works\n-----\na.py::t\n<!-- as in a.py::u -->", {}, "a.py::u"),
        ("I added a regression test in a.py::t\n| a.py::u | yes | yes |", {}, "2 (the text can be read in two ways"),
        ("a.py::t\na.py::u\n  lib.py:3: UserWarning: slow", {}, "2 (named above a warning"),
        ("- t/test_a.py (3 of 40 tests)\n- t/test_b.py\nIt is these two.\ntest_one", {}, "2 (headings"),
        (
            "FAILED a.py::test_thr...\nFAILED a.py::t[mps-fl\nFAILED a.py::test_li\nne[mps] - assert 0",
            {},
            "3 (cut short",
        ),
        ('<testsuite><testcase classname="&lt;session>" name="&lt;end>"><error/></testcase></testsuite>', {}, "faults"),
        ("FAILED a.py::t[[1] 2] - KeyError: 1", {"a.py::t[[1] 2]": "fail:KeyError"}, ""),
        ("=== FAILURES ===\n=== mps ===\n  a.py::t  timeout in call: no result after 1 s", {"a.py::t": "timeout"}, ""),
    ],
)
def test_nothing_is_guessed_or_dropped_in_silence(imported, capsys, text, taken, left):
    assert imported(text) == taken
    assert left in capsys.readouterr().out.partition("Skipped")[2]


def test_kornias_two_formats_keep_types_phases_and_comments(imported, suite):
    suite.tests("""
        class _LinAlgError(Exception): pass
        @pytest.fixture
        def broken(): raise KeyError
        def test_a(): pytest.fail("no")
        def test_b(broken): pass
        def test_c(): raise _LinAlgError
    """)
    imported(
        "# Tracked in #4300.\npytest.fail.Exception\ttest_it.py::test_a\n# schema: 1\n\n"
        "setup\tbuiltins.KeyError\ttest_it.py::test_b\ncall\ttorch.linalg.LinAlgError\ttest_it.py::test_c\n"
    )
    assert suite.manifest.read_text().splitlines()[2:6] == [
        "# Tracked in #4300.",
        "test_it.py::test_a  fail:Failed  # auto: fail",
        "# schema: 1",
        "test_it.py::test_b  fail:KeyError  in setup  # auto: fail",
    ]
    assert suite.run("--mps-strict=exact").counts == {"xfailed": 3}


def test_a_long_line_loses_no_id(imported):
    ids = [f"tests/some/deep/folder/test_module.py::TestClass::test_it[mps-float32-{n}]" for n in range(2500)]
    assert imported(", ".join(ids)).keys() == set(ids)


PIECES = [
    *"[]{},`*~#\t\n \\\"'<>-\x00",
    *("a.py", "::", "t", "a.py::t", "test_a.py", "FAILED ", " PASSED", "ERROR ", "Fatal Python error", "```", "not "),
    *("= test session starts =", "= FAILURES =", 'File "test_a.py", line 1 in test', "KeyError\t", "setup\t", "é."),
    *("<testsuite>", '<testcase classname="a" name="t">', "<failure/>", "</testcase></testsuite>", '{"type": "run"'),
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_input_is_imported_or_refused(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("fuzz")
    (folder / "input").write_text(text, encoding="utf-8")
    assert main(["import", "--manifest", str(folder / "list"), str(folder / "input")]) in (0, 4)
    store.load(folder / "list")


@pytest.mark.parametrize(
    "save",
    [
        lambda records: "\n".join(map(json.dumps, records)),
        json.dumps,
        lambda records: json.dumps(records, indent=2, sort_keys=True),
        lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    ],
    ids=["as written", "array", "indented array", "indented"],
)
def test_a_result_file(imported, suite, save):
    suite.tests(FAILING, "tests/test_it.py")
    assert imported(save(suite.run(DIE="1").lines)) == {
        **FAILED,
        "tests/test_it.py::TestIt::test_last[1]": "crash",
    }
    assert suite.run(DIE="1").code == 0


def test_a_typed_function_covers_its_parameters_and_a_second_import_adds_nothing(suite):
    suite.tests("@pytest.mark.parametrize('n', [1, 2])\ndef test_it(n): faults.abort()")
    suite.write("issue.md", "- test_it.py::test_it")
    assert "Imported 1 entry" in suite.cli("import", "issue.md").out
    assert "Skipped 1 (already listed)" in suite.cli("import", "issue.md").out
    assert suite.run().counts == {"xfailed": 2}


FAILING = """
    import warnings
    def test_good(): warnings.warn("noise")
    @pytest.mark.parametrize("word", ["a - b", "c]"])
    def test_typed(word): raise KeyError(word)
    @pytest.mark.xfail
    def test_expected(): assert False
    class TestIt:
        def test_assert(self): print("tests/x.py::test_printed"); assert 1 == 2
        @pytest.mark.parametrize("n", [1])
        def test_last(self, n): os.environ.get("DIE") and faults.abort()
"""
FAILED = {
    "tests/test_it.py::test_typed[a - b]": "fail:KeyError",
    "tests/test_it.py::test_typed[c]]": "fail:KeyError",
    "tests/test_it.py::TestIt::test_assert": "fail:AssertionError",
}
STAMPS = ["", "2026-12-01T03:04:05.1234567Z ", "job\tRun tests\t2026-12-01T03:04:05.1234567Z ", "[03:04:05] "]


@pytest.mark.parametrize("args", [["-q"], ["-v", "--color=yes", "-rA", "--durations=0"], ["-v", "-p", "xdist", "-n2"]])
def test_real_logs(imported, suite, args):
    suite.tests(FAILING, "tests/test_it.py")
    log = suite.pytest(*args).out
    for stamp in STAMPS:
        assert imported("".join(stamp + line for line in log.splitlines(keepends=True))) == FAILED


@pytest.mark.parametrize(
    ("args", "suffix"),
    [
        (["-v"], "[1]"),
        (["-v", "-s"], "[1]"),
        ([], ""),
        (["-q"], ""),
        (["-p", "xdist", "-n1"], "[1]"),
        (["--mps-isolate=shared"], "[1]"),
    ],
)
def test_logs_with_a_crash(imported, suite, args, suffix):
    suite.tests(FAILING, "tests/test_it.py")
    found = imported(suite.pytest(*args, DIE="1").out)
    crashes = [nodeid for nodeid, outcome in found.items() if outcome == "crash"]
    assert crashes == [f"tests/test_it.py::TestIt::test_last{suffix}"]


def test_a_log_that_dies_on_import(imported, suite):
    suite.tests("faults.abort()", "tests/test_it.py")
    assert imported(suite.pytest().out) == {"tests/test_it.py::<import>": "crash"}


def test_a_crash_in_a_log_gets_the_kind_of_its_last_words(imported, suite):
    imported(f"{STARTS}a.py::t\nFoo.mm:1: failed assertion `no'\nFatal Python error: Aborted")
    assert suite.entries == ["a.py::t  crash  # auto: SIGABRT metal-assertion"]


def test_real_junit(imported, suite, capsys):
    suite.tests(FAILING, "tests/test_it.py")
    suite.run("--junitxml=junit.xml", DIE="1")
    xml = (suite.folder / "junit.xml").read_text()
    expected = {**FAILED, "tests/test_it.py::TestIt::test_last[1]": "crash"}
    assert imported(xml) == expected
    assert "Skipped 2 (passed, " in capsys.readouterr().out
    (suite.folder / "tests/test_it.py").unlink()
    assert imported(xml.encode("utf-16")) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[{"type": "run", "nodeid": "a.py::t"', "input:1: broken JSON"),
        ('{"tests": [{"nodeid": "a.py::t", "outcome": "passed"}]}', "not a result record"),
        ("nothing here", "no test id found"),
        ("<testsuite>\n<testcase", "input:2: broken XML"),
        ('<?xml version="1.0"?><!DOCTYPE x [<!ENTITY a "b">]><testsuite/>', "XML entities"),
    ],
)
def test_bad_input(suite, content, words):
    suite.write("good", "a.py::test" if "<" in content else "")
    suite.write("input", content)
    suite.cli("import", "good", "input").refused(words)
    assert not suite.manifest.exists()
