"""Run PyTorch test suites on Apple's MPS without losing the run to a crash.

PYTEST_DONT_REWRITE
"""

__version__ = "0.1.0"
