"""Naming the operator, and reproducers that crash alone."""

import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from harness import ROOT, needs_torch

pytestmark = needs_torch

HEAD = """
    import threading, torch, planted
    from torch import nn
    from torch.nn import functional as F
    def leaf(*shape): return torch.randn(*shape, requires_grad=True)
    def step(optimizer, *weights, **options):
        for weight in weights: weight.grad = torch.ones_like(weight)
        optimizer(weights, **options).step()
    def in_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
"""
# For each operator, code that makes it crash.
CASES = {
    "aten::erf": "torch.randn(4, 50, 60).exp().erf()",
    "aten::cumsum": "torch.randn(30, 500).cumsum(1)",
    "aten::_softmax": "torch.randn(8, 8).half().softmax(0)",
    "aten::bmm": "torch.randn(2, 8, 4).bfloat16() @ torch.randn(2, 4, 6).bfloat16()",
    "aten::cat": "torch.cat([torch.ones(3), torch.ones(4), torch.ones(5).long()])",
    "aten::tril_indices": "torch.tril_indices(7, 3)",
    "aten::tanh_backward": "y = leaf(2, 3, 4, 5).tanh()\n        y.sum().backward()",
    "aten::convolution_backward": "y = nn.Conv2d(3, 8, 3).half()(leaf(4, 3, 9, 9).half())\n        y.sum().backward()",
    "aten::max_pool2d_with_indices_backward": "y = F.max_pool2d(leaf(2, 2, 9, 9), 3)\n        y.sum().backward()",
    "aten::addcdiv_": "step(torch.optim.Adam, leaf(4), leaf(4, 4))",
    "aten::_foreach_sqrt": "step(torch.optim.Adam, *(leaf(3) for _ in range(40)), leaf(2, 2, 2), foreach=True)",
    "aten::clamp_": "torch.randn(9).clamp_(0, float('inf'))",
    "aten::atan2_": "x = torch.randn(2, 6); x[0].atan2_(x[1])",
    "aten::flip": "torch.randn(8, 6).t().flip(0)",
    "aten::roll": "torch.randn(20)[3:].roll(1)",
    "aten::expm1": "torch.randn(5).expand(4, 5).expm1()",
    "aten::log1p": "torch.tensor([1, torch.nan, 2]).log1p()",
    "aten::index_select": "torch.randn(9, 4).index_select(0, torch.tensor([1, 5]))",
    "aten::erfinv": "torch.full((400,), 0.125).erfinv()",
    "planted::blur": "planted.blur(torch.randn(3, 32, 32), 5, 'it\\'s')",
    "aten::sinh": "in_thread(lambda: torch.randn(3).sinh())",
    # A real crash of torch's own: this kernel trusts its indices.
    "aten::adaptive_max_pool2d_backward": "x = torch.ones(1, 2, 2)\n"
    "        torch.ops.aten.adaptive_max_pool2d_backward(x, x.clone(), torch.full((1, 2, 2), 2**44))",
}


@pytest.fixture
def planted(suite):
    shutil.copy(ROOT / "tests/support/plugins/planted.py", suite.folder)
    return suite


def run_alone(script):
    environ = {"PATH": "/usr/bin:/bin"}
    return subprocess.run([sys.executable, script], cwd="/", env=environ, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("share", range(6))
@pytest.mark.exhaustive
def test_each_operator_is_named_and_its_reproducer_crashes_alone(planted, share):
    cases = list(CASES.items())[share::6]
    tests = "".join(f"    def test_{n}():\n        {code}\n" for n, (_, code) in enumerate(cases))
    source = planted.tests(HEAD + tests).read_text().splitlines()
    result = planted.run("--mps-diagnose", "--mps-update")
    assert [record.get("op") for record in result.records.values()] == [op for op, _ in cases], result
    scripts = [planted.folder / record["repro"] for record in result.records.values()]
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(run_alone, scripts))
    for (op, code), record, script, alone in zip(cases, result.records.values(), scripts, runs, strict=True):
        text, found = script.read_text(), "\n".join(record["diagnosis"])
        assert len(text.splitlines()) <= 25, text
        assert -alone.returncode == signal.Signals[record["signal"]], (text, alone.stderr)
        assert alone.stderr.strip() == record.get("message", "")
        assert script.with_suffix(".pt").exists() == (op == "aten::erfinv"), "values are saved only if they matter"
        assert text.rstrip() in script.with_suffix(".md").read_text()
        assert any(f"{record['nodeid']}  crash" in entry and entry.endswith(f"in {op}") for entry in planted.entries)
        assert "called from: " + str(planted.folder / "test_it.py") in found
        if ".backward()" in code:
            assert source[int(re.search(r"forward line: .*:(\d+)", found)[1]) - 1].strip().startswith("y = ")
        if op == "aten::erf":
            assert "float32[4, 50, 60] on cpu, strides [3000, 60, 1]" in found
            assert "torch.randn([1, 1, 1])" in text
        if op == "aten::cumsum":
            assert 16 <= int(re.search(r"randn\(\[1, (\d+)\]\)", text)[1]) < 32


