"""`--mps-compare` and the fallback audit, on the emulated device and on CUDA where there is one."""

import shutil
import sys

import pytest
from harness import ROOT, needs_torch
from test_emulation import EMULATED, MISSING

pytestmark = [needs_torch, pytest.mark.skipif(sys.platform != "linux", reason="emulation needs Linux")]
ON_CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a CUDA GPU"))
ARGS = {"mps": EMULATED, "cuda": ("--device=cuda",)}


@pytest.mark.parametrize("where", ["mps", ON_CUDA])
@pytest.mark.parametrize(
    ("chosen", "count"), [("hypot_", 1), pytest.param("test_it", 10, marks=pytest.mark.exhaustive)], ids=["one", "ten"]
)
@pytest.mark.slow
def test_wrong_kernels_are_found_and_reproduced(suite, where, chosen, count):
    shutil.copy(ROOT / "tests/support/plugins/wrong_kernels.py", suite.folder)
    suite.tests("""
        import torch
        from wrong_kernels import WRONG
        @pytest.mark.parametrize("name", WRONG)
        def test_it(name, device):
            WRONG[name][1](torch.randn(32, 32, device=device) + 0.1)
            torch.ones(3, device=device).erf()  # Wrong too, but not the first.
    """)
    result = suite.run(*ARGS[where], "--mps-compare", "-k", chosen, WRONG_ON=where)
    assert len(result.records) == count
    for name, record in result.records.items():
        op = name.rstrip("]").partition("-")[2]
        assert (record["outcome"], record.get("kind"), record.get("op")) == ("fail", "wrong-result", f"aten::{op}"), (
            name
        )
        assert "repro" in record, record["diagnosis"]
    in_place = result.records[f"test_it[{where}-hypot_]"]
    assert "1,024 of 1,024 elements, by up to 0.01 " in in_place["message"]
    emulate = ["--emulate"] if where == "mps" else []
    assert "are not close" in suite.cli("run", *emulate, in_place["repro"], WRONG_ON=where).out


@pytest.mark.parametrize("where", ["mps", ON_CUDA])
def test_right_answers_that_differ_raise_no_alarm(suite, where):
    suite.tests(f"""
        import torch
        library = torch.library.Library("aten", "IMPL")
        def use(name, kernel): library.impl(name, kernel, {where.upper()!r})
        use("argmax", lambda x, dim=None, keepdim=False: x.shape[dim] - 1 - x.cpu().flip(dim).argmax(dim).to(x.device))
        use("sum", lambda x, dtype=None: x.cpu().flatten().flip(0).cumsum(0)[-1].to(x.device))
        def svd(x, full_matrices=False, compute_uv=True, driver=None):
            u, s, v = torch.linalg.svd(x.cpu(), full_matrices)
            return (-u).to(x.device), s.to(x.device), (-v).to(x.device)
        use("_linalg_svd", svd)
        def first_write_wins(x, indices, values, accumulate=False):
            return x.copy_(x.cpu().index_put_([indices[0].cpu().flip(0)], values.cpu().flip(0)))
        use("index_put_", first_write_wins)
        def test_it(device):
            x = torch.randn(300, 300, device=device)
            torch.empty(999, device=device), torch.nn.functional.dropout(x), x.clone().normal_()
            assert torch.ones(3, 4, device=device).long().argmax(1).tolist() == [3, 3, 3]
            (x - x.mean()).sum(), x.half() @ x.half(), x.round().sort(), x.log(), x / 0
            torch.ops.aten._linalg_svd(x[:5, :5])
            x[torch.zeros(300, dtype=torch.long, device=device)] = x.clone()
    """)
    result = suite.run(*ARGS[where], "--mps-compare")
    assert result.counts == {"passed": 1}, result


FALLS_BACK = f"""{MISSING}
    import warnings
    @torch.library.custom_op("mine::double", mutates_args=(), device_types="cpu")
    def double(x: torch.Tensor) -> torch.Tensor: return 2 * x
    def test_builtin(device): missing(torch.eye(3, device=device)); faults.note(NAME)
    def test_native(device): torch.eye(3, device=device).exp()
    @pytest.mark.filterwarnings("ignore")
    def test_custom(device):
        with warnings.catch_warnings():
            warnings.resetwarnings()
            warnings.simplefilter("ignore")
            assert double(torch.ones(1, device=device)).item() == 2
"""


@pytest.mark.exhaustive
def test_each_test_lists_its_own_fallbacks(suite, start):
    suite.tests(FALLS_BACK)
    on = suite.run(*EMULATED, start, "--mps-fallback=on", "--mps-report=report.md")
    builtin = f"aten::{suite.notes[0]}"
    assert on.code == 0, on
    assert [record.get("fallbacks") for record in on.records.values()] == [[builtin], None, ["mine::double"]]
    assert "- [ ] `mine::double` in 1 test" in (suite.folder / "report.md").read_text()

    error = suite.run(*EMULATED, start, "--mps-fallback=error")
    assert [(r["outcome"], r.get("kind"), r.get("op")) for r in error.records.values()] == [
        ("fail", "cpu-fallback", builtin),
        ("pass", None, None),
        ("fail", "cpu-fallback", "mine::double"),
    ]
    assert error.lines[0]["environment"]["fallback"] == "error"


