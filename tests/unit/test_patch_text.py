"""A patch applies and parses, whatever the layout, characters and line ends of the source."""

import ast
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_mps.model.finding import LIBRARY, Finding, Related
from pytest_mps.patching.draft import Draft, Library

GAPS = st.sampled_from(["", " ", "\n        ", "  # é, ) (\n        ", "\n\n\t", " \\\n  "])
# A line with a call, the finding's kind and operator, and the same line with its fix.
CASES = [
    (
        'y = x + torch.ones(@3@,@dtype=kind("ü")@)',
        "device-mismatch",
        "add",
        'y = x + torch.ones(3, dtype=kind("ü"), device=x.device)',
    ),
    ("y = x + torch.ones(@(@3@)@,@)", "device-mismatch", "add", "y = x + torch.ones(3, device=x.device)"),
    ('y = "ß", (@x@+@1@).numpy(@)', "device-mismatch", "numpy", 'y = "ß", (x + 1).cpu().numpy()'),
    ("y = torch.linalg.qr(@x@,@)", "missing-op", "qr", "y = _on_cpu_if_mps(torch.linalg.qr, x)"),
    ("y = (@x@).mode(@)", "missing-op", "mode", "y = _on_cpu_if_mps(torch.Tensor.mode, x)"),
    (
        "y = (x@.double(@))",
        "unsupported-dtype",
        "double",
        'y = x.to(torch.float32 if x.device.type == "mps" else torch.float64)',
    ),
    (
        "y = x.cuda(@non_blocking=True@)",
        "hard-coded-cuda",
        "cuda",
        'y = x.to("mps" if torch.backends.mps.is_available() else "cuda", non_blocking=True)',
    ),
]
ENCODINGS = [("utf-8", ""), ("utf-8-sig", ""), ("latin-1", "# coding: latin-1\n")]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(CASES),
    st.lists(GAPS, min_size=6, max_size=6),
    st.sampled_from(ENCODINGS),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.sampled_from(["lib.py", "a b/é.py", 'q"\\.py']),
)
def test_a_patch_applies_and_changes_only_its_call(case, gaps, encoding, newline, ends_in_newline, name):
    line, kind, op, fixed = case
    for gap in gaps:
        line = line.replace("@", gap, 1)
    head = f"{encoding[1]}import torch  # \x0c naïve\n\n\ndef f(x):\n"
    text = f"{head}    {line}\n    return y  # é" + "\n" * ends_in_newline
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.replace("\n", newline).encode(encoding[0]))
        library, number = Library(Path(folder)), head.count("\n") + 1
        origins = (Related(name, number, "", devices=("x.device",)),)
        finding = Finding(name, number, LIBRARY, kind=kind, op=op, origins=origins, devices=("x.device",))
        patch = b"".join(Draft(library, library.fixes_for(finding)[:1]).diff())
        subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=folder, check=True)
        data = path.read_bytes()
    assert ast.dump(ast.parse(data).body[-1].body[0]) == ast.dump(ast.parse(fixed).body[0])
    after = data.decode(encoding[0])
    assert after.count("\n") == after.count(newline)
    assert after.count("é") == text.count("é")
    assert data.endswith(b"\n") == ends_in_newline


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('d = "cuda" if torch.cuda.is_available() else "cpu"', 'd = "cuda" if CUDA else "mps" if MPS else "cpu"'),
        (
            'd = "cpu" if not torch.cuda.is_available() else "cuda"',
            'd = ("mps" if MPS else "cpu") if not CUDA else "cuda"',
        ),
        (
            'if torch.cuda.is_available(): return "cuda"\n    return "cpu"',
            'if CUDA: return "cuda"\n    return "mps" if MPS else "cpu"',
        ),
        ('if torch.cuda.is_available() or x: return "cuda"\n    return "cpu"', None),
        ('d = "cuda" if x else "cpu"', None),
    ],
)
def test_a_picker_takes_mps_only_where_it_would_have_taken_cuda(tmp_path, before, after):
    (tmp_path / "lib.py").write_text(f"import torch\ndef f(x):\n    {before}\n")
    library = Library(tmp_path)
    fixes = library.fixes_for(Finding("lib.py", 3, LIBRARY, kind="device-picker"))
    texts = [fix.file.changed_text(fix.changes).partition(":\n    ")[2].strip() for fix in fixes]
    short = [
        t.replace("torch.cuda.is_available()", "CUDA").replace("torch.backends.mps.is_available()", "MPS")
        for t in texts
    ]
    assert short == ([after] if after else [])
