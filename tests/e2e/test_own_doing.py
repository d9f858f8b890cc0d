"""An update lists a test only for what it does itself."""

import pytest
from harness import needs_torch


def listed(suite):
    return [tuple(entry.removeprefix("test_it.py::").split()[:2]) for entry in suite.entries]


@pytest.mark.parametrize(
    ("pollute", "check"),
    [
        ("state.append(1)", "assert not state"),
        # No comparison of global state can see this one.
        ("os.umask(0o77)", "assert mask() != 0o77"),
    ],
    ids=["seen", "unseen"],
)
@pytest.mark.slow
def test_healthy_tests_between_polluters_are_not_listed(suite, start, pollute, check):
    suite.tests(f"""
        state = []
        def mask():
            os.umask(old := os.umask(0))
            return old
        def test_pollutes_a(): {pollute}; raise KeyError
        @pytest.mark.parametrize("n", range(3))
        def test_healthy(n): {check}
        def test_pollutes_b(): {pollute}; raise KeyError
    """)
    assert suite.run(start, "--mps-update").code == 0
    assert not any("healthy" in name for name, _ in listed(suite))
    assert suite.run(start).counts == {"passed": 3, "xfailed": 2}


@needs_torch
@pytest.mark.exhaustive
def test_many_victims_of_torchs_default_dtype_with_the_polluters_own_error(suite):
    suite.tests("""
        import torch
        def ones(device): return torch.ones(2, device=device)
        def test_pollutes_a(device): torch.set_default_dtype(torch.float64); ones(device)
        @pytest.mark.parametrize("n", range(30))
        def test_healthy(device, n): ones(device)
        def test_pollutes_b(device): torch.set_default_dtype(torch.float64); ones(device)
    """)
    assert suite.run("--device=mps", "--mps-emulate", "--mps-update").code == 0
    assert suite.run("--device=mps", "--mps-emulate").counts == {"passed": 30, "xfailed": 2}


@pytest.mark.parametrize("xdist", [[], ["-p", "xdist", "-n2", "--dist=loadfile"]], ids=["alone", "xdist"])
@pytest.mark.slow
def test_a_test_that_a_crash_has_parted_from_what_it_needs_is_not_listed(suite, start, xdist):
    suite.tests("""
        state = {}
        def test_train(): state["model"] = 1
        def test_crash(): faults.abort()
        def test_eval(): assert state["model"]
    """)
    assert suite.run(start, *xdist, "--mps-update").code == 0
    assert listed(suite) == [("test_crash", "crash")]
    assert suite.run(start).code == suite.run(start, *xdist).code == 0


def test_no_test_is_isolated_if_another_then_skips(suite):
    suite.tests("""
        state = []
        def test_builds(): state.append(1)
        def test_needs_it(): state or pytest.skip()
        def test_victim(): assert not state
    """)
    result = suite.run("--mps-update")
    assert (result.code, listed(suite)) == (1, [])
    assert "Add this line: test_it.py::test_victim  isolate" in result.out


@pytest.mark.slow
def test_the_sisters_of_a_flaky_case_are_not_listed_as_failures(suite, start):
    suite.tests("""
        import random
        @pytest.mark.parametrize("n", range(40))
        def test_coin(n): assert random.random() < 0.5
    """)
    assert suite.run(start, "--mps-update").code == 0
    assert {outcomes for _, outcomes in listed(suite)} == {"pass|fail:AssertionError"}
    assert suite.run(start).code == 0


def test_a_fixed_path_in_an_id_stays_as_typed(suite, start):
    suite.tests("""
        @pytest.mark.parametrize("path", ["/tmp/checkpoints", "/tmp/datasets"])
        def test_it(path): assert "data" in path
    """)
    suite.run(start, "--mps-update")
    assert listed(suite) == [("test_it[/tmp/checkpoints]", "fail:AssertionError")]
    assert suite.run("test_it.py::test_it[/tmp/datasets]").code == 0


# As if a later release had other patterns.
OTHER_PATTERNS = """
    import os
    from pytest_mps.model import causes
    if kind := os.environ.get("KIND"):
        causes.RULES = (causes.RULES[0]._replace(kind=kind, patterns=("float64",)), *causes.RULES)
"""


@pytest.mark.parametrize("kind", ["other", "unsupported-argument"])
@pytest.mark.slow
def test_a_change_to_our_patterns_turns_no_run_red(suite, kind):
    suite.write("sitecustomize.py", OTHER_PATTERNS)
    suite.tests("def test_it(): raise TypeError(os.environ.get('WORDS', 'MPS does not support float64'))")
    suite.run("--mps-update")
    assert suite.run(KIND=kind).counts == {"xfailed": 1}
    assert "cause changed" in suite.run(WORDS="Placeholder storage has not been allocated").out
    assert suite.run("--mps-update", KIND=kind).code == 0
    assert "unsupported-dtype" not in suite.entries[0]
    assert suite.run(KIND=kind).code == suite.run().code == 0


@pytest.mark.slow
def test_a_few_victims_among_many_failures_of_their_cause(suite):
    suite.tests("""
        import decimal
        @pytest.mark.parametrize("n", range(25))
        def test_it(n):
            decimal.getcontext().prec -= n not in (3, 20)
            assert decimal.getcontext().prec == 28
    """)
    suite.run("--mps-update")
    assert not {"test_it[3]", "test_it[20]"} & {name for name, _ in listed(suite)}


def test_a_slow_import_of_torch_is_no_tests_timeout(suite):
    suite.write("torch.py", "import time\ntime.sleep(1.5)")
    suite.tests("def test_imports(): import torch\ndef test_hangs(): import torch; faults.hang()")
    result = suite.run("--mps-start=spawn", "--mps-timeout=1")
    assert result.outcomes == {"test_imports": "pass", "test_hangs": "timeout"}, result
