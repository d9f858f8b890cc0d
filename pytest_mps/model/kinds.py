"""The kinds of failure, each with its advice. `error_patterns` says which messages have which kind."""

from typing import NamedTuple


class Kind(NamedTuple):
    """What we say about failures of one kind."""

    # Why it breaks.
    why: str
    next_step: str
    # What to change on the line of source, if that differs from the next step.
    fix: str | None = None
    # Advice that fits some messages better, each after the pattern of those messages. The first match wins.
    special: tuple[tuple[str, str], ...] = ()
    # Afterwards the GPU or its shader compiler may be broken for every process on the machine.
    may_break_device: bool = False


FLOAT64_FIX = 'Lower the precision on MPS only: dtype = torch.float32 if x.device.type == "mps" else torch.float64'
# What torch raises when code asks for CUDA and there is none.
NO_CUDA = (
    r"not (?:compiled|linked) with (?:support for )?CUDA|No CUDA GPUs are available|Found no NVIDIA driver"
    r"|CUDA is not available|torch\.cuda\.\w+Tensor not available|torch\._C' has no attribute '_cuda_"
    r"|must be a CUDA tensor|Expected a cuda device|with arguments from the 'CUDA' backend|without ATen_cuda"
    r"|instantiate dummy base class|torch\.cuda\.\w+ requires CUDA|Cannot get CUDA generator|NVTX functions not"
)
# Packages that have no build for a Mac, by the names that are imported.
CUDA_PACKAGES = (
    *("apex", "causal_conv1d", "cudf", "cugraph", "cuml", "cupy", "flash_attn", "flash_attn_interface", "flashinfer"),
    *("mamba_ssm", "nvdiffrast", "pycuda", "sageattention", "tensorrt", "tinycudann", "transformer_engine", "triton"),
    "xformers",
)
_WRONG_DEVICE = (
    (
        r"deserialize object on (?:a )?(?:CUDA|MPS) device",
        "The file was saved from another device. Pass map_location to torch.load.",
    ),
    (
        NO_CUDA,
        "The code asks for CUDA, which a Mac lacks. Take the device from the caller, or from an input tensor.",
    ),
    (
        rf"No module named '(?:{'|'.join(CUDA_PACKAGES)})[.']",
        "The package needs CUDA, which a Mac lacks. Import it in a try block, and fall back to torch's operators.",
    ),
    (
        r"^(?=.*(?:device\(type='mps', index=0\)|'mps:0'))(?=.*(?:device\(type='mps'\)|(?<!type=)'mps')).*[=!]=",
        "The devices mps and mps:0 are unequal, and a tensor's device has the index. Compare device.type.",
    ),
)
_AUTOCAST = (
    r"In MPS autocast, but the target dtype is not supported|MPS Autocast only supports",
    "Autocast takes float16 or bfloat16. Pass one of them as its dtype, or turn it off.",
)
_OTHER_DTYPES = (
    (r"complex128|ComplexDouble|complex<double>", "MPS lacks complex128. Use complex64, or do this step on the CPU."),
    (
        r"^(?!.*(?:float64|only)).*complex",
        "MPS lacks complex numbers here, and float32 cannot stand in for them. Do this step on the CPU.",
    ),
    (
        r"^(?!.*(?:float|half|double|only)).*\b(?:int64|long)\b",
        "MPS lacks int64 here. Use int32 if the values fit, or do this step on the CPU.",
    ),
)

