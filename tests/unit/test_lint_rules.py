"""The lint's rules. In each example, a line that must be found ends in FIX or MAYBE and its rule. No other may be."""

import re
import textwrap

import pytest

from pytest_mps.findings.project import Project
from pytest_mps.lint.linter import lint
from pytest_mps.model.releases import Release

HEAD = "import contextlib, sys, numpy as np, torch\nfrom torch import nn\n"
EXAMPLES = {
    "cuda": """
        import torch.cuda as gpu
        from torch.cuda import synchronize as wait
        DEVICE = torch.device("cuda:0")  # FIX hard-coded-cuda
        def method(x): return x.cuda()  # FIX hard-coded-cuda
        def given_an_index(x, index): return x.cuda(index)  # MAYBE hard-coded-cuda
        def moved(x): return x.to("cuda")  # FIX hard-coded-cuda
        def made(): return torch.ones(2, device=f"cuda:{0}")  # FIX hard-coded-cuda
        def typed(x): return x.type(torch.cuda.FloatTensor)  # FIX hard-coded-cuda
        def legacy(): return torch.cuda.FloatTensor(2)  # FIX hard-coded-cuda
        def aliased(): gpu.current_device()  # FIX hard-coded-cuda
        def imported(): wait()  # FIX hard-coded-cuda
        def one_constant(x): return x.to(DEVICE) + torch.ones(2, device=DEVICE)
        def by_default(x, device="cuda"):  # FIX hard-coded-cuda
            return x.to(device)
        def loaded(path): return torch.load(path, map_location="cuda")  # FIX hard-coded-cuda
        def option(parser): parser.add_argument("--device", default="cuda")  # FIX hard-coded-cuda
        def about_data(x, mask):
            if mask is not None and x.ndim == 2:
                return mask.cuda()  # FIX hard-coded-cuda
    """,
    "cuda that does no harm": """
        "A docstring with x.cuda() in it."
        def seed():
            torch.cuda.manual_seed_all(0)
            torch.cuda.empty_cache()  # x.cuda()
        def named(cuda): return {"cuda": cuda}
        def shadowed(torch): torch.cuda.synchronize()
        class Metric:
            def cuda(self): self.total = self.total.cuda()
    """,
    "guards": """
        HAS_CUDA = torch.cuda.is_available()
        def have_gpu(): return torch.cuda.device_count() > 0
        def by_call(x): return x.cuda() if torch.cuda.is_available() else x
        def by_constant(x): return HAS_CUDA and x.cuda()
        def by_helper(x):
            if have_gpu():
                return x.cuda()
        def by_tensor(x, y):
            if x.is_cuda or x.device.type == "cuda":
                return y.cuda()
        def by_early_return(x):
            if not x.is_cuda:
                return
            torch.cuda.synchronize()
        def by_assert(x):
            assert torch.cuda.is_available()
            return x.cuda()
        def by_platform(x):
            if sys.platform != "darwin":
                return x.cuda()
        def by_loop():
            for index in range(torch.cuda.device_count()):
                torch.cuda.synchronize(index)
            return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        def by_flag(x, use_gpu):
            if use_gpu:
                return x.cuda()  # MAYBE hard-coded-cuda
        def by_handler(x):
            try:
                return x.cuda()  # MAYBE hard-coded-cuda
            except AssertionError:
                return x
        def by_suppress(x):
            with contextlib.suppress(Exception):
                return x.cuda()  # MAYBE hard-coded-cuda
        def _only_called_under_a_guard(x): return x.cuda()  # MAYBE hard-coded-cuda
        def caller(x): return _only_called_under_a_guard(x) if x.is_cuda else x
        def not_cpu_is_not_cuda(x, y):
            if x.device.type != "cpu":
                return y.cuda()  # FIX hard-coded-cuda
        def wrong_way_round(x):
            if torch.cuda.is_available():
                return x
            return x.cuda()  # FIX hard-coded-cuda
    """,
    "pickers": """
        DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # FIX device-picker
        def by_return():
            if torch.cuda.is_available():  # FIX device-picker
                return torch.device("cuda")
            return torch.device("cpu")
        def by_default(gpu):
            device = "cpu"
            if gpu:  # FIX device-picker
                device = "cuda"
            return device
        def by_another_name(): return "gpu" if torch.cuda.device_count() else "cpu"  # FIX device-picker
        def drops_what_is_asked(name):
            if "cuda" in name and torch.cuda.is_available():  # FIX device-picker
                return torch.device(name)
            return torch.device("cpu")
        def falls_back(device="cuda"):
            if not torch.cuda.is_available():  # FIX device-picker
                device = "cpu"
            return device
        def by_count():
            if torch.cuda.device_count() == 0:  # FIX device-picker
                return "cpu"
            elif torch.cuda.device_count() == 1:
                return "cuda:0"
        def called_under_a_flag(gpu):
            return by_return() if gpu else None
    """,
    "pickers that do no harm": """
        def with_mps():
            if torch.cuda.is_available():
                return "cuda"
            return "mps" if torch.backends.mps.is_available() else "cpu"
        def with_accelerator():
            if torch.accelerator.is_available():
                return torch.accelerator.current_accelerator()
            return "cuda" if torch.cuda.is_available() else "cpu"
        def keeps_what_is_asked(device):
            if device == "cuda" and not torch.cuda.is_available():
                device = "cpu"
            return device
        def loads(path): return torch.load(path, map_location="cuda" if torch.cuda.is_available() else "cpu")
        def location(path): return torch.load(path, map_location=None if torch.cuda.is_available() else "cpu")
    """,
    "autocast": """
        from torch.amp import autocast
        @autocast("cuda", enabled=False)  # FIX cuda-autocast
        def decorated(x): ...
        def entered(x):
            with torch.cuda.amp.autocast():  # FIX cuda-autocast
                ...
        def follows(x):
            with autocast(x.device.type, enabled=False):
                ...
        def chosen(x, device_type="cuda"):
            with autocast(device_type):
                ...
    """,
    "packages": """
        import triton.language  # FIX cuda-package
        from flash_attn import flash_attn_func  # FIX cuda-package
        from . import apex
        import bitsandbytes
        try:
            import xformers  # MAYBE cuda-package
        except ImportError:
            xformers = None
        if torch.cuda.is_available():
            import cupy
    """,
    "float64": """
        def made(x): return torch.ones(2, dtype=torch.float64, device=x.device)  # FIX unsupported-dtype
        def moved(x): return torch.from_numpy(np.zeros(2)).to(x.device)  # FIX unsupported-dtype
        def by_default(device, dtype=torch.double):
            return torch.ones(2, dtype=dtype, device=device)  # FIX unsupported-dtype
        def somewhere(x): return x.double()  # MAYBE unsupported-dtype
        class Net(nn.Module):
            def __init__(self):
                self.register_buffer("table", torch.tensor(np.linspace(0, 1)))  # FIX unsupported-dtype
            def forward(self, x):
                return x.to(torch.float64)  # FIX unsupported-dtype
    """,
    "float64 that does no harm": """
        def on_the_cpu(x): return x.cpu().double() + torch.ones(2, dtype=torch.float64)
        def by_name(): return torch.ones(2, dtype=torch.float64, device="cpu")
        def cast_as_it_moves(x): return torch.from_numpy(np.zeros(2)).to(x.device, x.dtype)
        def typed_array(x): return torch.from_numpy(np.zeros(2, "f")).to(x.device)
        def in_numpy(x): return np.zeros(2, dtype=np.float64)
        def knows_mps(x):
            dtype = torch.float32 if x.device.type == "mps" else torch.float64
            return torch.ones(2, dtype=dtype, device=x.device)
    """,
    "operators": """
        from torch.special import airy_ai
        def somewhere(x): return torch.special.airy_ai(x)  # MAYBE missing-op
        def on_the_cpu(x): return airy_ai(x.cpu()).to(x.device)
        class Net(nn.Module):
            def forward(self, x):
                return airy_ai(2 * x) + torch.sin(x)  # FIX missing-op
    """,
    "load": """
        def bare(path): return torch.load(path)  # MAYBE load-location
        def placed(path): return torch.load(path, "cpu"), torch.load(path, map_location="cpu")
    """,
}


