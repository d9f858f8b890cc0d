"""`--mps-emulate`, and through it the `mps` paths of everything else."""

import importlib.util
import re
import sys
from collections import Counter

import pytest
from harness import needs_torch

pytestmark = [needs_torch, pytest.mark.skipif(sys.platform != "linux", reason="emulation needs Linux")]
EMULATED = ("--device=mps", "--mps-emulate")


def test_ordinary_use(suite, mode):
    suite.write("conftest.py", "import torch\nassert torch.ones(1, device='mps').is_mps")
    result = suite.run_support_file("emulated_cases.py", *EMULATED, *mode)
    assert set(result.outcomes.values()) == {"pass"}, result
    assert len(result.outcomes) > 20


# Operators come and go between releases, so take the first that this torch's table lacks.
MISSING = """
    import torch
    from pytest_mps.emulation import build, table
    SUPPORTED = table.Table.read(build.locate().table).dense
    CALLS = {
        "_linalg_eigh.eigenvalues": lambda x: torch.linalg.eigh(x)[0],
        "_pdist_forward": torch.pdist,
        "mode": lambda x: x.mode()[0],
        "special_airy_ai.out": torch.special.airy_ai,
    }
    NAME, missing = next(pair for pair in CALLS.items() if pair[0] not in SUPPORTED)
"""
# Code that breaks a rule, and words of the real message that it stands for.
BREACHES = {
    "x.double()": "Cannot convert a MPS Tensor to float64 dtype",
    "torch.zeros(1, dtype=torch.complex128, device='mps')": "Cannot convert a MPS Tensor to float64 dtype",
    "x.sum(dtype=torch.float64)": "Cannot convert a MPS Tensor to float64 dtype",
    "x + cpu": "Expected all tensors to be on the same device",
    "torch.where(cpu > 0, x, x)": "Expected all tensors to be on the same device",
    "x.numpy()": "device type tensor to numpy",
    "torch.conv1d(x[None], cpu[..., None])": "Input type (MPSFloatType) and weight type (torch.FloatTensor)",
    "torch.embedding(x, torch.tensor([0]))": "Placeholder storage has not been allocated",
    "torch.rand(1, device='mps', generator=torch.Generator())": "generator",
    "torch.nn.functional.linear(cpu, x)": "is on cpu but expected on mps",
    "torch.mm(x, cpu)": "is on CPU, but expected it to be on GPU",
    "missing(x)": "is not currently implemented for the MPS device",
    "torch.empty(2, 2, layout=torch.sparse_csr, device='mps')": "Could not run 'aten::",
    "torch.linalg.lu_factor(x, pivot=False)": "MPS doesn't allow pivot == False",
    "torch.nn.functional.linear(x.long(), x.long())": "does not support linear for non-float",
}


def test_the_rules_raise_what_real_mps_raises(suite):
    suite.tests(f"""{MISSING}
    @pytest.mark.parametrize("code", {list(BREACHES)}, ids=map(str, range(99)))
    def test_it(code):
        x, cpu = torch.eye(3, device="mps"), torch.eye(3)
        faults.note(NAME)
        eval(code)
    """)
    records = dict(zip(BREACHES, suite.run(*EMULATED).records.values(), strict=True))
    for code, words in BREACHES.items():
        assert words in records[code].get("message", ""), code
    assert records["x.double()"]["exception"] == "TypeError"
    missing = records["missing(x)"]
    assert (missing["exception"], missing["op"]) == ("NotImplementedError", f"aten::{suite.notes[0]}")
    kinds = [record["kind"] for record in records.values()]
    assert kinds[:12] == [*["unsupported-dtype"] * 3, *["device-mismatch"] * 8, "missing-op"]


@pytest.mark.parametrize("release", ["2.6", "2.8", "2.11", "2.14", "2.16"])
def test_the_example_of_every_limit(suite, release):
    result = suite.run_support_file("limit_examples.py", *EMULATED, f"--mps-torch={release}")
    assert result.code == 0, result
    assert result.counts["passed"] > 40


