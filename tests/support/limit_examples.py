"""Runs the example of each row of the table of limits, on whichever mps device there is."""

import re
import sys
import warnings

import pytest
import torch

from pytest_mps.emulation.limits import LIMITS, vision
from pytest_mps.emulation.limits.row import NONDETERMINISTIC
from pytest_mps.system.memory import machine_memory

# Besides `torch` and `F`, an example has the dtypes by their names, and tensors of ones.
_NAMES = {
    **{name: dtype for name, dtype in vars(torch).items() if isinstance(dtype, torch.dtype)},
    "torch": torch,
    "F": torch.nn.functional,
    "x": lambda *shape, dtype=torch.float32: torch.ones(shape, dtype=dtype).to("mps"),
    "cpu": lambda *shape, dtype=torch.float32: torch.ones(shape, dtype=dtype),
    "eye": lambda dtype=torch.float32: torch.eye(2, dtype=dtype).to("mps"),
}


def error_of(limit):
    torch.use_deterministic_algorithms(limit.error == NONDETERMINISTIC)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            eval(limit.example, dict(_NAMES))
    except Exception as error:
        return error
    finally:
        torch.use_deterministic_algorithms(False)
    return None


@pytest.mark.parametrize("limit", LIMITS, ids=lambda limit: limit.example)
def test_example(limit):
    if limit in vision.LIMITS:
        pytest.importorskip("torchvision")
    if limit.is_huge and sys.platform == "darwin" and machine_memory() < 32 * 2**30:
        pytest.skip("a Mac allocates the result before it checks the limit")
    error = error_of(limit)
    assert type(error).__name__ == ("RuntimeError" if limit.error == NONDETERMINISTIC else limit.error), error
    assert re.search(".+".join(map(re.escape, re.split(r"{.*?}", limit.message))), str(error))
