"""`--mps-patch` and `lint --patch`: the fixes, their proof, and the user's files."""

import json
import re
import signal
import subprocess
import sys

import pytest
from harness import ROOT, needs_torch, wait_for

pytestmark = [needs_torch, pytest.mark.skipif(sys.platform != "linux", reason="emulation needs Linux")]
LIBRARY = (ROOT / "tests/support/patched/library.py").read_text(encoding="utf-8")
TESTS = """
    import library, torch
    RESULTS = dict(
        at_origin=[1, 4, 7], over_lines=[2, 4, 6], from_numpy=[1, 2, 3], constant=[1, 4, 9], generator=[1, 2, 3],
        to_numpy=[2, 4, 6], precise=[1, 3, 6], precise_by_variable=[1, 2, 3], spectrum=[2, 4, 6], most_common=[2, 3, 4],
        looked_up=[1, 4, 9], wider_on_the_cpu=[1, 2, 3], needs_the_precision=[1, 2, 3],
    )
    @pytest.mark.parametrize("name", RESULTS)
    def test_it(name, device):
        result = getattr(library, name)(torch.tensor([1.0, 2, 3], device=device))
        assert (result.device.type, result.tolist()) == (device.type, RESULTS[name])
    def test_module(device):
        module = library.Normalize().to(device)
        assert module(torch.ones(3, device=device)).sum() == 0
        assert list(module.state_dict()) == ["scale"]
    def test_module_that_is_moved_for_the_test(): library.Scaled()(torch.ones(3))
    def test_float64_stays_off_mps(device):
        result = library.Scaled().to(device)(torch.ones(3, device=device))
        assert result.dtype == (torch.float32 if device.type == "mps" else torch.float64)
"""
AUDIT = ("--mps-audit", "--mps-torch=2.13", "--mps-patch=fix.patch")


def apply(suite):
    subprocess.run(["git", "apply", "fix.patch"], cwd=suite.folder, check=True)
    return (suite.folder / "library.py").read_text(encoding="utf-8")


def test_the_patch_ports_the_library(suite, mode):
    suite.write("library.py", LIBRARY)
    suite.tests(TESTS)
    result = suite.run(*AUDIT, *mode)
    assert (result.code, (suite.folder / "library.py").read_text(encoding="utf-8")) == (1, LIBRARY), result
    assert "Round 1: trying" in result.out
    assert re.search(r"Left out \(1\):\n  library.py:\d+: unsupported-dtype. With its fix, \S+needs_the", result.out), (
        result
    )
    assert re.search(r"unsupported-dtype. 1 test met it. It lowers the precision", result.out)
    for name in ("r.sarif", "r.md", "r.html"):
        suite.cli("report", "results.jsonl", "-o", name)
    assert all("torch.arange(3, device=x.device)" in (suite.folder / name).read_text() for name in ("r.md", "r.html"))
    sarif = json.loads((suite.folder / "r.sarif").read_text())["runs"][0]["results"]
    assert sum("fixes" not in found for found in sarif) == 1

    patched = apply(suite)
    for line in (
        "    ramp = torch.arange(3, device=x.device)  # device=x.device",
        "        2.0,  # größe\n        device=x.device,\n    )",
        "    return x * WEIGHTS.to(x.device)  # WEIGHTS.to(x.device)",
        '        self.register_buffer("mean", torch.ones(3), persistent=False)',
        "    values, _ = _on_cpu_if_mps(torch.linalg.eigh, torch.diag(x))",
        '"mps" if use_gpu and torch.backends.mps.is_available() else "cpu")',
    ):
        assert line in patched
    assert "pytest_mps" not in patched
    assert suite.run("--device=cpu").code == 0
    emulated = suite.run("--device=mps", "--mps-emulate", "--mps-torch=2.13")
    assert [name for name, outcome in emulated.outcomes.items() if outcome != "pass"] == [
        "test_it[mps-needs_the_precision]"
    ]


@pytest.mark.slow
def test_a_fix_that_changes_a_cpu_outcome_gives_way_to_the_next(suite):
    suite.write(
        "library.py",
        """
        import torch
        def shift(x):
            ramp = torch.arange(3)
            return x + ramp
        def spectrum(x: torch.Tensor):
            return torch.linalg.eigvalsh(x)
        """,
    )
    suite.tests("""
        import library, torch
        def test_tensor(device):
            library.shift(torch.ones(3, device=device)), library.spectrum(torch.eye(2, device=device))
        def test_number(): assert library.shift(1).tolist() == [1, 2, 3]
        def test_script(): torch.jit.script(library.spectrum) if hasattr(torch.jit, "script") else None
    """)
    result = suite.run(*AUDIT)
    assert "Looking for the fix at fault" in result.out, result
    assert "device=x.device" not in apply(suite)
    assert suite.run("--device=cpu").counts == {"passed": 3}


