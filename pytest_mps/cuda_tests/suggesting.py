"""The plugin that suggests `--mps-for-cuda` to a run whose tests ask for CUDA and take no device."""

from collections.abc import Iterable
from pathlib import Path


def pytest_mps_advice_for_tests_without_device(files: Iterable[Path]) -> str | None:
    from pytest_mps.cuda_tests.rewriting import rewritten

    if any(path.suffix == ".py" and path.is_file() and rewritten(path.read_bytes(), str(path)) for path in files):
        return "Its tests ask for CUDA. Add --mps-for-cuda to give them MPS in its place."
    return None
