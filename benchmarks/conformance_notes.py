"""Pairs that torch lists as failing on a Mac where the call returns, and only its values are wrong."""

_COMPLEX = ("complex64",)
_COMPLEX_VARIANCE = "a Mac returns a complex dtype, as the OpInfos of std and var note, where the CPU's is real"
_UNGUARDED = "a Mac runs its real kernel on complex data and says nothing (pytorch/pytorch#191836)"

# For each OpInfo and variant, the dtypes and the evidence.
WRONG_BY_VALUES = {
    **{
        name + variant: (_COMPLEX, _COMPLEX_VARIANCE)
        for name in ("std", "var", "std_mean", "var_mean")
        for variant in ("", "unbiased")
    },
    **dict.fromkeys(("cholesky", "linalg.cholesky", "linalg.cholesky_ex"), (_COMPLEX, _UNGUARDED)),
    **dict.fromkeys(
        ("round", "rounddecimals_0"), (("float16", "bfloat16"), "torch's list says that they round wrongly")
    ),
    "svd_lowrank": (("float32",), "it draws random numbers, and one seed gives others on a Mac than on the CPU"),
    "log_softmaxwith_dtype": (
        ("float32", "int64", "int32", "int16", "int8", "uint8"),
        "every sample computes in bfloat16, as in the pair that passes, and is compared more tightly",
    ),
}
