"""The commands in the README and the walk-through, typed as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, needs_torch

from pytest_mps.config.options import OPTIONS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
typed_pages = pytest.mark.parametrize("page", ["README.md", "docs/walkthrough.md"])
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="emulation needs Linux")


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def type_sessions(suite, page, path, **env):
    steps = [step.splitlines() for step in re.split(r"^\$ ", blocks(page, "console"), flags=re.MULTILINE)[1:]]
    assert len(steps) >= 4
    # The README tells readers on Linux to add the option.
    options = suite.env["PYTEST_ADDOPTS"] + " --mps-emulate" * (page == "README.md")
    for command, *shown in steps:
        env |= {"PATH": f"{path}:{suite.env['PATH']}", "PYTEST_ADDOPTS": options}
        result = suite.finish(suite.start("-c", command, program="sh", **env))
        assert shown or result.code == 0, f"{command}\n{result}"
        for line in shown:
            assert re.sub(r"torch=\S+", "", line) in re.sub(r"torch=\S+", "", result.out), f"{command}\n{result}"


@needs_torch
@needs_linux
@typed_pages
@pytest.mark.slow
def test_each_command_prints_what_is_shown(suite, page):
    for name in ("faults.py", "pytest.ini"):
        (suite.folder / name).unlink()
    shutil.copytree(ROOT / "examples/tiny_vision", suite.folder, dirs_exist_ok=True)
    type_sessions(suite, page, Path(sys.executable).parent)


@needs_linux
@typed_pages
@pytest.mark.exhaustive
def test_the_set_up_works_in_a_fresh_clone(suite, tmp_path, page):
    clone, venv = tmp_path / "clone", tmp_path / "own-venv"
    subprocess.run(["git", "clone", "-q", ROOT, clone], check=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    script = blocks(page, "sh").replace("<this repository's URL>", f"file://localhost{clone}")
    ours = ("PYTEST_", "PYTHONPATH", "MAKE", "MARKS", "VENV")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    # `make test` would come back to this test, so it runs only a few.
    env |= {"PATH": f"{venv / 'bin'}:{env['PATH']}", "PYTEST_ADDOPTS": "-k test_links_lead_somewhere"}
    subprocess.run(["sh", "-ec", script], cwd=clone, env=env, check=True)
    if page != "README.md":
        suite.folder = tmp_path / "tiny_vision"
        suite.env.update(PYTEST_ADDOPTS="", PYTEST_DISABLE_PLUGIN_AUTOLOAD="", PYTHONPATH="")
        type_sessions(suite, page, tmp_path / "mps-venv/bin")


def test_the_reference_has_every_option_and_command(suite):
    reference = (ROOT / "docs/options.md").read_text()
    assert set(re.findall(r"--mps-([a-z-]+)", reference)) == {option.name for option in OPTIONS}
    commands = reference.partition("## Commands")[2].partition("## Exit")[0]
    assert set(re.findall(r"^\| `(\w+)", commands, re.MULTILINE)) == set(
        re.findall(r"^    (\w+) ", suite.cli("--help").out, re.MULTILINE)
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
