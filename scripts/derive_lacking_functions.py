"""Writes the lint's table of the Python functions that need an operator with no MPS kernel.

It calls each OpInfo of the installed torch on the emulated device. A function is listed for the releases in which every
float32 sample lacks a kernel, so one that only some arguments break is left to the audit.
"""

import itertools
import os
import warnings
from collections import defaultdict
from pathlib import Path

import pytest_mps
from pytest_mps.devices.variables import RELEASES_VARIABLE
from pytest_mps.model.releases import KNOWN, NEWEST, written

os.environ[RELEASES_VARIABLE] = f"{KNOWN[0]}-{NEWEST}"
pytest_mps.emulate()

import torch  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

from pytest_mps.emulation import operators  # noqa: E402
from pytest_mps.emulation.rules import Rules, releases_that_refuse  # noqa: E402

TABLE = Path(pytest_mps.__file__).parent / "findings/lacking_functions.txt"
_MOST_SAMPLES = 30


class Recorder(Rules):
    """Lets every call go on, and notes the operators that have no kernel."""

    def __init__(self, table):
        super().__init__(table)
        self.lacking = {}

    def no_kernel(self, operator, details):
        if releases := releases_that_refuse(operator):
            self.lacking[operator] = releases
        return []

    def limit(self, operator, details):
        return []


def lacking_operators(recorder, op, sample):
    """Return the releases that lack each operator of a call."""
    recorder.lacking = {}
    try:
        args, kwargs = tree_map_only(torch.Tensor, lambda t: t.to("mps"), ((sample.input, *sample.args), sample.kwargs))
        op(*args, **kwargs)
    except Exception:
        return {}
    return recorder.lacking


def python_names(op):
    for variant in (op, *op.aliases):
        yield f"torch.{variant.name}"
        yield from [f"Tensor.{variant.name}"] if variant.method_variant and hasattr(torch.Tensor, variant.name) else []


def main():
    warnings.simplefilter("ignore")
    recorder, needs = Recorder(operators.registered().table), defaultdict(list)
    operators.registered().start_audit(recorder, [])
    for op in (op for op in op_db if torch.float32 in op.supported_dtypes("cpu")):
        samples = itertools.islice(op.sample_inputs("cpu", torch.float32), _MOST_SAMPLES)
        found = []
        for sample in (sample for sample in samples if not torch.is_tensor(sample.input) or sample.input.numel()):
            found.append(lacking_operators(recorder, op, sample))
            if not found[-1]:
                break
        for name in python_names(op):
            needs[name] += found
    rows = []
    for name, calls in sorted(needs.items()):
        if calls and (releases := set(KNOWN).intersection(*(set().union(*call.values()) for call in calls))):
            operator = max(calls[0], key=lambda operator: len(calls[0][operator]))
            rows.append(f"{name} {operator} {written(releases)}")
    header = f"# Written by scripts/{Path(__file__).name} from torch {torch.__version__.partition('+')[0]}."
    TABLE.write_text("\n".join([header, *rows, ""]), encoding="utf-8")
    print(f"{len(rows)} names in {TABLE}")


if __name__ == "__main__":
    main()
