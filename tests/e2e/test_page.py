"""The HTML report, in a browser."""

import json
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
from harness import ROOT, Suite, needs_torch

BROWSER = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")

HOSTILE = "<img src=x onerror=document.title=1></script><!-- 'a' $(touch pwned) & #1 %41"
LIBRARY = """
    import faults
    def mix(a, b):
        return combine(
            a,
            b,
        )
    def combine(a, b):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found mps:0 and cpu"
        )
    def die(): faults.abort()
"""
TESTS = f"""
    import library
    def test_good(): pass
    @pytest.mark.skip(reason="needs a zebra")
    def test_skipped(): pass
    @pytest.mark.xfail(reason="an old bug")
    def test_marked(): assert False
    @pytest.mark.xfail
    def test_marked_in_vain(): pass
    def test_fixed(): pass
    def test_changed(): assert False
    @pytest.mark.parametrize("n", range(3))
    def test_mix(n, request):
        assert request.config.getoption("--slow")
        library.mix(n, n)
    class TestFixed:
        def test_a(self): pass
        def test_b(self): pass
    @pytest.fixture
    def doomed(): library.die()
    def test_fixture(doomed): pass
    @pytest.fixture(scope="module")
    def shared():
        yield
        library.die()
    def test_colour(shared): raise ValueError("\\x1b[31mred\\x1b[0m\\tword\\r\\nnext")
    @pytest.mark.parametrize("word", [{HOSTILE!r}], ids=str)
    def test_hostile(word): raise KeyError(word)
"""
MANIFEST = """
    test_it.py::test_fixed  fail
    test_it.py::test_changed  crash
    test_it.py::test_mix[1]  fail  # waiting for a kernel
    test_it.py::test_mix[2]  fail
    test_it.py::TestFixed  fail
    test_gone.py::test_it  crash
"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def visit(browser):
    """Opens a report, and checks in the end that it has asked for no other file and raised no error."""
    context, events = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []

    def visit(path, fragment="", width=1200, scheme="light"):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.goto(path.as_uri() + fragment)
        return loaded(page)

    yield visit
    context.close()
    assert events == []


def loaded(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def titles(page, key="tests"):
    return page.locator(f"[data-key={key}]:visible .title").all_text_contents()


def names(page, key="tests"):
    return [title.partition("::")[2] for title in titles(page, key)]


def totals(page):
    """The counts of each environment."""
    columns = [column.locator(".badge").all_text_contents() for column in page.locator("#totals .column").all()]
    return [{text.split(" ", 1)[1]: int(text.split()[0].replace(",", "")) for text in texts} for texts in columns]


def verdicts(page):
    return [" ".join(text.split()) for text in page.locator(".verdict").all_inner_texts()]


def open_test(page, name):
    page.locator("[data-key=tests]:visible a.title", has_text=name).first.click()
    return page.locator("dialog")


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    """One run with a test of each status."""
    suite = Suite(tmp_path_factory.mktemp("page"))
    suite.write("library.py", LIBRARY)
    suite.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--slow', action='store_true')")
    suite.tests(TESTS)
    suite.tests("pytest.importorskip('absent')", "test_absent.py")
    suite.known(MANIFEST)
    suite.result = suite.run(".", "--slow", "--rootdir", ".", "--mps-report", "report.html", "--mps-start=spawn")
    suite.report = suite.folder / "report.html"
    yield suite
    shutil.rmtree(suite.temp)


def test_it_opens_on_the_verdict_and_what_is_new(red, visit):
    page = visit(red.report)
    assert verdicts(page) == [
        "Red 1 fault outside tests. 4 new failures and crashes. 1 listed test went wrong in another way. "
        "3 listed tests passed. 2 known."
    ]
    assert page.locator("[data-key=faults-outside-tests] pre").inner_text().count("in shared") == 1
    new = ["test_mix[0]", "test_fixture", "test_colour", f"test_hostile[{HOSTILE}]"]
    assert names(page, "new-crashes-and-failures") == new
    assert names(page, "going-wrong-in-another-way") == ["test_changed"]
    assert names(page, "fixed") == ["test_fixed", "TestFixed::test_a", "TestFixed::test_b"]
    assert titles(page, "fixed-classes-functions-and-files") == ["test_it.py::TestFixed  fail"]
    assert titles(page, "entries-that-matched-no-test") == ["test_gone.py::test_it  crash"]
    assert (page.title(), page.locator("img").count()) == ("MPS test report", 0)


def test_the_totals_and_the_chart_tell_new_known_and_fixed_apart(red, visit):
    page = visit(red.report)
    (counts,) = totals(page)
    assert counts == {"new": 4, "changed": 1, "fixed": 3, "known": 2} | dict.fromkeys(
        ("xfailed", "xpassed", "passed", "skipped"), 1
    )
    said = dict(pair[::-1] for pair in re.findall(r"(\d+) (\w+?)s?[,.]", page.inner_text("#counted")))
    assert said == {word: str(number) for word, number in red.result.counts.items()}
    assert sorted(names(page)) == sorted(red.result.records)
    assert counts["skipped"] + len(titles(page, "files-skipped-as-a-whole")) == red.result.counts["skipped"]
    cause = page.locator("[data-key=causes] .row", has_text="device-mismatch")
    assert cause.locator(".badge").all_text_contents() == ["1 new", "2 known"]
    new, known = (part.bounding_box()["width"] for part in cause.locator(".bar i").all())
    assert round(known / new) == 2
    cause.locator("a").click()
    assert names(page) == ["test_mix[0]", "test_mix[1]", "test_mix[2]"]
    page.select_option("#status", "known")
    assert names(page) == ["test_mix[1]", "test_mix[2]"]


def test_the_report_from_the_result_file_is_the_runs_own(red):
    assert red.cli("report", "results.jsonl", "-o", "again.html").code == 0
    assert (red.folder / "again.html").read_text() == red.report.read_text()


def test_search_matches_what_is_visible(red, visit):
    page = visit(red.report)
    assert page.locator("#q").bounding_box()["y"] < 50
    page.fill("#q", "ZEBRA skipped")
    assert (names(page), page.locator("mark").count()) == (["test_skipped"], 3)
    page.fill("#q", "library.py:8")
    assert (titles(page, "lines-to-fix"), len(names(page))) == (["library.py:8"], 3)
    page.fill("#q", "mix[1")
    assert names(page) == ["test_mix[1]"]
    # Only a test's own view has its entry and its stack.
    page.fill("#q", "waiting")
    assert page.inner_text("#matches") == "Nothing matches."


def test_a_failure_shows_its_line_its_cause_and_a_command_that_reruns_it(red, visit):
    page = visit(red.report)
    for name, cause in (("test_mix[1]", "RuntimeError: Expected all"), ("test_hostile", "KeyError: ")):
        detail = open_test(page, name)
        detail.get_by_role("button", name="Copy").click()
        detail.get_by_role("button", name="Copied").wait_for()
        command = page.evaluate("navigator.clipboard.readText()")
        path = f"{Path(sys.executable).parent}:{red.env['PATH']}"
        again = red.finish(red.start("-c", command, program="sh", PATH=path))
        assert (again.counts, bool(re.search(f"\nE +{cause}", again.out))) == ({"failed": 1}, True), command
        assert (command.startswith("python -m pytest "), "--mps-re" in command) == (True, False)
        page.keyboard.press("Escape")
        page.wait_for_url(lambda url: "test=" not in url)
    assert not (red.folder / "pwned").exists()
    detail = open_test(page, "test_mix[1]")
    assert [line.get_attribute("data-line") for line in detail.locator(".source > span").all()] == ["8", "9", "10"]
    for words in ("at library.py:8", "library.py:3 in mix", "# waiting for a kernel", "Next: A tensor"):
        assert words in detail.inner_text()


def test_a_crash_in_a_fixture_shows_its_stack(red, visit):
    text = open_test(visit(red.report), "test_fixture").inner_text()
    assert re.search(r"crash in setup: SIGABRT.*planted.*library.py:11 in die\ntest_it.py:\d+ in doomed", text, re.S)


def test_the_errors_behind_and_beside_a_failure_are_shown(suite, visit):
    suite.write("library.py", "def inner(): return {}['key']")
    suite.write("test_broken.py", "import absent")
    suite.tests("""
        import library
        @pytest.fixture
        def untidy():
            yield
            raise OSError("left open")
        def test_it(untidy):
            try: library.inner()
            except KeyError as error: raise RuntimeError("wrapper") from error
    """)
    dropped = ("-p", "xdist", "-n1", "--junitxml", "junit.xml", "--tb=no")
    suite.run("--continue-on-collection-errors", *dropped, "--mps-report=report.html")
    page = visit(suite.folder / "report.html")
    command = page.inner_text("[data-key=faults-outside-tests] .command pre")
    assert command == "python -m pytest test_broken.py -p mps --continue-on-collection-errors -p xdist"
    assert open_test(page, "test_it").locator(".output").all_inner_texts()[:3] == [
        "RuntimeError: wrapper",
        "Raised after this error at library.py:1:\nKeyError: 'key'",
        "In teardown, at test_it.py:7:\nOSError: left open",
    ]


def test_tabs_and_colours_are_not_shown_as_escapes(red, visit):
    error = open_test(visit(red.report), "test_colour").locator(".output").first
    assert error.inner_text() == "ValueError: red word\nnext"


def test_links_survive_a_reload_and_back(red, visit):
    page = visit(red.report)
    page.locator("#q").press_sequentially("hostile")
    open_test(page, "test_hostile")
    for tab in (visit(red.report, "#" + page.url.partition("#")[2]), page):
        tab.reload()
        assert loaded(tab).inner_text("dialog h2") == f"test_it.py::test_hostile[{HOSTILE}]"
    page.go_back()
    page.locator("dialog").wait_for(state="hidden")
    assert (page.input_value("#q"), len(names(page))) == ("hostile", 1)
    page.go_back()
    page.locator(".verdict").wait_for()
    finding = page.locator("[data-key=lines-to-fix]:visible a.title", has_text="library.py:8")
    finding.click()
    place = page.evaluate("scrollY")
    page.locator("dialog").get_by_text("3 tests (1 new)").click()
    assert len(names(page)) == 3
    page.go_back()
    page.locator("dialog").wait_for()
    assert page.evaluate("scrollY") == place > 0
    page.reload()
    assert ("library.py:8" in loaded(page).inner_text("dialog h2"), page.evaluate("scrollY")) == (True, place)
    assert "does not have absent" in visit(red.report, "#test=absent").inner_text("dialog")


def contrast(page, selector):
    """The ratio of WCAG between an element's text and the page."""
    script = """(element) => [getComputedStyle(element).color, getComputedStyle(document.body).backgroundColor]"""
    colours = (map(int, re.findall(r"\d+", colour)) for colour in page.locator(selector).first.evaluate(script))
    dark, light = sorted(
        sum(w * (c / 255) ** 2.2 for w, c in zip((0.21, 0.72, 0.07), rgb, strict=True)) for rgb in colours
    )
    return (light + 0.05) / (dark + 0.05)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_can_be_read_on_a_phone(red, visit, scheme):
    page = visit(red.report, width=390, scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert (page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)") == (
        scheme == "light"
    )
    for selector in (".note", "a.title", *(f".badge[data-status={status}]" for status in ("new", "known", "fixed"))):
        assert contrast(page, selector) > 4.5, selector
    detail = open_test(page, "test_fixture")
    assert all(block.bounding_box()["width"] > 340 for block in detail.locator("pre").all())
    assert detail.evaluate("(dialog) => dialog.scrollWidth <= dialog.clientWidth")


