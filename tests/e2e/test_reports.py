"""Markdown and the step summary, and that a test's words stay text in them."""

import re

import pytest
from markdown_it import MarkdownIt

from pytest_mps.model.environment import Environment
from pytest_mps.model.records import Record
from pytest_mps.report import markdown
from pytest_mps.report.digest import Digest

HOSTILE = "<img src=x onerror=document.title=1></script> `` **bold** [l](http://x) @name #1 | ::error::x ##[error]"
SUITE = f"""
    HOSTILE = {HOSTILE!r}
    def missing(op):
        raise NotImplementedError(f"The operator '{{op}}' is not currently implemented for the MPS device.")
    def test_good(): pass
    def test_fixed(): pass
    def test_known(): faults.abort()
    def test_new(): faults.abort()
    def test_rare(): missing("aten::rare")
    @pytest.mark.parametrize("n", range(3))
    def test_common(n): missing("aten::common")
    @pytest.mark.parametrize("word", [HOSTILE], ids=[HOSTILE])
    def test_hostile(word):
        os.write(2, f"failed assertion {{word}}\\n::error::planted\\n".encode())
        os.abort()
"""


@pytest.fixture
def ran(suite):
    suite.tests(SUITE)
    suite.known("test_it.py::test_fixed fail\ntest_it.py::test_known crash")
    return suite.run("--mps-report=out/report.md", "--tb=short", GITHUB_STEP_SUMMARY="summary.md")


def test_markdown(suite, ran):
    report = (suite.folder / "out/report.md").read_text()
    for words in (
        "**Red. 6 new failures and crashes. 1 listed test passed. 1 known.**",
        "| 2 | 4 | 3 | 0 | 0 | 6 | 1 | 1 |",
        "### New crashes and failures (6)",
        "### Fixed (1)\n\n- `test_it.py::test_fixed`: `pass, was fail`",
        "failed assertion `planted' ``: 2 tests",
        "- [ ] `aten::common` blocks 3 tests\n- [ ] `aten::rare` blocks 1 test\n",
    ):
        assert words in report
    assert (suite.folder / "summary.md").read_text() == "\n" + report
    assert suite.cli("report", "results.jsonl", "-o", "again.md", GITHUB_STEP_SUMMARY="later.md").code == 0
    assert (suite.folder / "again.md").read_text() == report
    assert (suite.folder / "later.md").read_text() == "\n" + report


def test_hostile_text_stays_text_in_markdown_and_the_terminal(suite, ran):
    page = MarkdownIt("commonmark").enable("table").render((suite.folder / "out/report.md").read_text())
    assert "@name" in page
    outside_code = re.sub(r"<code>.*?</code>", "", page)
    assert not re.search(r"<img|<a |<script|@name|#1|bold|::error", outside_code)

    suite.write("ids", f"a.py::test[{HOSTILE}]")
    commands = [("merge", "results.jsonl"), ("import", "ids")]
    own_section = ran.out.partition("= mps =")[2].partition("= short test summary")[0]
    for out in (own_section, *(suite.cli(*command).out for command in commands)):
        assert "::error::x" in out
        assert "##[" not in out
    assert "::error::planted" in ran.records[f"test_hostile[{HOSTILE}]"]["message"]
    assert not re.search(r"^\s*::", ran.out, re.MULTILINE)


def test_a_large_report_fits_and_says_what_it_left_out():
    digest = Digest()
    for n in range(20_000):
        kind, outcome = ("missing-op", "fail") if n % 2 else ("metal-assertion", "crash")
        nodeid = f"tests/test_é.py::test_{n}[{'é' * 400}]"
        digest.add(Record(nodeid, outcome, Environment("mps"), verdict="failed", kind=kind, op=f"aten::op{n % 900}"))
    report = markdown.render(digest)
    assert 5_000 < len(report.encode()) <= 65_536
    assert "### New crashes and failures (20,000)" in report
    shown = report.count("- [ ] ")
    assert f"Left out: {450 - shown} more operators." in report
    assert "The HTML report has everything" in report
    assert "in aten::op0" in report


def test_an_unknown_format_is_refused(suite):
    suite.tests("def test_it(): pass")
    suite.pytest("--mps-report=report.pdf").refused(".md or .html")
    suite.cli("report", "absent.jsonl", "-o", "report.md").refused("absent.jsonl: cannot be read")


def verdict(suite):
    return (suite.folder / "report.md").read_text().splitlines()[2].strip("*")


def test_the_verdict_is_the_exit_codes(suite):
    suite.tests("def test_it(): assert False")
    assert suite.pytest("--mps-update", "--mps-report=report.md", "--mps-results=update.jsonl").code == 0
    assert verdict(suite) == "Green. 1 new failure or crash. The update has recorded that."
    assert suite.run("--mps-report=report.md").code == 0
    assert verdict(suite) == "Green. No new failure. 1 known."
    suite.cli("report", "update.jsonl", "results.jsonl", "-o", "report.md")
    assert verdict(suite).startswith("Green. ")
    assert suite.run("--mps-report=report.md", "-k", "absent").code == 5
    assert verdict(suite).startswith("Red. ")
    suite.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1")
    assert suite.run("--mps-report=report.md").code == 1
    assert verdict(suite).startswith("Red. pytest exited with 1, although no test fails the run")


def test_a_run_that_may_not_have_used_the_device_is_not_plainly_green(fake_mps):
    fake_mps.tests("def test_it(): pass")
    assert fake_mps.run("--device=mps").code == 0
    fake_mps.cli("report", "results.jsonl", "-o", "report.md")
    assert verdict(fake_mps).startswith("Green, but not checked. No new failure. No test takes a device")


def test_only_all_shards_together_show_that_an_entry_is_stale(suite):
    suite.tests("def test_it(): pass", "all/test_a.py")
    suite.tests("def test_it(): pass", "some/test_b.py")
    suite.tests("def test_it(): assert False", "some/test_c.py")
    suite.known("all fail\nsome fail\ngone.py::test_it crash")
    for n in (1, 2, 3):
        suite.pytest(f"--mps-shard={n}/3", f"--mps-results={n}", f"--mps-report={n}.md")
        assert not re.search("Stale|matched no", (suite.folder / f"{n}.md").read_text())
    suite.cli("report", "1", "2", "3", "-o", "report.md")
    report = (suite.folder / "report.md").read_text()
    assert "every test passes (1)\n\n- `all  fail`\n" in report
    assert "deleted tests) (1)\n\n- `gone.py::test_it  crash`\n" in report
