"""The workflow to copy and the composite action. Their shell steps run here, with a local git remote and a fake gh."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from harness import ROOT, needs_torch

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
WORKFLOW_TEXT = (ROOT / "examples/workflows/mps.yml").read_text()
WORKFLOW = yaml.safe_load(WORKFLOW_TEXT)
AUDIT_TEXT = (ROOT / "examples/workflows/mps-audit.yml").read_text()
JOBS = WORKFLOW["jobs"] | yaml.safe_load(AUDIT_TEXT)["jobs"]
FAKE_GH = """#!/bin/sh
echo "$1 $2" >>"$GH_STATE/calls"
for last; do :; done
case "$2" in
    list) [ ! -f "$GH_STATE/$1.md" ] || echo 7 ;;
    create | edit) [ "$1" = label ] || cp "$last" "$GH_STATE/$1.md" ;;
esac
"""
CRASH = "test_pixels.py::test_empty_image[cpu]  crash  # auto: SIGSEGV"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint(tmp_path):
    # As a local action, ours has its inputs checked against the workflow too.
    folder = tmp_path / ".github/workflows"
    shutil.copytree(ROOT / ".github/workflows", folder)
    (folder / "mps.yml").write_text(WORKFLOW_TEXT.replace("OWNER/pytest-mps@main", "./"))
    (folder / "mps-audit.yml").write_text(AUDIT_TEXT.replace("OWNER/pytest-mps@main", "./"))
    shutil.copy(ROOT / "action.yml", tmp_path)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    subprocess.run(["actionlint"], cwd=tmp_path, check=True)
    subprocess.run(["actionlint", *ROOT.glob("examples/workflows/*.yml")], check=True)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shellcheck():
    scripts = [*ROOT.glob("action/*.sh"), *ROOT.glob("scripts/*.sh"), ROOT / "examples/demo.sh", ROOT / ".ci/run"]
    subprocess.run(["shellcheck", *scripts], check=True)


def test_only_the_merge_job_can_write():
    assert WORKFLOW["permissions"] == {"contents": "read"}
    assert [name for name, job in WORKFLOW["jobs"].items() if "permissions" in job] == ["merge"]
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


def test_actions_are_pinned_and_keep_no_credentials():
    texts = [path.read_text() for path in (ROOT / "action.yml", *ROOT.glob(".github/workflows/*"))]
    used = re.findall(r"uses: (\S+)@(\w+).*\n(.*\n.*)", "".join([*texts, WORKFLOW_TEXT, AUDIT_TEXT]))
    assert {action for action, commit, _ in used if len(commit) != 40} <= {"OWNER/pytest-mps"}
    assert all("persist-credentials: false" in after for action, _, after in used if action == "actions/checkout")


def test_no_job_is_sent_to_a_self_hosted_runner():
    assert {job["runs-on"] for job in JOBS.values()} == {"macos-15", "ubuntu-latest"}


class GitHub:
    """Runs our action as one of the workflow's jobs uses it, in a fresh clone."""

    def __init__(self, suite, folder):
        self.suite, self.folder = suite, folder
        shutil.copytree(ROOT / "examples/tiny_vision", suite.folder, dirs_exist_ok=True)
        self.git("init", "-q", "-b", "main")
        self.git("config", "receive.denyCurrentBranch", "ignore")
        (folder / "bin").mkdir()
        (folder / "bin/gh").write_text(FAKE_GH)
        (folder / "bin/gh").chmod(0o755)

    def git(self, *args):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *map(str, args)]
        return subprocess.run(command, cwd=self.suite.folder, check=True, capture_output=True, text=True).stdout

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-qm", "change")

    def job(self, name, shard=0):
        place = self.folder / "job"
        shutil.rmtree(place, ignore_errors=True)
        self.git("clone", "-q", ".", place / "clone")
        values = {"matrix.shard": shard, "runner.temp": place, "github.token": "none", "runner.arch": "X64"}
        values["env.PYTEST_ARGS"] = "--device=cpu -k 'not absent'"

        def expand(text):
            return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: str(values[match[1]]), text)

        inputs = {key: spec["default"] for key, spec in ACTION["inputs"].items()} | JOBS[name]["steps"][-1]["with"]
        values |= {f"inputs.{key}": expand(value) for key, value in inputs.items()}
        env = self.suite.env | {
            "PATH": f"{self.folder / 'bin'}:{Path(sys.executable).parent}:{self.suite.env['PATH']}",
            "PYTHONPATH": "",
            "GH_STATE": str(self.folder),
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_OUTPUT": str(place / "output"),
            "GITHUB_REF_NAME": "main",
            "GITHUB_STEP_SUMMARY": str(place / "summary.md"),
            "RUNNER_TEMP": str(place),
        }
        failed = False
        for step in ACTION["runs"]["steps"]:
            when, mode = re.match(r"(?:(\w+)\(\) && )?(?:inputs.mode == '(\w+)')?", step.get("if", "")).groups()
            if mode not in (None, inputs["mode"]) or (when != "always" and failed != (when == "failure")):
                continue
            if "run" in step:
                own = {key: expand(value) for key, value in step["env"].items()}
                shell = ["bash", "-e", "-o", "pipefail", "-c", step["run"]]
                failed = subprocess.run(shell, cwd=place / "clone", env=env | own, check=False).returncode != 0
                if "id" in step:
                    outputs = (line.split("=", 1) for line in (place / "output").read_text().splitlines())
                    values |= {f"steps.{step['id']}.outputs.{key}": value for key, value in outputs}
            elif step["uses"].startswith("actions/cache"):
                self.cached = Path(expand(step["with"]["path"]))
            else:
                self._move_artifact({key: expand(str(value)) for key, value in step["with"].items()})
        return not failed

    def _move_artifact(self, given):
        store, path = self.folder / "artifacts", Path(given["path"])
        if "pattern" in given:
            for artifact in store.glob(given["pattern"]):
                shutil.copytree(artifact, path / artifact.name)
        elif path.is_dir():
            shutil.copytree(path, store / given["name"], dirs_exist_ok=True)

    def gh_calls(self):
        calls = (self.folder / "calls").read_text().splitlines()
        (self.folder / "calls").unlink()
        return [call for call in calls if not call.endswith("list") and not call.startswith("label")]