@pytest.mark.exhaustive
def test_no_operator_is_blamed_without_evidence(planted, start):
    planted.tests(f"""{HEAD}
    def test_outside(): torch.ones(3).exp(); faults.abort()
    def test_goes_away(): torch.is_anomaly_enabled() or torch.ones(1).sinh()
    def test_caught():
        with pytest.raises(RuntimeError): torch.ones(2) @ torch.ones(3)
        assert torch.ones(1).item() == 2
    def test_beside_a_busy_thread():
        big = torch.ones(1500, 1500)
        threading.Thread(target=lambda: [big @ big for _ in range(99)], daemon=True).start()
        threading.Event().wait(0.2)
        faults.abort()
    def test_untraced(): assert torch._C._len_torch_dispatch_stack() == 0 and not torch.is_anomaly_enabled()
    """)
    records = planted.run("--mps-diagnose", start).records
    assert [record.get("diagnosis", [""])[0].split(",")[0] for record in records.values()] == [
        "The crash is outside any operator.",
        "The crash goes away under the tracer",
        "The failure is outside any operator.",
        "The crash is outside any operator.",
        "",
    ]
    assert records["test_untraced"]["outcome"] == "pass"
    assert not any("op" in record or "repro" in record for record in records.values())
    assert not (planted.folder / "mps-repro").exists()


@pytest.mark.exhaustive
def test_one_cause_has_one_reproducer_and_an_unconfirmed_one_is_withheld(planted):
    planted.tests(f"""{HEAD}
    @pytest.mark.parametrize("n", [3, 4, 5])
    def test_raises(n): torch.ones(n, n) @ torch.ones(n + 1, 2)
    ARMED = []
    planted.plant("cosh", lambda x: bool(ARMED))
    def test_needs_state(): ARMED.append(1); torch.ones(2).cosh()
    """)
    result = planted.run("--mps-diagnose", "--mps-repro-dir=out", "-p", "xdist", "-n", "2")
    (script,) = (planted.folder / "out").glob("*.py")
    assert {result.records[f"test_raises[{n}]"]["repro"] for n in (3, 4, 5)} == {f"out/{script.name}"}
    assert "cannot be multiplied" in run_alone(script).stderr
    assert (result.records["test_needs_state"]["op"], "repro" in result.records["test_needs_state"]) == (
        "aten::cosh",
        False,
    )
    assert "reproducer: none" in result.out


GAN = """
    import sys, torch, planted
    from torch import nn
    generator = nn.Sequential(nn.ConvTranspose2d(8, 3, 4, 2, 1), nn.Sigmoid()).half()
    critic = nn.Sequential(nn.Conv2d(3, 4, 4, 2, 1), nn.Flatten(), nn.Linear(256, 1)).half()
    if __name__ == "__main__":
        print("arguments", sys.argv[1:], flush=True)
        for real in torch.utils.data.DataLoader(torch.rand(8, 3, 16, 16).half(), 4, num_workers=2):
            fake = generator(torch.randn(4, 8, 8, 8).half()).detach()
            loss = critic(torch.cat([real, fake])).mean()  # forward
            loss.backward()
"""
LIGHTNING = """
    import sys, lightning, torch, planted
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(3, 4, 3)
        def training_step(self, x):
            return self.conv(x).mean()  # forward
        def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
    if __name__ == "__main__":
        print("arguments", sys.argv[1:], flush=True)
        trainer = lightning.Trainer(accelerator="cpu", precision="16-true", max_epochs=1, logger=False)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.rand(8, 3, 8, 8), 4, num_workers=1))
"""


@pytest.mark.parametrize(
    "source", [GAN, pytest.param(LIGHTNING, marks=pytest.mark.exhaustive)], ids=["gan", "lightning"]
)
@pytest.mark.slow
def test_a_training_script(planted, source):
    if source is LIGHTNING and not find_spec("lightning"):
        pytest.skip("needs lightning")
    lines = planted.write("train.py", source).read_text().splitlines()
    result = planted.cli("run", "train.py", "--device", "a b")
    assert result.code == 128 + signal.SIGABRT, result
    assert result.out.count("arguments ['--device', 'a b']") == 1
    assert "operator: aten::convolution_backward" in result.out
    assert lines[int(re.search(r"forward line: .*train.py:(\d+)", result.out)[1]) - 1].endswith("# forward")
    assert run_alone(planted.folder / re.search(r"reproducer: (\S+)", result.out)[1]).returncode == -signal.SIGABRT


def test_a_script_keeps_its_output_status_and_spawned_workers(suite):
    suite.write("sub/helper.py", "WORD = 'hello'")
    script = """
        import multiprocessing, sys, helper
        def double(n): return 2 * n
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(helper.WORD, pool.map(double, [1, 2]), flush=True)
            print("to stderr", "torch" in sys.modules, file=sys.stderr)
            sys.exit(7)
    """
    suite.write("sub/train.py", script)
    result = suite.cli("run", "sub/train.py")
    assert (result.code, result.out) == (7, "hello [2, 4]\nto stderr False\n")
    suite.cli("run", "absent.py").refused("no such file")
    suite.cli("run", "--device", "msp", "sub/train.py").refused("Did you mean 'mps'")


def test_a_script_of_another_framework(suite):
    suite.write("train.py", "import faults\nfaults.note('ran')\ndef fit(): faults.abort()\nfit()")
    result = suite.cli("run", "train.py")
    for words in ("crash in train.py: SIGABRT", "line 3 in fit", "kind: metal-assertion"):
        assert words in result.out
    assert suite.notes == ["ran"]
