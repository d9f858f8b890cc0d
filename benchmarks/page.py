"""How long the HTML report blocks a browser."""

import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict

ACTIONS = {
    "search for one letter": lambda page: page.fill("#q", "t"),
    "search for three words": lambda page: page.fill("#q", "test_case_9 mismatch kernel"),
    "clear the search": lambda page: page.fill("#q", ""),
    "filter by status": lambda page: page.locator("#totals a[data-status=known]").first.click(),
    "show more": lambda page: page.locator("#matches button").click(),
    "open a test": lambda page: page.locator("#matches a.title").first.click(),
    "Back": lambda page: page.go_back(),
    "return to the overview": lambda page: page.locator("h1 a").click(),
    "filter by cause": lambda page: page.locator("[data-key=causes] a").first.click(),
}
# The browser reports each task of over 50 ms, with its layout.
OBSERVER = """
    window.longest = 0;
    const note = (list) => (longest = Math.max(longest, ...list.getEntries().map((task) => task.duration)));
    new PerformanceObserver(note).observe({ entryTypes: ["longtask", "long-animation-frame"] });
"""


def write_results(path, tests, failing):
    draw = random.Random(0)
    lines = [{"type": "run", "format": 1, "environment": {"device": "mps", "torch": "2.13"}}]
    for n in range(tests):
        test = {"type": "test", "nodeid": f"tests/test_{n // 200}.py::TestIt::test_case_{n}[mps-float32]"}
        test |= {"outcome": "pass", "verdict": "passed", "duration": draw.random()}
        if draw.random() < failing:
            line, is_known = draw.randrange(1, 500), draw.random() < 0.9
            site = {"path": "library/kernel.py", "line": line, "role": "library", "kind": "device-mismatch"}
            test |= {"outcome": "fail", "verdict": "xfailed" if is_known else "failed", "kind": "device-mismatch"}
            test |= {"expected": "fail" if is_known else "pass", "site": {**site, "source": "return x + y"}}
            test |= {"message": f"RuntimeError: Expected all tensors to be on the same device, case {n}"}
            test |= {"stack": [f'File "/work/library/kernel.py", line {line + depth} in f' for depth in range(6)]}
        lines.append(test)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in (*lines, {"type": "end", "exit_code": 1})))


def page(folder, rounds):
    """The browser's longest task as it loads the report of 100,000 tests, and in each action"""
    from playwright.sync_api import sync_playwright

    for failing in (0.1, 1):
        results, report = folder / "results.jsonl", folder / "report.html"
        write_results(results, 100_000, failing)
        began = time.monotonic()
        command = [sys.executable, "-m", "pytest_mps", "report", results, "-o", report]
        subprocess.run(command, check=True, capture_output=True)
        yield f"{failing:.0%} fail: {report.stat().st_size / 1e6:.0f} MB, written in {time.monotonic() - began:.1f} s"
        tasks, loads = defaultdict(list), []
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for _ in range(rounds):
                tab, began = browser.new_page(), time.monotonic()
                tab.add_init_script(OBSERVER)
                tab.goto(report.as_uri())
                tab.wait_for_selector("body[aria-busy=false]")
                loads.append(time.monotonic() - began)
                tasks["load"].append(longest_task(tab))
                for name, act in ACTIONS.items():
                    act(tab)
                    tasks[name].append(longest_task(tab))
                tab.close()
        yield f"  ready in {statistics.median(loads):.1f} s"
        for name, times in tasks.items():
            yield f"  {name}: " + (f"at most {max(times):.0f} ms" if any(times) else "under 50 ms")


def longest_task(tab):
    tab.wait_for_timeout(300)
    return tab.evaluate("() => { const found = longest; longest = 0; return found; }")
