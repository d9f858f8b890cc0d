"""`--mps-for-cuda`."""

import sys

import pytest
from harness import needs_torch

pytestmark = [needs_torch, pytest.mark.skipif(sys.platform != "linux", reason="emulation needs Linux")]
EMULATED = ("--device=mps", "--mps-emulate")


@pytest.fixture
def written_for_cuda(suite):
    suite.write(
        "library.py", "import torch\ndef sees_cuda(): return torch.cuda.is_available()\ndef name(): return 'cuda'"
    )
    suite.write(
        "tests/helpers.py",
        """
        import unittest, torch
        from torch.cuda import is_available
        DEVICES = ["cpu", "cuda"] if is_available() else ["cpu"]
        needs_cuda = unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")
        """,
    )
    suite.tests(
        """
        import unittest, helpers, library, torch

        @pytest.mark.parametrize("where", helpers.DEVICES)
        def test_parameter(where):
            assert torch.ones(1, device=where).device.type == where

        @helpers.needs_cuda
        class TestClassic(unittest.TestCase):
            def test_methods(self):
                layer = torch.nn.Linear(1, 1).cuda()
                result = layer(torch.ones(1).to(f"cuda:{0}"))
                torch.cuda.synchronize()
                assert result.is_cuda and result.is_mps

        def test_the_library_sees_none():
            assert not library.sees_cuda()
            assert library.name() == "cu" + "da"

        @pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
        def test_two_gpus(): ...

        @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
        def test_fails():
            total = torch.ones(2).cuda().sum().item()
            assert total == 3
        """,
        "tests/test_it.py",
    )
    return suite


def test_cuda_means_mps_in_test_code_only(written_for_cuda, mode):
    result = written_for_cuda.run(*EMULATED, "--mps-for-cuda", *mode)
    assert result.outcomes == {
        "test_parameter[cpu]": "pass",
        "test_parameter[mps]": "pass",
        "TestClassic::test_methods": "pass",
        "test_the_library_sees_none": "pass",
        "test_two_gpus": "skip",
        "test_fails": "fail",
    }, result
    assert "assert 2.0 == 3" in result.out
    assert result.records["test_fails"]["site"]["source"] == "assert total == 3"
    # No rewritten bytecode is left for the next run.
    result = written_for_cuda.run(*EMULATED)
    assert result.counts == {"passed": 2, "skipped": 3}, result


def test_a_run_that_puts_nothing_on_the_device_suggests_it(suite):
    suite.tests("import torch\n@pytest.mark.skipif(not torch.cuda.is_available(), reason='')\ndef test_it(): ...")
    assert "Add --mps-for-cuda" in suite.run(*EMULATED).out