def write_results(suite, name, outcomes, end=(), **run):
    lines = [{"type": "run", "format": 1, "environment": {"device": "mps", "torch": "2.13"}, **run}]
    for test, outcome in outcomes.items():
        verdict = "passed" if outcome == "pass" else "failed"
        lines.append({"type": "test", "nodeid": f"a.py::{test}", "outcome": outcome, "verdict": verdict})
    lines += [] if end is None else [{"type": "end", **dict(end)}]
    suite.write(name, "".join(f"{json.dumps(line)}\n" for line in lines))


def report_of(suite, *files):
    assert suite.cli("report", *files, "-o", "report.html").code == 0
    return suite.folder / "report.html"


def test_environments_stand_side_by_side_and_an_audit_is_not_added(suite, visit):
    write_results(suite, "new", {"a": "pass", "b": "crash"})
    write_results(suite, "old", {"a": "fail", "b": "crash"}, environment={"device": "mps", "torch": "2.9"})
    write_results(suite, "audit", {"a": "pass", "b": "pass", "c": "pass"}, audit=True)
    page = visit(report_of(suite, "new", "old", "audit"))
    assert totals(page) == [{"new": 2}, {"new": 1, "passed": 1}, {"passed": 3}]
    assert len({column.bounding_box()["y"] for column in page.locator(".column").all()}) == 1
    assert [verdict.partition(".")[0] for verdict in verdicts(page)] == [
        *("Run: Red 2 new failures and crashes", "Audit: Green No line to fix was found")
    ]
    badges = page.locator("[data-key=tests] .row").first.locator(".badge").all_text_contents()
    assert badges == ["torch=2.9: new", "torch=2.13: passed", "audit: passed"]
    page.locator(".column").nth(1).get_by_text("1 new").click()
    assert names(page) == ["b"]
    commands = open_test(page, "a.py::b").locator(".command pre").all_text_contents()
    assert commands[:2] == [
        f"pytest a.py::b --device=mps --runxfail{more}" for more in ("", " --mps-emulate --mps-torch=2.9")
    ]


