"""Generated suites. With ABORT=1 in the environment every 50th test aborts, and with FAIL every 4th fails.

With FAIL=library the failures are on three lines of the code under test, and with FAIL=tests on one in each file.
"""

from pathlib import Path

from measuring import Outcomes

_PER_FILE = 100
_ABORT_EVERY = 50
_FILE = f"""\
import os, resource
import library, pytest, torch

ABORT, FAIL = os.environ.get("ABORT"), os.environ.get("FAIL")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

@pytest.mark.parametrize("n", range({_PER_FILE}))
def test_it(n):
    if ABORT and n % {_ABORT_EVERY} == {_ABORT_EVERY // 2}:
        os.abort()
    if FAIL == "library" and n % 4 == 0:
        library.fail(n % 3)
    assert (torch.ones(8) * n).sum() == 8 * n + bool(FAIL and n % 4 == 0)
"""
_LIBRARY = """\
def fail(cause):
    if cause == 0:
        raise TypeError("the MPS framework doesn't support float64")
    if cause == 1:
        raise NotImplementedError("The operator 'aten::foo' is not currently implemented for the MPS device.")
    raise RuntimeError("Expected all tensors to be on the same device")
"""


def write(folder: Path, tests: int) -> Path:
    (folder / "library.py").write_text(_LIBRARY)
    (folder / "pytest.ini").write_text("[pytest]\n")
    for number in range(tests // _PER_FILE):
        (folder / f"test_{number:04}.py").write_text(_FILE)
    return folder


def with_aborts(tests: int) -> Outcomes:
    aborting = range(_ABORT_EVERY // 2, tests, _ABORT_EVERY)
    ids = {f"test_{n // _PER_FILE:04}.py::test_it[{n % _PER_FILE}]" for n in aborting}
    return Outcomes({"passed": tests - len(ids), "failed": len(ids)}, ids)