def findings_in(folder, text):
    (path := folder / "lib.py").write_text(text, encoding="utf-8")
    return lint([str(path)], Project(folder), [Release(2, 13)])


@pytest.mark.parametrize("name", EXAMPLES)
def test_exactly_the_marked_lines_are_found(tmp_path, name):
    text = HEAD + textwrap.dedent(EXAMPLES[name])
    lines = text.split("\n")
    wanted = [(line, *found.groups()) for line in lines if (found := re.search(r"# (FIX|MAYBE) (\S+)", line))]
    found = [(lines[f.line - 1], "MAYBE" if f.suspicion else "FIX", f.kind) for f in findings_in(tmp_path, text)]
    assert found == wanted


@pytest.mark.parametrize(
    ("module", "init", "is_certain"),
    [
        ("model.py", "", True),
        ("model.py", "try:\n    from . import model\nexcept ImportError: ...", False),
        ("cupy/linalg.py", "", False),
        ("triton_ops.py", "", False),
        ("triton_ops.py", "from .triton_ops import blur", True),
    ],
)
def test_a_module_is_as_guarded_as_its_imports(tmp_path, module, init, is_certain):
    (path := tmp_path / "lib" / module).parent.mkdir(parents=True)
    (path.parent / "__init__.py").write_text("from . import linalg")
    (tmp_path / "lib/__init__.py").write_text(init)
    path.write_text("import cupy")
    assert [not finding.suspicion for finding in lint([str(path)], Project(tmp_path), [Release(2, 13)])] == [is_certain]


def test_a_picker_names_where_it_is_called(tmp_path):
    text = "import torch\ndef pick(): return 'cuda' if torch.cuda.is_available() else 'cpu'\nDEVICE = pick()"
    assert [finding.lines for finding in findings_in(tmp_path, text)] == [[("lib.py", 2), ("lib.py", 3)]]


def test_a_finding_has_its_span_in_characters_its_function_and_its_origin(tmp_path):
    text = "import torch\nWIDE = torch.float64\nclass Net:\n    def forward(self, é): return é.to(WIDE)\n"
    (found,) = findings_in(tmp_path, text)
    assert text.split("\n")[found.line - 1][found.column - 1 : found.end_column - 1] == "é.to(WIDE)"
    assert (found.function, [origin.line for origin in found.origins]) == ("Net.forward", [2])


@pytest.mark.parametrize(
    ("comments", "ignored"),
    [
        (("# mps: ignore", "", ""), True),
        (("", "", "# noqa: E501  # MPS:ignore, as it trains"), True),
        (("", "# mps: ignore[missing-op, hard-coded-cuda]", ""), True),
        (("", "# mps: ignore[missing-op]", ""), False),
        (("", "# timestamps: ignore", ""), False),
        (("", ', "# mps: ignore"', ""), False),
    ],
)
def test_an_ignore_works_anywhere_in_its_statement(tmp_path, comments, ignored):
    first, other = findings_in(tmp_path, "y = f(  {}\n    x.cuda()  {}\n)  {}\nz = x.cuda()\n".format(*comments))
    assert (first.ignored, other.ignored) == (ignored, False)
