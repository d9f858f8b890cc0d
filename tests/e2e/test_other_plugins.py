"""A crashing suite beside the plugins that people already use."""

import re
import socket

import pytest

MIXED = """
    @pytest.fixture(scope="module")
    def wide(): yield
    @pytest.mark.xdist_group("together")
    @pytest.mark.parametrize("n", range(8))
    def test_it(n, wide):
        faults.note(f"{__name__} {n} {os.environ.get('PYTEST_XDIST_WORKER')}")
        if n == 2: faults.abort()
        assert n != 5
"""
OUTCOMES = {f"test_{name}.py::test_it[{n}]": {2: "crash", 5: "fail"}.get(n, "pass") for name in "ab" for n in range(8)}


@pytest.fixture
def mixed(suite):
    for name in "ab":
        suite.tests(MIXED, f"test_{name}.py")
    return suite


def outcomes(result):
    tests = [line for line in result.lines if line["type"] == "test"]
    assert len(tests) == len(OUTCOMES), result
    return {test["nodeid"]: test["outcome"] for test in tests}


@pytest.mark.parametrize("dist", ["load", "loadfile", "loadgroup", "worksteal"])
@pytest.mark.slow
def test_each_xdist_scheduler(mixed, start, dist):
    mixed.known("test_a.py::test_it[2] crash\ntest_a.py::test_it[5] fail")
    result = mixed.run(start, "-p", "xdist", "-n", "2", f"--dist={dist}")
    assert outcomes(result) == OUTCOMES
    assert result.counts == {"passed": 12, "xfailed": 2, "failed": 2}
    assert len(mixed.notes) == 16
    assert "node down" not in result.out
    # The known crash runs before any test is dealt, so in either worker.
    assert mixed.notes[0].startswith("test_a 2 ")
    places = {(file, worker) for file, _, worker in map(str.split, mixed.notes[1:])}
    if dist in ("loadfile", "loadgroup"):
        assert len(places) == 2
        assert len({worker for _, worker in places}) == (1 if dist == "loadgroup" else 2)


def test_a_socket_worker(mixed, start):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    server = mixed.start("-um", "execnet.script.socketserver", address)
    try:
        assert "Accept loop" in server.stdout.readline()
        result = mixed.run(start, "-p", "xdist", "--dist=load", f"--tx=socket={address}//chdir={mixed.folder}")
    finally:
        server.kill()
        server.communicate()
    assert result.code == 1, result
    assert outcomes(result) == OUTCOMES
    assert len(mixed.notes) == 16


@pytest.mark.parametrize("seed", [[], ["-p", "xdist", "-n", "2"]], ids=["alone", "xdist"])
@pytest.mark.slow
def test_randomly(suite, start, seed):
    suite.tests("""
        import random
        @pytest.mark.parametrize("n", range(8))
        def test_it(n):
            faults.note(f"{n} {random.random()}")
            if n == 2 and not os.environ.get("PLAIN"): faults.abort()
    """)
    result = suite.run(start, "-p", "randomly", *seed)
    assert result.counts == {"passed": 7, "failed": 1}, result
    guarded = suite.notes
    suite.forget_notes()
    drawn = re.search(r"--randomly-seed=\d+", result.out)[0]
    assert suite.pytest("-p", "randomly", drawn, PLAIN="1").code == 0
    assert (sorted(guarded) == sorted(suite.notes)) if seed else (guarded == suite.notes)


RERUNS = """
    def test_flaky(): assert faults.times("flaky") == 3
    def test_never(): faults.note("never"); assert False
    @pytest.fixture
    def shaky(): assert faults.times("shaky") == 2
    def test_flaky_fixture(shaky): pass
    def test_crash_on_rerun(): assert faults.times("crash") > 1; faults.abort()
    @pytest.fixture
    def fragile(): faults.times("fragile") == 1 or faults.abort()
    def test_crash_in_second_setup(fragile): assert False
    def test_listed(): faults.note("listed"); assert False
    def test_fine(): faults.note("fine")
"""


def test_rerunfailures(suite, mode):
    suite.tests(RERUNS)
    suite.known("test_it.py::test_listed fail")
    result = suite.run(*mode, "-p", "rerunfailures", "--reruns=2")
    assert result.outcomes == {
        "test_flaky": "pass",
        "test_never": "fail",
        "test_flaky_fixture": "pass",
        "test_crash_on_rerun": "crash",
        "test_crash_in_second_setup": "crash",
        "test_listed": "fail",
        "test_fine": "pass",
    }
    assert result.counts == {"passed": 3, "failed": 2, "error": 1, "xfailed": 1, "rerun": 9}
    assert result.records["test_crash_in_second_setup"]["phase"] == "setup"
    assert [suite.notes.count(word) for word in ("flaky", "never", "shaky", "crash", "fine")] == [3, 3, 2, 2, 1]


def test_asyncio(suite, start):
    suite.tests("""
        import asyncio, pytest_asyncio
        pytestmark = pytest.mark.asyncio
        @pytest_asyncio.fixture
        async def loop():
            faults.note("up")
            yield asyncio.get_running_loop()
            faults.note("down")
        async def test_before(loop): assert loop is asyncio.get_running_loop()
        async def test_crash(loop): await asyncio.sleep(0); faults.abort()
        @pytest.mark.timeout(0.5)
        async def test_hang(loop): await asyncio.Event().wait()
        async def test_fail(loop): assert await asyncio.to_thread(int)
        async def test_after(loop): assert loop is asyncio.get_running_loop()
    """)
    result = suite.run(start, "-p", "asyncio", "-p", "timeout")
    assert list(result.outcomes.values()) == ["pass", "crash", "timeout", "fail", "pass"], result
    assert suite.notes == ["up", "down", "up", "up", "up", "down", "up", "down"]


def test_hypothesis(suite, start):
    suite.tests("""
        from hypothesis import given, strategies as st
        @given(st.integers())
        def test_holds(n): assert n + 0 == n
        @given(st.integers())
        def test_crash(n): n < 100 or faults.abort()
        @given(st.integers())
        def test_shrinks(n): assert n < 100
    """)
    result = suite.run(start, "-p", "hypothesispytest", "--hypothesis-show-statistics")
    assert result.outcomes == {"test_holds": "pass", "test_crash": "crash", "test_shrinks": "fail"}, result
    assert "n=100," in result.out
    assert "test_it.py::test_holds:\n" in result.out.partition("Hypothesis Statistics")[2]


def test_all_of_them_at_once(mixed, mode):
    plugins = ["xdist", "pytest_cov", "timeout", "rerunfailures", "randomly", "pytest_forked", "asyncio"]
    loading = [f"-p{name}" for name in (*plugins, "hypothesispytest")]
    result = mixed.run(*mode, *loading, "--cov=.", "--timeout=60", "--reruns=1")
    assert outcomes(result) == OUTCOMES
    assert result.counts == {"passed": 12, "failed": 4, "rerun": 2}
    assert re.search(r"^test_a\.py .* \d+%$", result.out, re.MULTILINE)
