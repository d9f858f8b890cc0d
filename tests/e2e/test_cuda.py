"""Needs a real GPU. CUDA stands in for Metal: it is asynchronous and does not survive a fork either."""

import shutil

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a CUDA GPU")

BAD_INDEX = """
    import torch
    def trip(device): torch.ones(3, device=device)[torch.tensor([7], device=device)]
    def test_before(device): assert torch.ones(3, device=device).sum().item() == 3
    def test_never_synchronizes(device): trip(device)
    def test_between(device): assert torch.ones(3, device=device).device == device
    @pytest.fixture
    def tripping(device):
        yield
        trip(device)
    def test_in_teardown(tripping): pass
    def test_synchronizes(device): trip(device); torch.cuda.synchronize()
    @pytest.mark.parametrize("n", range(3))
    def test_after(device, n): assert torch.ones(3, device=device).sum().item() == 3
"""


def test_a_device_side_assert_fails_only_the_test_that_launched_it(suite, mode):
    suite.tests(BAD_INDEX)
    result = suite.run("--device=cuda", *mode)
    wrong = {name: (r["phase"], r["kind"]) for name, r in result.records.items() if r["outcome"] != "pass"}
    assert wrong == {
        "test_never_synchronizes[cuda]": ("call", "gpu-fault"),
        "test_in_teardown[cuda]": ("teardown", "gpu-fault"),
        "test_synchronizes[cuda]": ("call", "gpu-fault"),
    }, result
    assert result.counts == {"passed": 6, "failed": 2, "error": 1}


@pytest.mark.parametrize(
    ("on_import", "method"),
    [("", "fork"), ("torch.cuda.is_available()", "spawn"), ("torch.ones(1, device='cuda')", "spawn")],
)
def test_auto_spawns_once_a_conftest_has_touched_cuda(suite, on_import, method):
    suite.write("conftest.py", f"import torch\n{on_import}")
    suite.tests(BAD_INDEX)
    result = suite.run("--device=cuda", "-k", "before or never or after")
    assert f"start method: {method}" in result.out, result
    assert result.counts == {"passed": 4, "failed": 1, "deselected": 3}
    if method == "spawn":
        suite.run("--device=cuda", "--mps-start=fork").refused("--mps-start=spawn")


def test_all_devices_then_update_then_green(suite):
    suite.tests("""
        import torch
        def test_it(device): assert torch.ones(1).to(device).numpy() == 1
    """)
    assert suite.run("--device=all", "--mps-update").code == 0
    assert suite.entries == ["test_it.py::test_it[cuda]  fail:TypeError  # auto: device-mismatch"]
    assert suite.run("--device=all").counts == {"passed": 1, "xfailed": 1}


def test_default_device(suite):
    suite.tests("import torch\ndef test_it(): assert torch.ones(1).is_cuda")
    assert suite.run("--device=cuda:0", "--mps-default-device").counts == {"passed": 1}


def test_a_missing_gpu_is_refused(suite):
    suite.tests(BAD_INDEX)
    suite.run("--device=cuda:7").refused("'cuda:7' is not usable")


def test_an_index_that_trips_an_assert_lines_earlier_is_named(suite):
    suite.tests("""
        import torch
        def test_it(device):
            x = torch.randn(50, 8, device=device)
            picked = x[torch.tensor([3, 70, 2], device=device)]
            scaled = picked * 2
            total = scaled.sum()
            assert total.item()
    """)
    (record,) = suite.run("--device=cuda", "--mps-diagnose").records.values()
    assert record["op"] == "aten::index.Tensor"
    assert any(line.endswith("test_it.py:6 in test_it") for line in record["diagnosis"])
    assert "device-side assert" in suite.python(record["repro"]).out


def test_a_process_that_holds_too_much_on_the_device_is_replaced(suite):
    suite.write("kept.py", "tensors = []")
    for number, (gigabytes, keep) in enumerate([(0, False), (7, False), (7, True), (0, False)]):
        test = f"""
            import kept, torch
            def test_{number}(device):
                faults.note(os.getpid())
                tensor = torch.empty({gigabytes} * 2**30, dtype=torch.uint8, device=device)
                kept.tensors += [tensor] * {keep}
        """
        suite.tests(test, f"test_{number}.py")
    result = suite.run("--device=cuda", "--mps-max-memory=6GB")
    assert result.counts == {"passed": 4}
    first, second, third, fourth = suite.notes
    assert first == second == third != fourth, result


def test_without_a_limit_the_cache_is_freed_under_pressure(suite):
    suite.tests("""
        import torch
        def test_large(device):
            torch.empty(torch.cuda.mem_get_info()[1] // 2, dtype=torch.uint8, device=device)
        def test_next(device): assert torch.cuda.memory_reserved() < 2**30
    """)
    assert suite.run("--device=cuda").counts == {"passed": 2}
