"""Every way to die, in every phase, under every way of starting processes."""

import pytest

SIGNALS = {"abort": "SIGABRT", "segfault": "SIGSEGV", "kill": "SIGKILL", "exit0": None}
HANGS = ("hang", "hang_with_gil")
PHASES = ("setup", "call", "teardown")

EVERY_FAULT = f"""
    @pytest.fixture
    def trap(fault, phase):
        def strike(now):
            if now == phase and fault != "none" and os.environ.get("FIXED") != f"{{fault}}-{{phase}}":
                getattr(faults, fault)()
        strike("setup")
        yield strike
        strike("teardown")

    CASES = [(f, p) for fault in {[*SIGNALS, *HANGS]} for p in {PHASES} for f in (fault, "none")]

    @pytest.mark.parametrize("number, fault, phase", [(n, *case) for n, case in enumerate(CASES)])
    def test_it(trap, number, fault):
        if fault == "none":
            faults.note(number)
        trap("call")
"""


@pytest.mark.slow
def test_each_fault_lands_on_its_test_then_is_recorded_then_holds(suite, mode):
    suite.tests(EVERY_FAULT)
    first = suite.run(*mode, "--mps-timeout=0.7")
    assert first.code == 1, first
    assert sorted(map(int, suite.notes)) == list(range(1, 36, 2))
    assert len(first.records) == 36
    for name, record in first.records.items():
        _, fault, phase = name.rstrip("]").split("-")
        outcome = "pass" if fault == "none" else "timeout" if fault in HANGS else "crash"
        assert (record["outcome"], record.get("signal")) == (outcome, SIGNALS.get(fault)), name
        if fault != "none":
            assert record["phase"] == phase
        if fault in ("abort", "segfault", *HANGS):
            assert record["stack"][0].endswith((f"in {fault}", "in string_at")), name
    assert first.counts == {"failed": 6, "passed": 24, "error": 12}
    assert not suite.manifest.exists()

    update = suite.run(*mode, "--mps-timeout=0.7", "--mps-update")
    assert update.code == 0, update
    assert len(suite.entries) == 18
    assert "test_it.py::test_it[2-abort-call]  crash  # auto: SIGABRT metal-assertion" in suite.entries

    suite.forget_notes()
    green = suite.run(*mode, "--mps-timeout=0.7")
    assert (green.code, green.counts) == (0, {"passed": 18, "xfailed": 18}), green
    assert sorted(map(int, suite.notes)) == list(range(1, 36, 2))

    fixed = suite.run(*mode, "-k", "abort", FIXED="abort-call")
    assert (fixed.code, fixed.counts["failed"], fixed.counts["xfailed"]) == (1, 1, 2), fixed
    assert "manifest expects crash, observed pass; run with --mps-update" in fixed.out


@pytest.mark.slow
def test_each_fault_on_import(suite, mode):
    files = [*SIGNALS, *HANGS]
    for fault in files:
        suite.tests(
            f"os.environ.get('FIXED') == {fault!r} or faults.{fault}()\ndef test_in(): pass", f"test_{fault}.py"
        )
    suite.tests("def test_before(): faults.note('a')", "test_a.py")
    suite.tests("def test_after(): faults.note('z')", "test_z.py")
    args = [*mode, "--mps-import-timeout=1"]

    first = suite.run(*args)
    assert (first.code, first.counts) == (1, {"passed": 2, "error": 6}), first
    assert sorted(suite.notes) == ["a", "z"]
    records = {line["nodeid"]: line for line in first.lines if line.get("phase") == "import"}
    assert {nodeid: record["outcome"] for nodeid, record in records.items()} == {
        f"test_{fault}.py::<import>": "timeout" if fault in HANGS else "crash" for fault in files
    }
    aborted = records["test_abort.py::<import>"]
    assert (aborted["signal"], aborted["kind"]) == ("SIGABRT", "metal-assertion")
    assert "test_hang_with_gil.py" in records["test_hang_with_gil.py::<import>"]["stack"][-1]

    some = ["test_a.py", "test_abort.py", "test_hang.py"]
    assert suite.run(*args, *some, "--mps-update").code == 0
    assert [entry.split()[:2] for entry in suite.entries] == [
        ["test_abort.py::<import>", "crash"],
        ["test_hang.py::<import>", "timeout"],
    ]
    green = suite.run(*args, *some)
    assert (green.code, green.counts) == (0, {"passed": 1, "xfailed": 2}), green
    fixed = suite.run(*args, "test_abort.py", FIXED="abort")
    assert (fixed.code, fixed.counts) == (1, {"passed": 1, "failed": 1}), fixed
    assert suite.run(*args, "test_abort.py", "--mps-update", FIXED="abort").code == 0
    assert len(suite.entries) == 1


def test_a_crash_shows_phase_signal_native_lines_and_own_frames(suite, start):
    suite.tests("def test_it():\n    print('before')\n    faults.abort()")
    result = suite.run(start)
    assert "crash in call: SIGABRT" in result.out
    assert "failed assertion `planted'" in result.out
    assert "before" in result.out.partition("Captured stdout call")[2]
    assert [frame.rpartition(" ")[2] for frame in result.records["test_it"]["stack"]] == ["abort", "test_it"]
    assert "_pytest" not in result.out
    assert f"To record this: pytest --mps-results=results.jsonl {start} --mps-update" in result.out


@pytest.mark.parametrize("capture", ["no", "sys", "tee-sys"])
def test_native_lines_are_kept_without_descriptor_capture(suite, start, capture):
    suite.tests("def test_noise(): os.write(2, b'not mine\\n')\ndef test_it(): faults.abort()")
    record = suite.run(start, f"--capture={capture}").records["test_it"]
    assert record["message"] == "MPSNDArray.mm:88: failed assertion `planted'"


