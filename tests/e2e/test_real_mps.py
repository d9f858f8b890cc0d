"""Needs Apple Silicon. Everywhere else these skip."""

import platform

import pytest
from harness import needs_torch

from pytest_mps.model.environment import macos_release

on_apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
pytestmark = [needs_torch, pytest.mark.skipif(not on_apple_silicon, reason="needs real MPS")]


def test_the_main_job_on_metal(suite):
    suite.write("conftest.py", "import torch\ntorch.ones(1, device='mps')")
    suite.tests("""
        import torch
        def test_before(device): assert torch.ones(3, device=device).device == device
        def test_crash(device): torch.ones(3, device=device); faults.abort()
        def test_double(device): torch.ones(3, device=device, dtype=torch.float64)
        def test_after(device): assert torch.ones(3, device=device).sum().item() == 3
    """)
    result = suite.run("--device=mps", "--mps-update")
    assert result.code == 0, result
    assert "start method: spawn" in result.out
    assert result.records["test_double[mps]"]["kind"] == "unsupported-dtype"
    assert result.lines[0]["environment"]["macos"] == macos_release(platform.mac_ver()[0])
    assert suite.run("--device=mps").counts == {"passed": 2, "xfailed": 2}
    suite.run("--device=mps", "--mps-start=fork").refused("--mps-start=spawn")


def test_the_table_of_limits_is_true(suite):
    result = suite.run_support_file("limit_examples.py", "--device=mps")
    assert (result.code, result.counts["passed"] > 40) == (0, True), result