@pytest.fixture
def github(suite, tmp_path):
    return GitHub(suite, tmp_path)


@needs_torch
@pytest.mark.exhaustive
def test_the_scheduled_run(suite, github):
    suite.known("test_color.py::test_grayscale[cpu-float32] crash\ntest_color.py::test_deleted crash")
    github.commit()
    assert all(github.job("shard", n) for n in WORKFLOW["jobs"]["shard"]["strategy"]["matrix"]["shard"])
    assert github.job("merge")
    proposed = github.git("show", f"pytest-mps/known-failures:{suite.manifest.name}")
    assert proposed.partition("\n\n")[2] == CRASH + "\n"
    issue = (github.folder / "issue.md").read_text()
    assert "| 4 | 0 | 1 | 0 | 0 |" in issue
    assert "### `SIGSEGV`: 1 test" in issue
    assert github.gh_calls() == ["issue create", "pr create"]

    assert github.job("merge")
    assert github.gh_calls() == ["issue edit", "pr edit"]


@pytest.mark.slow
def test_a_killed_shard_does_not_hold_the_others_back(suite, github):
    for file in suite.folder.glob("*.py"):
        file.unlink()
    suite.write("test_a.py", "def test_fails(): assert False")
    suite.write("test_b.py", "def test_passes(): pass")
    suite.write(
        "test_c.py",
        """
        import os, pathlib, signal, time
        def test_kills_the_run():
            results = pathlib.Path(os.environ["RUNNER_TEMP"], "pytest-mps/results.jsonl")
            while not results.exists() or "test_kills" not in results.read_text():
                time.sleep(0.01)
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
        """,
    )
    github.commit()
    assert [github.job("shard", n) for n in (1, 2, 3)] == [True, True, False]
    assert not github.job("merge")
    assert github.gh_calls() == ["issue create", "pr create"]
    assert "test_a.py::test_fails  fail" in github.git("show", f"pytest-mps/known-failures:{suite.manifest.name}")
    assert "It was running test_c.py::test_kills_the_run." in (github.folder / "issue.md").read_text()


@needs_torch
@pytest.mark.exhaustive
def test_a_pull_request_is_offered_the_patch_for_a_rename(suite, github):
    suite.known(CRASH.replace("test_empty_image", "test_old_name"))
    github.commit()
    assert not github.job("check")
    summary = (github.folder / "job/summary.md").read_text()
    assert "This patch makes the run green" in summary
    assert f"    +{CRASH}" in summary
    github.git("apply", github.folder / "artifacts/mps-check-default/manifest.patch")
    assert suite.entries == [CRASH]
    github.commit()
    assert github.job("check")
    assert "known, and not run" in (github.folder / "job/summary.md").read_text()


@needs_torch
@pytest.mark.skipif(sys.platform != "linux", reason="emulation needs Linux")
@pytest.mark.exhaustive
def test_the_audit_marks_a_line(suite, github, capfd):
    (suite.folder / "test_pixels.py").unlink()
    suite.env["GITHUB_ACTIONS"] = "true"
    github.commit()
    assert not github.job("audit")
    assert "\n::error file=tiny_vision.py,line=19,title=MPS%3A unsupported-dtype" in capfd.readouterr().out
    assert (github.cached / "shim.so").exists()
    assert "image.double()" in (github.folder / "artifacts/mps-audit-default/audit.html").read_text()
    assert "tiny_vision.py:19" in (github.folder / "job/summary.md").read_text()
