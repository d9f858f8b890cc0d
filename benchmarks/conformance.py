"""Scores the emulator against what the installed torch's own tests expect of a Mac, for each OpInfo and dtype.

As there, inputs are made on the device. A pair raises if one of its samples raises emulated and not on the CPU.
"""

import argparse
import ast
import itertools
import sys
import unittest
import warnings
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

from conformance_notes import WRONG_BY_VALUES

import pytest_mps

pytest_mps.emulate()

import torch  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_map  # noqa: E402

from pytest_mps.emulation import gaps  # noqa: E402

DTYPES = ("float32", "float16", "bfloat16", "complex64", "int64", "int32", "int16", "int8", "uint8", "bool")
LISTED, PASSES, LACKING, HALF = (
    "Listed as unimplemented or without complex support",
    "Expected to pass",
    "Left out of the OpInfo's dtypes for MPS",
    "Expected to pass in a half precision that the CPU lacks",
)
_MOST_SAMPLES = 200


def read_lists():
    """They are local variables of a function."""
    source = Path(find_spec("torch").origin).parent / "testing/_internal/common_mps.py"
    nodes = ast.walk(ast.parse(source.read_text()))
    function = next(node for node in nodes if getattr(node, "name", "") == "mps_ops_modifier")
    lists, names = {}, {"torch": torch, "MACOS_VERSION": 15.1}
    for node in function.body:
        if isinstance(getattr(node, "value", None), ast.Dict | ast.Set) and not isinstance(node, ast.Expr):
            name = (node.target if isinstance(node, ast.AnnAssign) else node.targets[0]).id
            lists[name] = eval(compile(ast.Expression(node.value), str(source), "eval"), names)
    return lists


def _holds(table, key, dtype):
    return key in table and (table[key] is None or dtype in table[key])


def expectation(lists, op, dtype):
    """None where torch's tests skip the pair, or expect only its values to differ."""
    key, on_cpu = op.name + op.variant_test_name, dtype in op.supported_dtypes("cpu")
    decorators = list(op.get_decorators("TestConsistency", "test_output_match", "mps", dtype, {}))
    skip_lists = [table for name, table in lists.items() if name.endswith("SKIPLIST")]
    if any(_holds(table, key, dtype) for table in skip_lists) or any(map(_skips, decorators)):
        return None
    if "UNSUPPORTED_COMPLEX_OPS" in lists:
        lacks_complex = key in lists["UNSUPPORTED_COMPLEX_OPS"]
    else:
        lacks_complex = not any(key in names for name, names in lists.items() if name.endswith("SUPPORTED_COMPLEX_OPS"))
    if _holds(lists["UNIMPLEMENTED_XFAILLIST"], key, dtype) or (dtype.is_complex and lacks_complex):
        return LISTED if on_cpu else None
    if dtype not in op.supported_dtypes("mps"):
        return LACKING if on_cpu else None
    # Those for an older macOS or for sparse tensors do not apply.
    others = [table for name, table in lists.items() if name.endswith("LIST") and "BEFORE" not in name]
    if any(_holds(table, key, dtype) for table in others) or unittest.expectedFailure in decorators:
        return None
    return PASSES if on_cpu else HALF if dtype in (torch.float16, torch.bfloat16) else None


def _skips(decorator):
    is_unittests = getattr(decorator, "__module__", "") == "unittest.case" and decorator is not unittest.expectedFailure
    name = getattr(decorator, "__name__", "")
    return (is_unittests and name != "_id") or name in ("onlyCUDA", "onlyCPU", "slowTest")


def _on_cpu(value):
    if isinstance(value, str | torch.device) and str(value).startswith("mps"):
        return "cpu"
    return value.cpu() if isinstance(value, torch.Tensor) else value


def _error_of(op, arguments):
    try:
        op(arguments[0], *arguments[1], **arguments[2])
    except Exception as error:
        return error
    return None


def first_error(op, dtype, must_work_on_cpu):
    torch.manual_seed(0)
    try:
        for sample in itertools.islice(op.sample_inputs("mps:0", dtype), _MOST_SAMPLES):
            arguments = (sample.input, sample.args, sample.kwargs)
            error = _error_of(op, arguments)
            if error and not (must_work_on_cpu and _error_of(op, tree_map(_on_cpu, arguments))):
                return error
    except Exception as error:
        return error
    return None


def _why_values_differ(lists, key, name):
    if name == "complex64" and _holds(lists["UNDEFINED_XFAILLIST"], key, torch.float32):
        return "torch lists its values in float32 as random or undefined, so a Mac fails it with or without a kernel"
    dtypes, why = WRONG_BY_VALUES.get(key, ((), ""))
    return why if name in dtypes else ""


def score(ops):
    """For each expectation, the pairs by what happened to them, each with a line on why."""
    lists, found = read_lists(), defaultdict(lambda: defaultdict(dict))
    for op, name in itertools.product(ops, DTYPES):
        dtype, key = getattr(torch, name), op.name + op.variant_test_name
        if expected := expectation(lists, op, dtype):
            error = first_error(op, dtype, must_work_on_cpu=expected != HALF)
            why = f"{type(error).__name__}: {error}".splitlines()[0][:150] if error else ""
            outcome = "cannot be emulated" if gaps.gap_behind(error) else "raise" if error else "run"
            if outcome == "run" and expected == LISTED and (note := _why_values_differ(lists, key, name)):
                outcome, why = "run, and fail on a Mac by their values", note
            found[expected][outcome][key, name] = why
    return found


def _grouped(pairs):
    dtypes = defaultdict(list)
    for (key, name), why in pairs.items():
        dtypes[key, why].append(name)
    return [f"    {key} [{', '.join(names)}] {why}".rstrip() for (key, why), names in dtypes.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="OPINFO", help="default: all")
    names = parser.parse_args().names
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    found = score([op for op in op_db if not names or op.name in names])
    print(f"torch {torch.__version__}")
    for expected, right in ((LISTED, "raise"), (LACKING, "raise"), (PASSES, "run"), (HALF, "run")):
        print(f"{expected}: {sum(map(len, found[expected].values())):,} pairs")
        for outcome, pairs in sorted(found[expected].items()):
            print(f"  {len(pairs):,} {outcome}", *(() if outcome == right else _grouped(pairs)), sep="\n")
    raised, missed = (sum(len(found[LISTED][o]) for o in kinds) for kinds in (["raise"], ["run", "cannot be emulated"]))
    share, wrong = raised / max(raised + missed, 1), len(found[PASSES]["raise"])
    print(f"Raised for {raised:,} of {raised + missed:,} listed pairs ({share:.1%}), and for {wrong} that should pass.")
    return share < 0.95 or wrong > 0


if __name__ == "__main__":
    sys.exit(main())