@pytest.mark.parametrize("selection", [["test_bad.py::test_in", "test_good.py"], ["-k", "good"]])
def test_no_selection_hides_a_file_that_crashes_on_import(suite, start, selection):
    suite.tests("faults.abort()\ndef test_in(): pass", "test_bad.py")
    suite.tests("def test_good(): pass", "test_good.py")
    assert suite.run(start, *selection).outcomes == {"<import>": "crash", "test_good": "pass"}


@pytest.mark.parametrize("place", ["conftest.py", "deep/er/conftest.py"])
@pytest.mark.parametrize("fault", ["abort", "exit0", "hang_with_gil"])
def test_a_conftest_that_dies_ends_the_run(suite, mode, place, fault):
    suite.tests(f"faults.{fault}()", place)
    suite.tests("def test_it(): faults.note('ran')", "deep/er/test_it.py")
    result = suite.run(*mode, "--mps-import-timeout=1")
    assert result.code == 4, result
    assert f"while importing {suite.folder / place}" in result.out
    assert fault == "exit0" or f"in {fault}" in result.out
    assert not suite.notes


@pytest.mark.parametrize(("fault", "outcome"), [("abort()", "crash"), ("hang()", "timeout")])
def test_a_scoped_fixture_takes_the_blame_for_its_teardown(suite, mode, fault, outcome):
    suite.tests(f"""
        @pytest.fixture(scope="module")
        def server():
            yield
            faults.{fault}
        def test_last(server): pass
    """)
    suite.tests("def test_next(): pass", "test_next.py")
    result = suite.run(*mode, "--mps-update", "--mps-timeout=1")
    assert result.code == 1, result
    assert result.outcomes == {"test_last": "pass", "test_next": "pass"}
    faults = [(line["nodeid"], line["outcome"]) for line in result.lines if line["type"] == "fault"]
    assert faults == [("test_it.py::<fixture server>", outcome)]
    assert suite.entries == []


def test_a_scoped_fixture_that_raises_in_teardown_is_never_an_entry(suite, start):
    suite.tests("""
        @pytest.fixture(scope="session")
        def server():
            yield
            raise OSError("stuck")
        def test_last(server): pass
    """)
    result = suite.run(start, "--mps-update")
    assert (result.code, result.counts, suite.entries) == (1, {"passed": 1, "error": 1}, []), result


def test_a_scoped_fixture_that_dies_as_its_parameter_changes_costs_no_test(suite, start):
    suite.tests("""
        @pytest.fixture(scope="module", params=[1, 2])
        def server(request):
            yield
            request.param == 2 or faults.abort()
        def test_it(server, request): faults.note(request.node.name)
    """)
    result = suite.run(start)
    assert result.counts == {"passed": 2, "error": 1}
    assert suite.notes == ["test_it[1]", "test_it[2]"]


def test_no_xfail_mark_hides_a_crash(suite, start):
    suite.tests("""
        @pytest.mark.parametrize("case", [
            pytest.param(0, marks=pytest.mark.xfail),
            pytest.param(1, marks=pytest.mark.xfail(False, reason="no")),
            pytest.param(2, marks=pytest.mark.xfail(raises=TypeError)),
        ])
        def test_it(case): faults.abort()
    """)
    assert suite.run(start).counts == {"failed": 3}


def test_retries(suite, mode):
    suite.tests("""
        def test_flaky(): faults.times("flaky") > 2 or faults.abort()
        def test_always(): faults.note("always"); faults.abort()
        def test_plain_failure(): faults.note("plain"); assert False
    """)
    result = suite.run(*mode, "--mps-retries=2")
    assert result.counts == {"passed": 1, "failed": 2}
    assert sorted(suite.notes) == ["always"] * 3 + ["flaky"] * 3 + ["plain"]
    assert len(result.records["test_flaky"]["retried"]) == 2
    assert "test_it.py::test_flaky  crash in call: SIGABRT" in result.out.partition("Flaky, passed on a retry")[2]


def test_pytest_timeouts_marker_and_option_are_enforced_by_us(suite, start):
    suite.tests("""
        import time
        def test_option(): faults.hang_with_gil()
        @pytest.mark.timeout(0)
        def test_unlimited(): time.sleep(0.8)
        @pytest.fixture
        def slow(): time.sleep(0.8)
        @pytest.mark.timeout(0.4, func_only=True)
        def test_call_only(slow): pass
        @pytest.mark.timeout(0.3, method="thread")
        def test_marker(): faults.hang()
    """)
    result = suite.run(start, "-p", "timeout", "--timeout=0.5")
    assert {name: record.get("ending") for name, record in result.records.items()} == {
        "test_option": "no result after 0.5 s",
        "test_unlimited": None,
        "test_call_only": None,
        "test_marker": "no result after 0.3 s",
    }


def test_a_metal_fault_that_only_prints_fails_its_test_and_retires_the_process(suite, start):
    suite.tests("""
        def test_fault():
            faults.note(os.getpid())
            os.write(2, b"Error: command buffer exited with error status.\\n")
        def test_next(): faults.note(os.getpid())
    """)
    for capture in ("fd", "no"):
        result = suite.run(start, f"--capture={capture}")
        assert result.outcomes == {"test_fault": "fail", "test_next": "pass"}
        assert result.records["test_fault"]["kind"] == "gpu-fault"
    assert len(set(suite.notes)) == 4