def test_torchvision_has_its_kernels(suite):
    if not importlib.util.find_spec("torchvision"):
        pytest.skip("needs torchvision")
    suite.tests("""
        import torch
        from torchvision import ops
        IMAGE, BOXES = torch.rand(1, 4, 6, 6), torch.tensor([[0.0, 0, 4, 4], [1, 1, 4, 4]])
        @pytest.mark.filterwarnings("error")
        @pytest.mark.parametrize("pool", [ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool])
        def test_pool(pool):
            def gradient(device):
                image = IMAGE.to(device, copy=True).requires_grad_()
                pool(image, [BOXES.to(device)], 2).square().sum().backward()
                return image.grad.cpu()
            assert gradient("mps").equal(gradient("cpu"))
        def test_nms_in_half_precision():
            kept = ops.nms(BOXES.to("mps").half(), torch.tensor([0.1, 0.9], device="mps").half(), 0.5)
            assert (kept.device.type, kept.tolist()) == ("mps", [1])
        def test_deformable_convolution_has_no_gradient():
            image, offset = IMAGE.to("mps").requires_grad_(), torch.zeros(1, 2, 6, 6, device="mps")
            result = ops.deform_conv2d(image, offset, torch.ones(1, 4, 1, 1, device="mps"))
            with pytest.raises(NotImplementedError, match="_deform_conv2d_backward"):
                result.sum().backward()
    """)
    assert suite.run(*EMULATED).counts == {"passed": 6}
    assert suite.run(*EMULATED, "--mps-torch=2.7").counts == {"passed": 5, "failed": 1}
    suite.write("library.py", "from torchvision import ops\ndef pool(x): return ops.roi_align(x, [x[0, 0]], 1)")
    suite.tests(
        "import library, torch\nX = torch.ones(1, 1, 4, 4).half().requires_grad_()\n"
        "def test_it(): library.pool(X).sum().backward()"
    )
    assert "Lines to fix (1):\n  library.py:2: unsupported-dtype" in suite.run("--mps-audit").out


@pytest.mark.parametrize(("seed", "size"), [(0, 4), (1, 25)])
@pytest.mark.exhaustive
def test_a_sample_of_the_sweep(suite, seed, size):
    result = suite.run_support_file("sweep.py", *EMULATED, SWEEP_SEED=str(seed), SWEEP_SAMPLE=str(size))
    assert result.code == 0, result
    assert result.counts["passed"] > 2 * size


def test_a_traceback_ends_at_the_users_line(suite):
    suite.tests(f"""{MISSING}
    def test_dtype(): torch.ones(1, device="mps").double()
    def test_mixed(): torch.ones(2, device="mps") + torch.ones(2)
    def test_kernel(): missing(torch.eye(3, device="mps"))
    def test_limit(): torch.linalg.inv(torch.eye(2, dtype=torch.cfloat, device="mps"))
    """)
    result = suite.run(*EMULATED, "--tb=native")
    assert result.counts == {"failed": 4}
    ends = re.findall(r'File "([^"]+)", line \d+, in \S+\n(?:    .*\n)*\w+Error', result.out)
    assert [end.rpartition("/")[2] for end in ends] == ["test_it.py"] * 4, result


@pytest.mark.parametrize("how", ["option", "conftest"])
def test_fallback(suite, how):
    suite.tests(f"""{MISSING}
    def test_it():
        with pytest.warns(UserWarning, match=f"'aten::{{NAME}}' is not currently supported on the MPS backend"):
            result = missing(torch.eye(3, device="mps"))
        assert result.is_mps and torch.equal(result.cpu(), missing(torch.eye(3)))
    """)
    if how == "conftest":
        suite.write("conftest.py", "import os\nos.environ['PYTORCH_ENABLE_MPS_FALLBACK'] = '1'\nimport torch")
    result = suite.run(*EMULATED, *(["--mps-fallback=on"] if how == "option" else []))
    assert result.code == 0, result
    assert result.lines[0]["environment"]["fallback"] == "on"


