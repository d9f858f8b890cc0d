import pytest
from harness import MODES, Suite


@pytest.fixture
def suite(tmp_path):
    suite = Suite(tmp_path)
    yield suite
    suite.check_nothing_left()


@pytest.fixture(params=MODES)
def mode(request):
    """The arguments for each way of running children."""
    return MODES[request.param]


@pytest.fixture(params=["fork", "spawn"])
def start(request):
    return f"--mps-start={request.param}"
