"""`--mps-torch`: answers for another release of torch than the installed one."""

import re
import sys

import pytest
from harness import needs_torch

pytestmark = [needs_torch, pytest.mark.skipif(sys.platform != "linux", reason="emulation needs Linux")]


@pytest.fixture
def library(suite):
    suite.write(
        "library.py",
        """
        import torch
        import torch.nn.functional as F
        def factor(x): return torch.linalg.qr(x)
        def spectrum(x): return torch.linalg.eigvalsh(x)
        def pool(x): return F.adaptive_avg_pool2d(x[None], 2)
        def border(x): return F.grid_sample(x[None, None], x[None, :, None, :2], "bilinear", "border", True)
        def fine(x): return x.sin()
        class Untested(torch.nn.Module):
            def forward(self, x): return torch.linalg.qr(x)
        """,
    )
    suite.tests("""
        import library, torch
        @pytest.mark.parametrize("name", ["factor", "spectrum", "pool", "border", "fine"])
        def test_it(device, name): getattr(library, name)(torch.eye(3, device=device))
    """)
    return suite


@pytest.mark.parametrize(("release", "failing"), [("2.9", ["border", "factor", "pool", "spectrum"]), ("2.16", [])])
def test_emulation_answers_for_the_release(library, start, release, failing):
    result = library.run("--device=mps", "--mps-emulate", f"--mps-torch={release}", start)
    failed = (re.sub(r"test_it|mps|\W", "", name) for name, outcome in result.outcomes.items() if outcome != "pass")
    assert sorted(failed) == failing, result
    assert f"gpu=emulated torch={release} " in result.out


@pytest.mark.parametrize(("release", "solves"), [("2.9", "fail"), ("2.10", "pass")])
def test_kernels_that_torch_registers_from_python_count_for_their_releases(suite, release, solves):
    suite.tests("""
        import torch
        def test_norm(): torch.nn.GroupNorm(1, 2, device="mps")(torch.ones(1, 2, device="mps")).sum().backward()
        def test_solve(): torch.linalg.lu_solve(*(t.to("mps") for t in (*torch.linalg.lu_factor(EYE), EYE)))
        EYE = torch.eye(2)
    """)
    result = suite.run("--device=mps", "--mps-emulate", f"--mps-torch={release}")
    assert result.outcomes == {"test_norm": "pass", "test_solve": solves}, result


def test_an_audit_says_where_in_a_range_each_finding_holds(library):
    result = library.run("--mps-audit", "--mps-torch=2.8-2.16", "--mps-report=a.txt")
    assert (result.code, result.counts) == (1, {"passed": 5}), result
    found = re.findall(r"library.py:(\d+).* With (torch [^:]+):", (library.folder / "a.txt").read_text())
    assert dict(found) == {
        "3": "torch < 2.12",
        "4": "torch < 2.14",
        "5": "torch < 2.16",
        "6": "torch < 2.11",
        "9": "torch < 2.12",
    }


def test_a_range_has_the_limits_of_an_operator_that_its_older_releases_lack(suite):
    suite.write(
        "library.py",
        "import torch\ndef qr(x): return torch.linalg.qr(x)\ndef drop(x): torch.native_dropout(x, 0.5, True)",
    )
    suite.tests("import library, torch\ndef test_it(): library.qr(torch.eye(2).cfloat()), library.drop(torch.ones(1))")
    suite.run("--mps-audit", "--mps-torch=2.8-2.16", "--mps-report=a.txt")
    found = re.findall(r"library.py:(\d):\d+: (\S+).* With (torch [^:]+):", (suite.folder / "a.txt").read_text())
    assert sorted(found) == [("2", "missing-op", "torch < 2.12"), ("2", "unsupported-dtype", "torch >= 2.12")]


def test_a_known_finding_of_another_release_is_not_called_fixed(library):
    assert "lint --mps-torch=2.9 --update" in library.cli("lint", "--mps-torch=2.9").out
    library.cli("lint", "--mps-torch=2.9", "--update")
    known = (library.folder / "mps-known-findings.txt").read_text()
    assert "@torch 2.9\n" in known
    assert "Fixed" not in library.cli("lint", "--mps-torch=2.16", "--update").out
    assert library.cli("lint", "--mps-torch=2.9").code == 0


def test_a_script_takes_a_release(suite):
    suite.write("script.py", "import torch\ntorch.linalg.qr(torch.eye(2, device='mps'))")
    assert [suite.cli("run", "--emulate", f"--mps-torch={r}", "script.py").code for r in ("2.9", "2.13")] == [1, 0]


def test_the_lint_answers_for_the_release(library):
    assert [library.cli("lint", f"--mps-torch={releases}").code for releases in ("2.11-2.13", "2.12-2.16")] == [1, 0]


def test_what_cannot_be_answered_is_refused(library):
    library.pytest("--mps-emulate", "--mps-torch=2.4").refused("--mps-torch: '2.4' is not a known release", "2.6, 2.7")
    library.pytest("--mps-emulate", "--mps-torch=2.8-2.9").refused("a range with --mps-audit")
    library.pytest("--mps-torch=2.9").refused("with --mps-emulate")


def test_a_limit_fails_no_audit_of_a_torch_that_is_newer_than_the_tables(suite):
    suite.write("sitecustomize.py", "from pytest_mps.model import releases\nreleases.NEWEST = releases.Release(2, 8)")
    suite.write("library.py", "import torch\ndef invert(x): return torch.linalg.inv(x)")
    suite.tests("import library, torch\ndef test_it(): library.invert(torch.eye(2, dtype=torch.cfloat))")
    result = suite.run("--mps-audit")
    assert (result.code, "Suspicions (1): library.py:2" in result.out) == (0, True), result
    assert "newer than our tables" in result.out
    assert "on a Mac: 0 work, 0 break" in result.out
