"""The shapes that the error messages of each kind have."""

from typing import NamedTuple


class Rule(NamedTuple):
    """The shapes of message that have one kind."""

    kind: str
    patterns: tuple[str, ...]


_DTYPE = (
    r"(?:b?float ?\d+\w*|float(?:s|ing)?|complex\w*|u?int\d+|double|half|bool(?:ean)?|long|byte|char|short"
    r"|non-?float\w*|integral|integers?|(?:[fs]p|b?f|[iu])(?:8|16|32|64)|q(?:u?int)\d+|dtypes?"
    r"|(?:data|input|scalar|element|tensor) ?types?|(?:mixed|half|double)[- ]precision)"
)
_UNSUPPORTED = (
    r"(?:(?:not|n't|n not)(?: yet| currently| natively)? (?:support|implement|available)\w*|unsupported"
    r"|only (?:support|work|implement)\w*|(?:supported|works|supports) (?:only|natively)|supported (?:on|from) macos"
    r"|no support for|supports? .{1,60} only|(?:only|natively) .{0,20}(?:available|starting from)"
    r"|(?:n't|not) (?:allow|handle)|handles only|only .{1,60} supported|not compatible with)"
)
_MPS = r"(?:\b|_)(?:mps|metal)"


def _together(*parts: str) -> str:
    """Return a pattern for a line that holds all of `parts`, in any order."""
    return "^" + "".join(f"(?=.*?{part})" for part in parts)