def test_every_one_of_many_tests_can_be_reached(suite, visit):
    write_results(suite, "results", {f"test_{n}": "pass" for n in range(4500)})
    page = visit(report_of(suite, "results"))
    assert (verdicts(page), totals(page)) == (["Green No new failure."], [{"passed": 4500}])
    page.fill("#q", "test_44")
    assert len(names(page)) == 100
    page.get_by_role("button", name="Show more (11 left)").click()
    assert names(page)[-1] == "test_4499"


def test_a_result_file_of_the_first_release_opens(suite, visit):
    released = ROOT / "tests/support/released/results-1.jsonl"
    lines = map(json.loads, released.read_text().splitlines())
    nodeids = {line["nodeid"] for line in lines if line["type"] == "test"}
    assert set(titles(visit(report_of(suite, released)))) == nodeids != set()


def test_a_borrowed_environment_is_shown(fake_mps, visit):
    fake_mps.tests("def test_it(device): pass")
    fake_mps.known("@env device=mps torch=2.9\ntest_it.py::test_it[mps] crash")
    assert fake_mps.run("--device=mps", "--mps-report=report.html").code == 0
    page = visit(fake_mps.folder / "report.html")
    assert verdicts(page) == ["Green No new failure. 1 listed test passed."]
    assert "borrows 'device=mps torch=2.9'" in page.inner_text(".notice")