def test_what_cannot_be_emulated_skips(suite):
    suite.tests("""
        import contextlib, subprocess, torch
        def test_shader(): torch.mps.compile_shader("kernel void f() {}")
        def test_to_sparse(device): torch.eye(2, device=device).to_sparse()
        def test_sparse(device): torch.eye(2).to_sparse().to(device)
        def test_wrapped():
            try: torch.mps.compile_shader("")
            except RuntimeError as error: raise ValueError from error
        def test_fails_after_a_caught_one(device):
            with contextlib.suppress(RuntimeError): torch.mps.compile_shader("")
            torch.ones(2, device=device).double()
        def test_in_a_subprocess():
            subprocess.run([sys.executable, "-c", "import torch; torch.mps.compile_shader('')"], check=True)
        def test_caught():
            with contextlib.suppress(RuntimeError): torch.mps.compile_shader("")
        def test_real_failure(): assert False
    """)
    suite.tests("import torch\ntorch.mps.compile_shader('')\ndef test_it(): pass", name="test_on_import.py")
    result = suite.run(*EMULATED, "-rs", "--mps-report=a.md")
    not_skipped = {name: outcome for name, outcome in result.outcomes.items() if outcome != "skip"}
    assert not_skipped == {
        "test_caught": "pass",
        "test_real_failure": "fail",
        "test_fails_after_a_caught_one[mps]": "fail",
    }, result
    assert "emulation lacks Metal shaders" in result.out
    reasons = Counter(record.get("unchecked", "")[:6] for record in result.records.values())
    assert reasons == {"Metal ": 6, "sparse": 2, "": 1}
    assert "6 tests needed Metal shaders" in result.out
    suite.cli("report", "results.jsonl", "-o", "a.html")
    for name in ("a.md", "a.html"):
        assert re.search("Not checked by emulation.*Metal shaders.*6 tests", (suite.folder / name).read_text(), re.S)
    assert "show nothing about a Mac" in (suite.folder / "a.html").read_text()


@pytest.mark.parametrize("options", [[], ["--doctest-continue-on-failure"]], ids=["first", "all"])
@pytest.mark.slow
def test_errors_in_doctests(suite, options):
    suite.write(
        "library.py",
        '''
        import torch
        def double():
            """>>> torch.ones(1, device="mps").double()"""
        def shader():
            """>>> torch.mps.compile_shader("")"""
    ''',
    )
    records = suite.run(*EMULATED, "--doctest-modules", "library.py", *options).records
    assert (records["library.double"]["exception"], records["library.double"]["kind"]) == (
        "TypeError",
        "unsupported-dtype",
    )
    assert records["library.shader"]["outcome"] == "skip"


@pytest.mark.exhaustive
def test_new_processes_have_the_device(suite):
    suite.tests("""
        import subprocess, torch
        def check(rank=0):
            assert torch.ones(2, device="mps").sum().item() == 2
            with pytest.raises(TypeError): torch.ones(1, device="mps").double()
        class Data:
            def __len__(self): return 1
            def __getitem__(self, index): return check() or index
        def test_subprocess():
            subprocess.run([sys.executable, "-c", "import test_it; test_it.check()"], check=True)
        def test_python_that_needs_no_torch():
            subprocess.run([sys.executable, "-c", "import sys; assert 'torch' not in sys.modules"], check=True)
        def test_spawn(): torch.multiprocessing.spawn(check)
        def test_workers():
            assert list(torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context="spawn")) == [0]
    """)
    result = suite.run(*EMULATED)
    assert result.counts == {"passed": 4}, result


def test_emulate_in_a_notebook(suite):
    result = suite.python(
        "-c", "import pytest_mps as m; m.emulate(); import torch; m.emulate(); torch.eye(1).to('mps')"
    )
    assert result.code == 0, result
    late = suite.python("-c", "import torch, pytest_mps; torch.backends.mps.is_available(); pytest_mps.emulate()")
    assert "RuntimeError: It is too late to emulate MPS" in late.out


def test_running_a_module(suite):
    suite.write("tool/__init__.py", "")
    suite.write(
        "tool/__main__.py", "import sys, torch\nprint(__package__, sys.argv[1:], torch.ones(1).to('mps').device)"
    )
    result = suite.cli("run", "--emulate", "-m", "tool", "--flag", "-m")
    assert (result.code, result.out.splitlines()[-1]) == (0, "tool ['--flag', '-m'] mps:0"), result
    absent = suite.cli("run", "-m", "absent")
    assert absent.code != 0
    assert "No module named absent" in absent.out
    assert "Traceback" not in absent.out