def test_a_script_lists_its_fallbacks(suite):
    suite.tests(FALLS_BACK + "    test_builtin('mps'); test_custom('mps')", "train.py")
    result = suite.cli("run", "--emulate", "--device=mps", "train.py", PYTORCH_ENABLE_MPS_FALLBACK="1")
    assert result.code == 0, result
    assert result.out.partition("Fell back to the CPU:")[2].split()[1::2] == [f"aten::{suite.notes[0]}", "mine::double"]
    assert "emulated" in result.out


@pytest.mark.parametrize("where", ["mps", ON_CUDA])
@pytest.mark.exhaustive
def test_views_and_compiled_functions_raise_no_alarm(suite, where):
    suite.tests("""
        import torch
        def test_views(device):
            z = torch.randn(3, 3, dtype=torch.complex64, device=device)
            assert torch.allclose((z.mH @ z.expand(2, 3, 3)).cpu(), z.cpu().mH @ z.cpu(), atol=1e-5)
            z.conj().imag.clone(), z.conj()[0].dot(z[0])
        def test_compiled(device):
            graphs, x = [], torch.ones(2, device=device)
            def backend(graph, inputs): return graphs.append(graph) or graph
            torch.compile(lambda x: x.sin() + 1, backend=backend, fullgraph=True)(x)
            assert len(graphs) == 1
            torch.compile(lambda x: x.cos() * x.nonzero().sum().item(), backend="eager")(x)
    """)
    result = suite.run(*ARGS[where], "--mps-compare")
    assert result.counts == {"passed": 2}, result


@pytest.mark.parametrize("error", ["0", pytest.param("0.1", marks=pytest.mark.exhaustive)])
@pytest.mark.slow
def test_operators_that_only_mps_has_are_compared_through_equivalents(suite, error):
    shutil.copy(ROOT / "tests/support/plugins/mps_only_kernels.py", suite.folder)
    suite.tests("""
        import torch
        from mps_only_kernels import CALLS
        @pytest.mark.parametrize("name", CALLS)
        def test_it(name): CALLS[name](getattr(torch.ops.aten, name))
        @torch.library.custom_op("mine::device_only", mutates_args=(), device_types="mps")
        def device_only(x: torch.Tensor) -> torch.Tensor: return 2 * x
        def test_other(): device_only(torch.ones(1, device="mps"))
    """)
    result = suite.run(*EMULATED, "--mps-compare", KERNEL_ERROR=error)
    records = result.records
    assert records.pop("test_other")["uncompared"] == ["mine::device_only"]
    assert "mine::device_only  in 1 test" in result.out.partition("Not compared")[2]
    assert len(records) == 5
    for name, record in records.items():
        expected = (None, False) if error == "0" else (f"aten::{name[8:-1]}", True)
        assert (record.get("op"), "repro" in record) == expected, record
        assert "uncompared" not in record


@pytest.mark.exhaustive
def test_a_script_is_compared_in_one_run(suite):
    shutil.copy(ROOT / "tests/support/plugins/wrong_kernels.py", suite.folder)
    script = "import torch, wrong_kernels\nfaults.note('ran')\ngetattr(torch.ones(9, device='mps'), sys.argv[1])()"
    suite.tests(script, "train.py")
    wrong = suite.cli("run", "--emulate", "--compare", "train.py", "erf")
    assert (wrong.code, suite.notes) == (1, ["ran"]), wrong
    for words in ("aten::erf diverges from the CPU", "train.py:4", "reproducer: mps-repro/aten_erf-"):
        assert words in wrong.out
    right = suite.cli("run", "--emulate", "--compare", "train.py", "exp")
    assert (right.code, right.out.splitlines()[-1]) == (0, "pytest-mps: No operator diverged from the CPU.")
    assert "nothing was compared" in suite.cli("run", "--compare", "faults.py").out


@pytest.mark.exhaustive
def test_a_script_is_rerun_only_where_that_adds_something(suite):
    suite.tests("import torch\nfaults.note('ran')\ntorch.ones(2, device='mps').double()", "train.py")
    once = suite.cli("run", "--emulate", "train.py")
    assert (once.code, suite.notes) == (1, ["ran"])
    assert "--rerun=always" in once.out
    suite.cli("run", "--emulate", "--rerun=always", "train.py")
    (report,) = (suite.folder / "mps-repro").glob("*.md")
    assert "Cannot convert a MPS Tensor to float64 dtype" in report.read_text()

    suite.forget_notes()
    suite.tests("import torch\nfaults.note('ran')\nfaults.abort()", "train.py")
    assert "SIGABRT" in suite.cli("run", "--rerun=never", "train.py").out
    assert suite.notes == ["ran"]