@pytest.mark.slow
def test_a_test_that_needs_another_still_proves_and_a_flaky_one_does_not(suite):
    suite.write(
        "library.py",
        """
        def exact(x):
            return (x.double() + 1e-12 - x).float()
        def wide(x):
            return x.double().float()
        """,
    )
    suite.tests("""
        import library, torch
        STATE = {}
        def test_first(): STATE["size"] = 1
        def test_second(): assert library.exact(torch.ones(STATE["size"])) > 0
        def test_once():
            assert faults.times("once") == 1
            library.wide(torch.ones(1))
    """)
    out = suite.run(*AUDIT).out
    assert re.search(r"unproved \(1\):\n  library.py:4: .*\nLeft out \(1\):\n  library.py:2: .*test_second", out), out


def test_calls_that_no_test_makes_keep_their_results(suite):
    suite.write(
        "library.py",
        """
        import numpy as np, torch
        def scaled(t: "float | torch.Tensor"): return torch.arange(3) * t
        def either(x=None, y=None): return torch.ones(3) + (x if x is not None else y)
        def array(x): return np.asarray(x)
        def each(xs): return [x + torch.ones(3) for x in xs]
        class Learns(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.t = torch.ones(3, requires_grad=True)
                self.scale = torch.ones(3)
            def reset(self): self.scale = 2.0
            def forward(self, x):
                x = x * self.t
                return x * self.scale
        """,
    )
    suite.tests("""
        import library, torch
        def test_it():
            x = torch.ones(3)
            library.scaled(x), library.either(x), library.array(x), library.each([x]), library.Learns()(x)
    """)
    assert "mends 6 of 6" in suite.run(*AUDIT).out
    apply(suite)
    suite.tests("""
        import library, torch
        def test_it():
            x, module = torch.ones(3), library.Learns().double()
            library.scaled(2.0), library.either(y=x), library.array([1]), library.each(iter([x])), module.reset()
            assert module.t.is_leaf
    """)
    assert suite.run("--device=cpu").counts == {"passed": 1}


def test_the_lint_writes_no_fix_that_cannot_work(suite):
    source = """
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            import torch
        def move(x): return x.cuda()
        def wait(x): torch.cuda.synchronize(device=x.device)
        def pick(): return "cuda" if torch.cuda.is_available() and torch.cuda.device_count() > 1 else "cpu"
    """
    suite.write("library.py", source)
    assert "mends 1 of 3" in suite.cli("lint", "library.py", "--patch", "fix.patch").out
    assert "import torch" in apply(suite).splitlines()


def test_an_interrupted_proof_leaves_the_files_and_no_old_patch(suite):
    suite.write("library.py", LIBRARY)
    suite.write("fix.patch", "# MPS patch\n# of an earlier run")
    suite.tests("""
        import library, torch
        def test_it():
            library.at_origin(torch.ones(3))
            if faults.times("ran") > 1: faults.hang()
    """)
    process = suite.start("-m", "pytest", *AUDIT)
    wait_for(lambda: len(suite.notes) > 1, seconds=120)
    process.send_signal(signal.SIGINT)
    assert suite.finish(process).code == 2
    assert [(suite.folder / name).read_text(encoding="utf-8") for name in ("library.py", "fix.patch")] == [LIBRARY, ""]


def test_the_lint_writes_the_fixes_that_need_no_run(suite):
    suite.write("library.py", LIBRARY)
    result = suite.cli("lint", "library.py", "--patch", "fix.patch", "--mps-torch=2.13")
    assert (result.code, "Fixed, unproved" in result.out, "Left out" in result.out) == (1, True, False), result
    assert 'x.to("mps" if torch.backends.mps.is_available() else "cuda")' in apply(suite)
    assert suite.cli("lint", "library.py", "--mps-torch=2.13").code == 0


def test_bad_options(suite):
    suite.write("library.py", LIBRARY)
    suite.pytest("--mps-patch=fix.patch").refused("needs --mps-audit")
    suite.pytest("--mps-audit", "--mps-patch", "library.py").refused(".patch")
    suite.cli("lint", "--patch", "library.py").refused(".patch")