KINDS = {
    "metal-assertion": Kind(
        "Metal or MPS ended the process, on a failed assertion or an uncaught exception.",
        "Metal aborted on these arguments. Get a reproducer with --mps-diagnose and report it.",
    ),
    "graph-compile": Kind(
        "A graph or shader for the GPU did not compile.",
        "The graph or shader did not compile. Look for mixed dtypes in one operator; on a virtual GPU, try another "
        "macOS image or torch release.",
        may_break_device=True,
    ),
    "missing-op": Kind(
        "torch has no MPS kernel for this operator, so the call raises NotImplementedError.",
        "MPS has no kernel for it. Try a newer torch or PYTORCH_ENABLE_MPS_FALLBACK=1, and ask for the operator at "
        "https://github.com/pytorch/pytorch/issues/141287.",
        "MPS has no kernel for it. Do this step on the CPU and move the result back: f(x.cpu()).to(x.device)",
    ),
    "cpu-fallback": Kind(
        "torch has no MPS kernel for this operator, so it copies the tensors to the CPU and back.",
        "It ran on the CPU, which is right but slow. Try a newer torch, or avoid the operator.",
    ),
    "unsupported-dtype": Kind(
        "MPS has no float64 or complex128, and some of its kernels lack other dtypes.",
        "MPS lacks this dtype here. Use float32, or skip the dtype on MPS.",
        "Use a dtype that MPS has, such as float32, or do this step on the CPU: f(x.cpu()).to(x)",
        (_AUTOCAST, *_OTHER_DTYPES),
    ),
    "unsupported-argument": Kind(
        "The MPS kernel takes fewer sizes and modes than the CPU's.",
        "The MPS kernel does not take this size or mode. Change it, or run the call on the CPU.",
        special=(_AUTOCAST,),
    ),
    "out-of-memory": Kind(
        "An allocation failed.",
        "Use smaller inputs or fewer workers. In a test run, --mps-max-memory replaces a process that has grown.",
    ),
    "device-mismatch": Kind(
        "Tensors or generators of different devices meet, or a tensor on the device goes to NumPy.",
        "A tensor or generator is on another device. Create it with device=, or move it with .to().",
        "Make the tensor with device=x.device, or register it as a buffer of its module.",
        _WRONG_DEVICE,
    ),
    "gpu-fault": Kind(
        "The GPU dropped or aborted the work.",
        "The GPU dropped the work, so results are garbage. Check indices and sizes, and isolate the test.",
        may_break_device=True,
    ),
    "bad-fork": Kind(
        "Metal does not survive a fork.",
        "The GPU was used across a fork. Use --mps-start=spawn, and the spawn context for workers.",
    ),
    "wrong-result": Kind(
        "The numbers are not those that were expected.",
        "The numbers differ. Find the operator with --mps-compare, and check the tolerance.",
    ),
    "framework-error": Kind(
        "The Metal backend of TensorFlow or JAX raised an error.",
        "The error is TensorFlow's or JAX's. Match the Metal plugin's version to the framework's, or run on the CPU.",
    ),
    "hard-coded-cuda": Kind(
        "This asks for CUDA, which a Mac lacks.",
        "A Mac has no CUDA. Take the device from an input or from the caller: y.to(x.device) in place of y.cuda().",
    ),
    "device-picker": Kind(
        "This chooses between CUDA and the CPU only.",
        "It never picks MPS, so a Mac computes on the CPU or mixes devices. Follow an input with x.device, or write: "
        'torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")',
    ),
    "cuda-autocast": Kind(
        "This switches on autocast for CUDA only.",
        "CUDA's autocast has no effect on MPS. Name the tensor's device: torch.autocast(x.device.type, ...)",
    ),
    "cuda-package": Kind(
        "This package has no build for a Mac.",
        "The package needs CUDA. Import it in a try block, and fall back to torch's own operators.",
    ),
    "load-location": Kind(
        "torch.load puts each tensor on the device that it was saved from.",
        'A file that was saved from CUDA does not load on a Mac. Pass map_location="cpu".',
    ),
    "device-error": Kind(
        "This raises on the device, and not in the same test on the CPU.",
        "The library raises this only on the device. Make it accept a device such as mps:0.",
    ),
    "unused-ignore": Kind("This comment accepts no finding.", "Remove the comment, or correct the rule that it names."),
    "unreadable": Kind(
        "This file does not parse.", "Nothing in this file was checked. Fix it, or use a Python that can read it."
    ),
    "other": Kind("", "No known MPS cause. See whether it also happens on the CPU.", "", (*_WRONG_DEVICE, _AUTOCAST)),
}
