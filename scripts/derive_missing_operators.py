"""Writes the lint's table of the Python functions that need an operator with no MPS kernel.

It calls each OpInfo of the installed torch on the emulated device. A function is listed if every float32 sample lacks
a kernel, so one that only some arguments break is left to the audit.
"""

import itertools
import warnings
from collections import defaultdict
from pathlib import Path

import pytest_mps

pytest_mps.emulate()

import torch  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

from pytest_mps.model.causes import classify  # noqa: E402

TABLE = Path(pytest_mps.__file__).parent / "lint/missing_operators.txt"
_MOST_SAMPLES = 30


def missing_operator(op, sample):
    """Return the operator that a call lacks, or None."""
    try:
        args, kwargs = tree_map_only(torch.Tensor, lambda t: t.to("mps"), ((sample.input, *sample.args), sample.kwargs))
        op(*args, **kwargs)
    except Exception as error:
        cause = classify(f"{type(error).__name__}: {error}")
        return cause.op if cause.kind == "missing-op" else None
    return None


def python_names(op):
    for variant in (op, *op.aliases):
        yield f"torch.{variant.name}"
        yield from [f"Tensor.{variant.name}"] if variant.method_variant and hasattr(torch.Tensor, variant.name) else []


def main():
    warnings.simplefilter("ignore")
    needs = defaultdict(list)
    for op in (op for op in op_db if torch.float32 in op.supported_dtypes("cpu")):
        samples = itertools.islice(op.sample_inputs("cpu", torch.float32), _MOST_SAMPLES)
        found = []
        for sample in (sample for sample in samples if not torch.is_tensor(sample.input) or sample.input.numel()):
            found.append(missing_operator(op, sample))
            if not found[-1]:
                break
        for name in python_names(op):
            needs[name] += found
    rows = [f"{name} {ops[0]}" for name, ops in sorted(needs.items()) if ops and all(ops)]
    header = f"# Written by scripts/{Path(__file__).name} from torch {torch.__version__.partition('+')[0]}."
    TABLE.write_text("\n".join([header, *rows, ""]), encoding="utf-8")
    print(f"{len(rows)} names in {TABLE}")


if __name__ == "__main__":
    main()