@pytest.mark.exhaustive
def test_doctor_says_whether_it_would_work(suite, tmp_path):
    assert "emulation: works" in suite.cli("doctor").out
    without = suite.cli("doctor", XDG_CACHE_HOME=str(tmp_path / "cache"), CXX="absent")
    assert "emulation: cannot emulate MPS: no C++ compiler" in without.out


@pytest.mark.slow
def test_the_main_job_says_emulated_everywhere(suite, start):
    suite.tests("""
        import torch
        def test_crash(device): torch.ones(1, device=device); faults.abort()
        def test_double(device, dtype): torch.ones(1, device=device, dtype=dtype).double()
    """)
    args = [*EMULATED, start, "--dtype=float32,float64"]
    result = suite.run(*args, "--mps-update", "--mps-report=a.md", "--junitxml=junit.xml")
    assert result.code == 0, result
    assert suite.entries == [
        "test_it.py::test_crash[mps]  crash  if gpu=emulated  # auto: SIGABRT metal-assertion",
        "test_it.py::test_double[mps-float32]  fail:TypeError  if gpu=emulated  # auto: unsupported-dtype",
    ]
    assert re.search("mps: .*emulated", result.out)
    assert "MPS was emulated" in result.out
    suite.cli("report", "results.jsonl", "-o", "a.html")
    for name in ("a.md", "a.html", "junit.xml", "results.jsonl"):
        assert "emulated" in (suite.folder / name).read_text().replace(str(suite.folder), "")
    assert suite.run(*args).counts == {"xfailed": 2, "skipped": 1}


def test_a_plugin_that_imports_torch_first(suite):
    suite.write("early.py", "import torch\ntorch.backends.mps.is_available()")
    suite.tests("import torch\ndef test_it(): assert torch.backends.mps.is_available() and torch.ones(1).to('mps')")
    assert suite.run(*EMULATED, "-p", "early", "--mps-start=spawn").counts == {"passed": 1}


@pytest.mark.exhaustive
def test_it_is_compiled_once_even_by_two_runs_at_once(suite, tmp_path):
    suite.tests("def test_it(): pass")
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    running = [suite.start("-m", "pytest", *EMULATED, **cache) for _ in range(2)]
    results = [*map(suite.finish, running), suite.pytest(*EMULATED, **cache, CXX="absent")]
    assert [result.code for result in results] == [0, 0, 0]
    assert sum(result.out.count("compiling the emulated device") for result in results) == 1


@pytest.mark.parametrize(
    ("compiler", "words"),
    [("absent", "no C++ compiler"), ("false", "compiling ended in exit status 1"), ("true", "the self-test ended in")],
)
def test_refusals(suite, tmp_path, compiler, words):
    suite.tests("def test_it(): pass")
    result = suite.pytest(*EMULATED, XDG_CACHE_HOME=str(tmp_path / "cache"), CXX=compiler)
    result.refused(words)
    assert not [path for path in (tmp_path / "cache/pytest-mps").iterdir() if path.is_dir()]


@pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="needs lightning")
@pytest.mark.exhaustive
def test_lightning_fits_a_model(suite):
    suite.tests("""
        import lightning, torch
        class Line(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)
            def training_step(self, x):
                assert x.is_mps and self.layer.weight.is_mps
                return (self.layer(x) - 3 * x).square().mean()
            def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.3)
        def test_it(tmp_path):
            model, data = Line(), torch.utils.data.DataLoader(torch.linspace(-1, 1, 16)[:, None], 16)
            trainer = lightning.Trainer(accelerator="mps", max_epochs=40, logger=False, default_root_dir=tmp_path)
            trainer.fit(model, data)
            saved = Line.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
            assert saved.layer.weight.item() == pytest.approx(3, abs=0.01)
    """)
    result = suite.run(*EMULATED)
    assert result.counts == {"passed": 1}, result
