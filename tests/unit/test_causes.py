"""`pytest-mps explain` and the rules behind it."""

# ruff: noqa: E501

import json

import pytest
from harness import ROOT

from pytest_mps.model.advice import next_step
from pytest_mps.model.causes import classify
from pytest_mps.model.error_patterns import RULES
from pytest_mps.model.kinds import KINDS

FALLBACK = "UserWarning: The operator 'my::op' is not currently supported on the MPS backend and will fall back to run on the CPU."


@pytest.mark.parametrize(
    ("message", "kind", "op"),
    [
        ("Foo.mm:1: failed assertion `buffer is not large enough. Must be 64 bytes'", "metal-assertion", None),
        ("RuntimeError: Failed to created pipeline state object, error: Error Domain=X", "graph-compile", None),
        ("\x1b[31mE  The operator 'torchvision::nms' is not currently implemented for the MPS device.", "missing-op", "torchvision::nms"),
        ("RuntimeError: MaxPool 3D is not supported on MPS", "missing-op", None),
        (FALLBACK, "cpu-fallback", "my::op"),
        (f"{FALLBACK}\nAssertionError: Tensor-likes are not close!", "wrong-result", None),
        ("RuntimeError: MPS device does not support linear for non-float inputs", "unsupported-dtype", None),
        ("RuntimeError: linalg_inv: MPS does not support complex types yet.", "unsupported-dtype", None),
        ("TypeError: Trying to convert Float8_e4m3fn to the MPS backend but it does not have support for that dtype.", "unsupported-dtype", None),
        ("RuntimeError: MPS: Unsupported Bicubic interpolation", "unsupported-argument", None),
        ("torch.OutOfMemoryError: CUDA out of memory.", "out-of-memory", None),
        ("Command buffer execution failed: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)", "out-of-memory", None),
        ("RuntimeError: Input type (torch.FloatTensor) and weight type (MPSFloatType) should be the same", "device-mismatch", None),
        ("RuntimeError: Input type (MPSHalfType) and weight type (MPSFloatType) should be the same", "other", None),
        ("RuntimeError: Expected a 'cpu' device type for generator but found 'mps'", "device-mismatch", None),
        ("CUDA error: device-side assert triggered", "gpu-fault", None),
        ("Unable to reach MTLCompilerService.", "bad-fork", None),
        ("tensorflow.python.framework.errors_impl.NotFoundError: Graph execution error:", "framework-error", None),
        ("RuntimeError: [srcBuf length] > 0 INTERNAL ASSERT FAILED. Placeholder tensor is empty!", "unsupported-argument", None),
        ("RuntimeError: foo_mps does not have a deterministic implementation", "unsupported-argument", None),
        ("RuntimeError: linalg.foo(): MPS only supports floats.", "unsupported-dtype", None),
        ("RuntimeError: foo: MPS currently supports float32 only", "unsupported-dtype", None),
        ("NotImplementedError: Could not run 'new_foo' from the 'mps:0' device.", "missing-op", None),
        ("NotImplementedError: Could not run 'my_ext::foo.out' with arguments from the 'MPS' backend.", "missing-op", "my_ext::foo.out"),
        ("RuntimeError: derivative for aten::foo_backward is not implemented", "missing-op", "aten::foo_backward"),
        ("RuntimeError: Expected vec.is_mps() to be true, but got false.", "device-mismatch", None),
        ("RuntimeError: foo: expected 'other' to be MPS, but got cpu", "device-mismatch", None),
        ("RuntimeError: Failed to create foo library, error: x", "graph-compile", None),
        ("-[IOGPUMetalCommandBuffer validate]:1: failed assertion `already committed'", "metal-assertion", None),
        ("command buffer 2 failed with status 5", "gpu-fault", None),
        ("RuntimeError: _foo_: only available on CPU", "missing-op", None),
        ("ValueError: a and b are on different devices", "device-mismatch", None),
        ("no rule for primitive 'foo' on platform METAL", "framework-error", None),
        ("could not convert 'stablehlo.foo'", "framework-error", None),
        ("kernel:3:9: error: use of undeclared identifier 'foo'", "graph-compile", None),
        ("src/foo.cpp:3:9: error: use of undeclared identifier 'foo'", "other", None),
        ("Could not run \u2018my::op\u2019 with arguments from the \u2018MPS\u2019 backend.", "missing-op", "my::op"),
        ('note: see current operation: %1 = "mps.foo"(%0)', "graph-compile", None),
        ("RuntimeError: Only half, float or bfloat16 are supported", "unsupported-dtype", None),
        ("RuntimeError: foo has more than the supported number of rows on MPS", "unsupported-argument", None),
        ("RuntimeError: The MPS backend is supported on MacOS 14.0+.", "other", None),
        ("OSError: failed to load shared library libfoo", "other", None),
        ("assert 3 < 2", "other", None),
        ("ValueError: timestamps are not supported here", "other", None),
        ("NotImplementedError", "other", None),
    ],
)  # fmt: skip
def test_other_messages_of_the_same_shapes(message, kind, op):
    assert classify(message) == (kind, op)


def test_every_kind_has_a_next_step_and_is_in_the_manual():
    assert {rule.kind for rule in RULES} <= set(KINDS)
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("reports.md", "no-mac.md", "lint.md"))
    assert [kind for kind in KINDS if f"`{kind}`" not in manual] == []


OUT_OF_MEMORY = "MPS backend out of memory (MPS allocated: {}, other allocations: 1.00 KB, max allowed: 7.93 GB). Tried to allocate {} on shared pool."


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("AssertionError: Torch not compiled with CUDA enabled", "device from the caller"),
        ("RuntimeError: No CUDA GPUs are available", "device from the caller"),
        ("Attempting to deserialize object on a CUDA device but torch.cuda.is_available() is False", "map_location"),
        (OUT_OF_MEMORY.format("0 bytes", "256 bytes"), "no usable GPU"),
        (OUT_OF_MEMORY.format("12.00 MiB", "4.00 KiB"), "no usable GPU"),
        (OUT_OF_MEMORY.format("7.50 GB", "600.00 MB"), "smaller inputs"),
        (OUT_OF_MEMORY.format("1.00 MB", "9.00 GB"), "smaller inputs"),
        ("In MPS autocast, but the target dtype is not supported. Disabling autocast.", "float16 or bfloat16"),
        ("RuntimeError: gather(): Yet not supported for complex", "float32 cannot stand in"),
        ("TypeError: Trying to convert ComplexDouble to the MPS backend", "complex64"),
        ("RuntimeError: MPS does not support cumsum op with int64 input", "int32"),
        ("TypeError: Cannot convert a MPS Tensor to float64 dtype", "Use float32"),
        ("assert device(type='mps') == device(type='mps', index=0)", "device.type"),
        ("assert 'mps:0' == 'mps'", "device.type"),
        ("assert device(type='cpu') == device(type='mps', index=0)", "No known MPS cause"),
    ],
)  # fmt: skip
def test_advice_fits_the_message(message, words):
    assert words in next_step(message)


def test_the_command(suite):
    (suite.folder / "log").write_bytes(f"noise\r\n{FALLBACK}\r\n".encode("utf-16"))
    answer = json.loads(suite.cli("explain", "log", "--json").out)
    assert (answer["kind"], answer["op"]) == ("cpu-fallback", "my::op")
    assert suite.cli("explain", "log").out.startswith("kind: cpu-fallback\noperator: my::op\nnext: ")
    suite.cli("explain").refused("nothing to explain")
    suite.cli("explain", "absent").refused("cannot be read")