@needs_torch
@pytest.mark.skipif(sys.platform != "linux", reason="emulation needs Linux")
def test_an_audit_shows_each_finding_whole_and_the_table_of_functions(suite, visit):
    suite.write(
        "library.py",
        """
        import torch
        def shift(x):
            offset = torch.ones(
                3,
            )
            return torch.add(
                x, offset
            )
        def double(x): return x * 2
        def unused(x): return x
        """,
    )
    suite.tests("import torch, library\ndef test_it(): library.double(library.shift(torch.ones(3)))")
    assert suite.run("--mps-audit").code == 1
    page = visit(report_of(suite, "results.jsonl"))
    finding = page.locator("[data-key=lines-to-fix] .row")
    assert finding.locator(".source").all_inner_texts() == [
        *("return torch.add(\n    x, offset\n)", "offset = torch.ones(\n    3,\n)")
    ]
    assert re.search(r"Why: Tensors.*comes from library.py:3.*Fix: .*device=", finding.inner_text(), re.S)
    page.fill("#q", "library.py::")
    table = page.locator("#matches [data-key=functions-and-classes] .row").all()
    assert [row.locator("td").all_text_contents()[:2] for row in table] == [
        *(["breaks", "library.py::shift"], ["works", "library.py::double"], ["not checked", "library.py::unused"])
    ]


@pytest.mark.skipif("KORNIA" not in os.environ, reason="needs KORNIA, a checkout of kornia")
@pytest.mark.exhaustive
def test_kornias_real_results(suite, visit):
    tests = Path(os.environ["KORNIA"], "tests")
    suite.env["PYTHONPATH"] += f"{os.pathsep}{tests.parent}"
    options = ("--device=mps", "--dtype=float32", "--mps-emulate", "--color=no", f"--mps-manifest={suite.manifest}")
    run = suite.start("-m", "pytest", tests, *options, "--mps-results=results.jsonl", "--mps-report=report.html")
    result = suite.finish(run, seconds=1200)
    page = visit(suite.folder / "report.html", width=390)
    counts, said = sum(map(Counter, totals(page)), Counter()), Counter(result.counts)
    files = int(page.inner_text("[data-key=files-skipped-as-a-whole] small"))
    assert counts["new"] == said["failed"] + said["error"] > 0
    assert counts["skipped"] + counts["not checked"] + files == said["skipped"]
    assert [counts[word] for word in ("passed", "xfailed", "xpassed")] == [
        said[w] for w in ("passed", "xfailed", "xpassed")
    ]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("[data-key=lines-to-fix] .row").first.get_by_text(re.compile(r"^[\d,]+ tests$")).click()
    command = open_test(page, "::").locator(".command pre").inner_text()
    path = f"{Path(sys.executable).parent}:{suite.env['PATH']}"
    assert suite.finish(suite.start("-c", command, program="sh", PATH=path)).counts == {"failed": 1}
