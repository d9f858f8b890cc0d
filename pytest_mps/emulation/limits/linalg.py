"""Linear algebra, which MPS has mostly in float32 alone."""

from pytest_mps.emulation.limits.row import COMPLEX, HALVES, INTEGERS, Limit
from pytest_mps.model.releases import between, since

_SOURCE = "LinearAlgebra.mm"
_NOT_FLOAT32 = (*HALVES, *COMPLEX)
_FACTOR_FIRST = ("linalg_lu_factor_ex", "linalg_lu", "_linalg_det", "_linalg_slogdet")

LIMITS = (
    Limit(
        _FACTOR_FIRST,
        between("2.7", "2.14"),
        f"{_SOURCE}, issue 187107",
        "linalg.lu_factor(): MPS doesn't support complex types.",
        "torch.linalg.det(eye(cfloat))",
        _NOT_FLOAT32,
    ),
    Limit(
        ("linalg_lu_factor_ex", "linalg_lu"),
        since("2.7"),
        _SOURCE,
        "linalg.lu_factor(): MPS doesn't allow pivot == False.",
        "torch.linalg.lu_factor(eye(), pivot=False)",
        when=lambda a: not a.pivot,
    ),
    Limit(
        ("_linalg_solve_ex",),
        between("2.7", "2.9"),
        _SOURCE,
        "linalg.lu_factor(): MPS doesn't support complex types.",
        "torch.linalg.solve(eye(cfloat), eye(cfloat))",
        COMPLEX,
    ),
    Limit(
        ("_linalg_solve_ex",),
        between("2.10", "2.13"),
        _SOURCE,
        "linalg.lu_factor(): MPS only supports floats.",
        "torch.linalg.solve(eye(cfloat), eye(cfloat))",
        _NOT_FLOAT32,
    ),
    Limit(
        ("linalg_inv_ex",),
        since("2.6"),
        "Inverse.mm",
        "linalg_inv: not supported for complex types yet!",
        "torch.linalg.inv(eye(cfloat))",
        COMPLEX,
    ),
    Limit(
        ("linalg_solve_triangular", "triangular_solve", "_cholesky_solve_helper"),
        between("2.10", "2.14"),
        _SOURCE,
        "linalg.solve.triangular(); Only float is supported!",
        "torch.linalg.solve_triangular(eye(cfloat), eye(cfloat), upper=True)",
        _NOT_FLOAT32,
    ),
    Limit(
        ("linalg_lu_solve",),
        between("2.10", "2.13"),
        _SOURCE,
        "linalg.solve.triangular(); Only float is supported!",
        "torch.linalg.lu_solve(eye(cfloat), x(2, dtype=int32), eye(cfloat))",
        _NOT_FLOAT32,
    ),
    Limit(
        ("linalg_lu_solve", "_linalg_solve_ex"),
        between("2.14", "2.14"),
        _SOURCE,
        "linalg.lu_solve(): MPS only supports float32.",
        "torch.linalg.lu_solve(eye(cfloat), x(2, dtype=int32), eye(cfloat))",
        _NOT_FLOAT32,
    ),
    *(
        Limit(operators, since("2.15"), _SOURCE, f"linalg.{words}, got {{a.type}}", example, HALVES)
        for operators, words, example in (
            (
                _FACTOR_FIRST,
                "lu_factor(): MPS supports float32 and complex64 inputs",
                "torch.linalg.lu_factor(eye(half))",
            ),
            (
                ("linalg_lu_solve", "_linalg_solve_ex"),
                "lu_solve(): MPS only supports float32 and complex64",
                "torch.linalg.lu_solve(eye(half), x(2, dtype=int32), eye(half))",
            ),
            (
                ("linalg_solve_triangular", "triangular_solve"),
                "solve_triangular(): MPS only supports float32 and complex64",
                "torch.linalg.solve_triangular(eye(half), eye(half), upper=True)",
            ),
        )
    ),
    Limit(
        ("cholesky_inverse",),
        since("2.11"),
        _SOURCE,
        "cholesky_inverse: MPS only supports float type!",
        "torch.cholesky_inverse(eye(cfloat))",
        _NOT_FLOAT32,
    ),
    Limit(
        ("linalg_qr",),
        between("2.12", "2.13"),
        _SOURCE,
        "linalg_qr: MPS currently supports float32 only",
        "torch.linalg.qr(eye(cfloat))",
        _NOT_FLOAT32,
        # A larger matrix goes to the CPU.
        when=lambda a: 0 < min(a.A.shape[-2:]) <= 512,
    ),
    Limit(
        ("geqrf", "linalg_qr"),
        since("2.14"),
        _SOURCE,
        "geqrf: MPS currently supports float32 only",
        "torch.geqrf(eye(cfloat))",
        _NOT_FLOAT32,
    ),
    Limit(
        ("linalg_solve_triangular", "triangular_solve"),
        between("2.6", "2.9"),
        _SOURCE,
        "linalg.solve.triangular(); Not supported for complex yet!",
        "torch.linalg.solve_triangular(eye(cfloat), eye(cfloat), upper=True)",
        COMPLEX,
    ),
    Limit(
        ("linalg_cholesky_ex", "cholesky"),
        between("2.7", "2.7"),
        _SOURCE,
        "linalg.cholesky: Input tensor must be float32",
        "torch.linalg.cholesky(eye(cfloat))",
        _NOT_FLOAT32,
    ),
    Limit(
        ("linalg_cholesky_ex", "cholesky"),
        since("2.14"),
        "Cholesky.mm",
        "linalg.cholesky: MPS supports float32 and complex64, but got {a.type}",
        "torch.ops.aten.linalg_cholesky_ex(eye(half))",
        HALVES,
    ),
    Limit(
        ("_linalg_svd",),
        since("2.14"),
        "SVD.mm",
        "linalg.svd: the MPS backend supports only float32 and complex64. Got {a.type}",
        "torch.linalg.svd(eye(half))",
        HALVES,
    ),
    *(
        Limit(
            operators,
            between("2.6", last),
            f"{_SOURCE}, common_methods_invocations.py",
            "value cannot be converted to type double without overflow",
            f"torch.{operators[0]}({arguments}, alpha=1j)",
            COMPLEX,
            when=lambda a: a.alpha.imag or a.beta.imag,
        )
        for operators, last, arguments in (
            (("baddbmm", "addbmm"), "2.10", "*[x(1, 2, 2, dtype=cfloat)] * 3"),
            (("addmm",), "2.14", "*[eye(cfloat)] * 3"),
            (("addr",), "2.15", "eye(cfloat), *eye(cfloat)"),
        )
    ),
    Limit(
        ("addr",),
        between("2.6", "2.15"),
        _SOURCE,
        "MPS device does not support addr for non-float input",
        "torch.addr(x(2, 2, dtype=long), x(2, dtype=long), x(2, dtype=long))",
        INTEGERS,
    ),
)