# The first rule with a matching pattern wins, so a cause stands above the symptoms that come with it.
# Patterns ignore letter case and stay within a line.
RULES = (
    # These use the words of a kernel's limits, but are about the installation or the age of torch.
    Rule(
        "other",
        (
            r"MPS backend is supported on MacOS|not (?:built|linked|compiled) with (?:support for )?mps",
            r"unsupported autocast device_type|not supported for torch\.Generator",
        ),
    ),
    Rule(
        "bad-fork",
        (
            r"when fork\(\) was called|objc_initializeAfterForkError|process[ _]has[ _]forked",
            r"XPC_ERROR_CONNECTION_INVALID|reach MTLCompilerService",
            r"re-?initialize \w+ in forked subprocess|multi-threaded process forked|Fork-based multiprocessing",
        ),
    ),
    Rule(
        "out-of-memory",
        (
            r"out of memory|OutOfMemory|\bMemoryError|std::bad_alloc|OOM when allocating",
            r"Invalid buffer size|can't allocate memory",
            r"greater than the maximum allowed buffer size|metal::malloc|ResourceExhaustedError",
            r"(?:unable|failed|cannot|could not|couldn't) (?:to )?allocate|allocation (?:of .{1,40} )?fail",
            r"(?:insufficient|not enough) (?:\w+ )?memory|Resource limit \(\d+\) exceeded",
            r"Failed to create (?:a )?(?:metal |MTL)?(?:buffer|resource)|exceeds .{0,40}buffer (?:size|length)",
        ),
    ),
    Rule(
        "gpu-fault",
        (
            r"command buffer (?:exited with error|execution failed|was aborted)",
            r"operations encoded on it may not have completed|kIOGPUCommandBufferCallbackError|IOAF code \d",
            r"prior/excessive GPU errors|victim of GPU error|\(\w{8}:Internal Error\)|MTLCommandBufferErrorDomain",
            r"GPU (?:Address Fault|Timeout|Hang) Error|<AGX\w+CommandBuffer",
            r"device-side assert|illegal memory access|unspecified launch failure",
            r"command buffer (?:\d+ )?(?:failed|error|aborted)|MTLCommandBufferStatusError",
            r"Impacting Interactivity|GPU (?:hang|timeout|reset|watchdog)|ANE Evaluation Error",
        ),
    ),
    Rule(
        "missing-op",
        (
            r"operator '[^']+' is not current(?:ly)? implemented|not current(?:ly)? implemented for the MPS device",
            r"Could not run '[^']+' (?:with arguments )?from the '\w*MPS[\w:]*' (?:backend|device)",
            r"DispatchStub: (?:missing kernel for|unsupported device type ?|missing)\s*mps",
            r"\w+::[\w.]+.{0,3} is only available for these backends|derivative for \w+::\w+ is not implemented",
            r"_overrideable not implemented|expected key in DispatchKeySet.{0,200}got: MPS",
            r"no (?:metal|mps) (?:implementation|kernel)|implementation for device mps",
            r"(?:metal|mps).{0,60}(?:unsupported|unimplemented) (?:op|operator|kernel)\b",
            r"(?:gpu|metal|mps).{0,60}\bNYI\b|has no (?:GPU|Metal) implementation|not yet supported on the GPU",
            r"only (?:available|implemented) (?:on|for) (?:the )?CPU\b|csrc/cpu/.{0,200}must be (?:a )?CPU tensor",
        ),
    ),
    Rule(
        "framework-error",
        (
            r"tensorflow[./]\w+[./].{0,200}(?:Error|fail)|OP_REQUIRES failed|\[Op:\w+\]|\[\[\{\{node ",
            r"(?:Xla|Jax)RuntimeError|jaxlib\.\w+|failed to legalize operation 'func|'(?:mhlo|stablehlo|chlo)\.\w+'",
            r"could not find registered platform|Cannot assign a device for operation",
            r"Graph execution error|platform is already registered|\bMLC[A-Z]\w+",
            r"MPSGraph \w+:.{0,120}unrecognized selector sent to instance|OpKernel|NodeDef|Detected at node",
            r"\b(?:InvalidArgument|Unimplemented|FailedPrecondition)Error\b|\[\[node |\bPJRT|\bStableHLO",
            r"tensorflow[-_]metal|jax[-_]metal|metal[-_]plugin|(?:backend|platform) '?(?-i:METAL)|mps dialect version",
        ),
    ),
    Rule(
        "graph-compile",
        (
            r"LLVM ERROR|MLIR pass manager|mlir module|original module failed verification|\(mpsFileLoc\)",
            r"error: '(?:mps|mpsx|anec)[._]\w+' op|are not broadcast compatible|MPSGraph(?:Executable|Utilities)\.mm",
            r"Failed to created? (?:metal library|pipeline state|function state)|MTLLibraryErrorDomain",
            r"program_source:\d+|Compilation failed \(code=|Compiler encountered an internal error",
            r"SyntaxError: failed to compile|Unable to build metal",
            r"Failed (?:to )+create .{0,60}(?:library|pipeline)|Unable to load (?:kernel|function) ",
            r"(?:Failed|Unable) to (?:compile|build|load) .{0,60}(?:shader|metallib|metal library)",
            r"error: static_assert failed|Invalid Metal library|ANECCompile|_ANECompiler",
            r"metal.{0,60}error compiling|Compiling metal.{0,40}failed",
            r"MTLCompiler|XPC_ERROR_CONNECTION_INTERRUPTED|Compute .{0,40}exceeds available|AGXMetal\w+,? code",
            r"BackendCompilerFailed|InductorError|LoweringException",
            r"^(?!.*\.(?:h|c|cc|cpp):\d).*\berror: (?:variable '|use of undeclared)",
            r"error: '\w+\.\w+' op\b|MLIR.{0,30}(?:error|fail)|Failed to (?:infer result type|specialize)",
            r"see current operation: .{0,40}\"mpsx?\.",
        ),
    ),
    Rule(
        "metal-assertion",
        (
            r"failed assertion|Assertion failed: .{0,400}(?:\.mm?\b|mps|MTL|RuntimeUtils)|MTLReportFailure",
            r"[-+]\[(?:_*MTL|_*NS|MPS|AGX|IOGPU|Apple)\w+ [\w:]+\]|Compute Function\(\w+\):",
        ),
    ),
    Rule(
        "unsupported-argument",
        (
            r"Placeholder tensor is empty|_mps does not have a deterministic|maximum allowed threads per",
            r"indexed using 32-bit iterator|larger than (?:INT|INT32)_MAX|exceeds Metal max|supports tensors with dim",
        ),
    ),
    Rule(
        "device-mismatch",
        (
            r"(?:be|are) on the same device|found at least two devices",
            r"Placeholder storage has not",
            r"Input type (?=.{0,80}(?:MPS|cuda))(?=.{0,80}\((?:torch\.\w+Tensor|CPU)).{1,100} should be the same",
            r"Expected a '[\w:]+' (?:generator device|device type for generator)",
            r"can't convert \S+ device type tensor to numpy",
            r"is on \S+,? but expected (?:it to be )?on|Passed CPU tensor to MPS op",
            r"Expected .{0,60} to be on (?:the )?(?:mps|cpu)",
            r"indices should be either on cpu or on the same device|must have the same device",
            r"attribute 'device' do not match|tensor.{0,40} must be on (?:the )?(?:mps|same device)",
            r"expected device \S+ but got|on device \S+ is not on the expected device|is_mps\(\) INTERNAL ASSERT",
            r"is_mps\(\).{0,60} to be true|(?:expected|needs) .{0,60}to be (?:an? )?MPS\b|MPS device expected",
            r"expected (?:an? )?MPS (?:device|tensor|storage)|storage on different device|device mismatch",
            r"(?:tensor|input|output|grad)\w* (?:is|was) not (?:an? |on the )?MPS|Use Tensor\.cpu\(\)",
            r"(?:expected|same device|different devices).{0,100}\b(?:mps:\d.{0,80}\bcpu|cpu\b.{0,80}\bmps:\d)",
            r"Unhandled FakeTensor Device Propagation|must be (?:a )?(?:CPU|CUDA) tensor|CPU int64 tensor, but got",
            r"cannot pin '\S*mps|Expected (?:a )?.{0,20}device.{0,30}(?:but )?got:? .?mps",
            r"(?:on|encountered|found) different devices|device should be \S+ (?:but )?got",
        ),
    ),
    Rule(
        "unsupported-dtype",
        (
            r"Cannot convert a .{0,20}Tensor to \w+ dtype|does not have support for that dtype",
            _together(_MPS, _UNSUPPORTED, rf"\b{_DTYPE}\b"),
            rf"not (?:yet )?supported for {_DTYPE}|\"\w+\" not implemented for '\w+'|Undefined type \w+",
            r"unsupported (?:scalar ?type|type byte size)|Trying to convert \w+ to the MPS backend",
            rf"{_DTYPE} (?:is |are )?{_UNSUPPORTED} (?:on|for|by) the GPU|eval_gpu\] Does not support {_DTYPE}",
            r"(?:is\w+Type|scalar_type|dtype)\(.{0,200}INTERNAL ASSERT FAILED at .{0,200}/mps/",
            rf"Only {_DTYPE}(?:(?:,| and| or)+ {_DTYPE})* (?:is|are) supported|supported only for Floating types",
            r"precision requires a GPU \(not 'mps'|MPS doesn't know how to do \w+_i64",
        ),
    ),
    Rule(
        "missing-op",
        (
            r"(?:^|: )[\w.()]+(?: \d[dD])? (?:op |operator )?"
            r"is not (?:yet |currently )?(?:supported|implemented) (?:on|for|by) (?:the )?MPS",
        ),
    ),
    Rule(
        "unsupported-argument",
        (
            r"Unsupported (?:Nearest|Bicubic) interpolation",
            r"MPS: Unrecogni[sz]ed|\blimit\b.{0,60}\bMPS\b|Adaptive pool MPS",
            _together(_MPS, r"\b(?:larger|greater|more|higher) than .{0,30}(?:supported|allowed)"),
            _together(_MPS, _UNSUPPORTED),
            _together(r"Error\b.{0,80}\bMPS\b", r"\b(?:must|cannot|can't|should)\b"),
        ),
    ),
    Rule(
        "wrong-result",
        (
            r"(?:Tensor-likes|Scalars|Arrays|Tensors) are not (?:close|equal|almost equal)|Not equal to tolerance",
            r"diverges from the CPU",
            r"Mismatched elements: \d|Greatest (?:absolute|relative) difference|Max absolute difference",
            r"Jacobian mismatch|= .{0,80}\b(?:allclose|torch\.equal)\b|assert (?:\w+\.)?allclose\(",
            r"\bassert .{1,80} == .{1,60} ± |not almost equal|within \d+ places|probability tensor contains either",
        ),
    ),
    # Apple's frameworks also abort by an Objective-C exception that nobody catches.
    Rule("metal-assertion", (r"uncaught exception (?:'NS\w+Exception'|of type NSException)",)),
)
