"""After an update that exits 0 the next run is green, and no entry hides a healthy test or a fix."""

import pytest


def listed(suite):
    return {
        line.split()[0].removeprefix("test_it.py::"): line.partition("#")[0].split(None, 1)[1].strip()
        for line in suite.entries
    }


def updates_to(suite, entries, *args, **env):
    result = suite.run(*args, "--mps-update", **env)
    assert (result.code, listed(suite)) == (0, entries), result.out
    assert (green := suite.run(*args, **env)).code == 0, green.out
    return result


SETS_A_VARIABLE = """
    @pytest.fixture(scope="module", autouse=True)
    def variable():
        os.environ["SET_BY_FIXTURE"] = "1"
        yield
        del os.environ["SET_BY_FIXTURE"]
"""


def test_failures_of_one_cause_are_confirmed_together_and_one_of_them_alone(suite, start):
    suite.tests(
        "@pytest.mark.parametrize('n', range(120))\ndef test_it(n): faults.note(f'{n} {os.getpid()}'); assert 0"
    )
    # What a scoped fixture changes is no reason for a new process.
    suite.tests(SETS_A_VARIABLE, "conftest.py")
    assert "Confirming 120 changes" in suite.run(start, "--mps-update").out
    numbers, processes = zip(*map(str.split, suite.notes), strict=True)
    assert list(map(int, numbers)) == [*range(120), *reversed(range(120)), 60]
    assert (len(set(processes)), len(suite.entries)) == (3, 120)


@pytest.mark.exhaustive
def test_a_failure_that_leaks_does_not_get_its_victims_listed(suite, start):
    suite.tests("""
        state = []
        def test_leaks(): state.append(1); raise KeyError
        @pytest.mark.parametrize("n", range(3))
        def test_victim(n): assert not state
    """)
    assert suite.run(start, "--mps-update").code == 0
    assert [entry.split()[:2] for entry in suite.entries] == [
        ["test_it.py::test_leaks", "fail:KeyError"],
        ["test_it.py::test_leaks", "isolate"],
    ]
    assert suite.run(start).counts == {"passed": 3, "xfailed": 1}


@pytest.mark.exhaustive
def test_what_varies_alone_is_flaky_until_it_has_passed_30_times(suite):
    suite.tests("""
        def test_first(): pass
        def test_crashes(): os.environ.get("FIXED") or faults.times("crashes") % 3 != 1 or faults.abort()
        def test_fails(): faults.note("runs"); assert os.environ.get("FIXED") or faults.times("fails") % 2 == 0
        def test_mine(): pass
    """)
    suite.known("test_it.py::test_mine pass|crash  # seen on a laptop")
    flaky = {"test_crashes": "pass|crash", "test_fails": "pass|fail:AssertionError", "test_mine": "pass|crash"}
    updates_to(suite, flaky)
    before = suite.manifest.stat()
    assert suite.run("--mps-update").code == 0
    assert (suite.manifest.stat().st_ino, suite.manifest.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    updates_to(suite, flaky, "-k", "fails", FIXED="1")
    suite.forget_notes()
    updates_to(suite, {"test_mine": "pass|crash"}, FIXED="1")
    assert suite.notes.count("runs") > 30


ORDER = """
    STATE = []
    @pytest.mark.parametrize("n", range({tests}))
    def test_earlier(n):
        faults.note(n)
        if n in {culprits} and not os.environ.get("FIXED"): STATE.append(n)
    def test_victim(): len(STATE) < {needed} or {wrong}
"""
WRONG = {"crash": "faults.abort()", "fail": "pytest.fail('no')"}


@pytest.mark.parametrize("wrong", WRONG)
@pytest.mark.parametrize("culprits", [[7], pytest.param([0, 19], marks=pytest.mark.exhaustive)])
@pytest.mark.slow
def test_a_victims_culprits_are_isolated_until_they_are_fixed(suite, culprits, wrong):
    suite.tests(ORDER.format(tests=20, culprits=culprits, needed=1, wrong=WRONG[wrong]))
    isolated = {f"test_earlier[{n}]": "isolate" for n in culprits}
    updates_to(suite, isolated)
    updates_to(suite, isolated)
    updates_to(suite, {}, FIXED="1")


def test_one_victim_among_500_tests_costs_a_few_runs(suite):
    suite.tests(ORDER.format(tests=500, culprits=[3], needed=1, wrong=WRONG["fail"]))
    assert suite.run("--mps-update").code == 0
    assert listed(suite) == {"test_earlier[3]": "isolate"}
    assert len(suite.notes) < 4.2 * 500


@pytest.mark.parametrize("wrong", WRONG)
@pytest.mark.slow
def test_tests_that_do_the_damage_together_are_isolated_together(suite, wrong):
    suite.tests(ORDER.format(tests=8, culprits=list(range(8)), needed=5, wrong=WRONG[wrong]))
    updates_to(suite, {f"test_earlier[{n}]": "isolate" for n in range(8)})


WEARS_OUT = """
    import random, faults
    load, fuse = 0, None
    def allocate():
        global fuse
        if fuse is not None and (fuse := fuse - 1) <= 0: faults.abort()
    def solve():
        global load, fuse
        if (load := load + 1) == 3: fuse = random.Random(faults.times("armed")).randint(1, 25)
        allocate()
"""


@pytest.mark.parametrize(
    "args", [["--mps-start=fork"], pytest.param(["--mps-start=spawn"], marks=pytest.mark.exhaustive)]
)
def test_a_crash_that_moves_lists_no_bystander(suite, args):
    suite.write("gpu.py", WEARS_OUT)
    for name, tests, call in (("a", 5, "allocate"), ("b", 6, "solve"), ("c", 30, "allocate")):
        suite.tests(
            f"import gpu\n@pytest.mark.parametrize('n', range({tests}))\ndef test(n): gpu.{call}()", f"test_{name}.py"
        )
    updates_to(suite, {f"test_b.py::test[{n}]": "isolate" for n in range(6)}, *args)


@pytest.mark.parametrize("when", ["== 4", "% 7 == 4"], ids=["once", "anywhere"])
def test_a_crash_that_nothing_explains_is_not_listed(suite, when):
    suite.tests(f"""
        @pytest.mark.parametrize("n", range(12))
        def test_it(n):
            if faults.times("run") {when}: faults.abort()
        def test_fails(): assert False
    """)
    result = suite.run("--mps-update")
    assert (result.code, listed(suite)) == (1, {"test_fails": "fail:AssertionError"}), result.out
    assert "mps_retries" in result.out


def test_a_crash_that_is_not_listed_gets_no_later_test_listed(suite):
    suite.tests("""
        state = []
        def test_builds(): state.append(1)
        def test_victim(): state and faults.abort()
        def test_needs(): assert state
    """)
    result = suite.run("--mps-update")
    assert "test_needs" not in listed(suite), result.out
    assert result.code == 1 or suite.run().code == 0, result.out


NEEDS_EARLIER = """
    state = {}
    def test_builds(): state["model"] = 1
    def test_uses():
        "model" in state or %s
        os.environ.get("FIXED") or %s
    def test_uses_too(): state["model"]
"""


@pytest.mark.parametrize("alone", [pytest.param("pytest.skip()", marks=pytest.mark.exhaustive), "state['model']"])
@pytest.mark.parametrize(
    ("wrong", "outcome"),
    [("faults.abort()", "crash"), pytest.param("len(0)", "fail:TypeError", marks=pytest.mark.exhaustive)],
)
@pytest.mark.slow
def test_a_test_that_needs_earlier_ones_has_its_outcome_in_the_suites_order(suite, start, alone, wrong, outcome):
    suite.tests(NEEDS_EARLIER % (alone, wrong))
    updates_to(suite, {"test_uses": outcome}, start)
    assert suite.run(start, FIXED="1").code == 1
    updates_to(suite, {}, start, FIXED="1")


def test_a_culprit_that_others_need_is_not_isolated(suite):
    suite.tests("""
        state = []
        def test_builds(): state.append(1)
        def test_needs(): assert state
        def test_victim(): assert not state
    """)
    result = suite.run("--mps-update")
    assert (result.code, suite.entries) == (1, []), result.out
    assert "Add this line: test_it.py::test_victim  isolate" in result.out
    suite.known("test_it.py::test_victim  isolate")
    assert suite.run().code == 0


def test_what_a_crash_leaves_behind_gets_no_healthy_test_listed(suite):
    suite.tests("""
        @pytest.fixture(scope="session")
        def folder():
            os.mkdir("scratch")
            yield
            os.rmdir("scratch")
        def test_before(folder): pass
        def test_crash(): faults.abort()
        def test_after(folder): pass
    """)
    result = suite.run("--mps-update")
    assert (result.code, listed(suite)) == (1, {"test_crash": "crash"}), result.out
    assert "Remove what the run left behind" in result.out


def test_a_lost_shader_compiler_is_not_recorded(suite, start):
    suite.tests("""
        def kernel(): assert not os.path.exists("broken"), "Failed to created pipeline state object"
        def test_before(): kernel()
        def test_breaks_it(): open("broken", "w").close()
        @pytest.mark.parametrize("n", range(3))
        def test_after(n): kernel()
    """)
    result = suite.run(start, "--mps-update")
    assert (result.code, suite.manifest.exists()) == (3, False), result.out
    assert "test_it.py::test_breaks_it  skip" in result.out


def test_a_shader_that_never_compiles_is(suite):
    suite.tests("def test_before(): pass\ndef test_it(): raise OSError('Failed to created pipeline state object')")
    updates_to(suite, {"test_it": "fail:OSError"})


def test_an_exception_on_import(suite, mode):
    suite.tests("if not os.environ.get('FIXED'): raise NotImplementedError('no kernel')\ndef test_in(): pass")
    suite.tests("def test_other(): pass", "test_other.py")
    assert suite.run(*mode).code in (1, 2)
    updates_to(suite, {"<import>": "fail:NotImplementedError"}, *mode)
    assert suite.run(*mode).counts == {"passed": 1, "xfailed": 1}
    assert suite.run(*mode, FIXED="1").counts == {"passed": 2, "failed": 1}
    updates_to(suite, {}, *mode, FIXED="1")


@pytest.mark.parametrize(
    "make",
    [
        "object()",
        *(
            pytest.param(make, marks=pytest.mark.exhaustive)
            for make in ("lambda: 0", "tempfile.mkdtemp()", "mock.Mock()")
        ),
    ],
)
def test_ids_that_hold_an_address_or_a_temporary_path(suite, make):
    suite.tests(f"""
        import tempfile
        from unittest import mock
        @pytest.mark.parametrize(("value", "n"), [(({make}), n) for n in range(3)], ids=str)
        def test_it(value, n): n != 1 or faults.abort()
    """)
    assert suite.run("--mps-start=spawn", "--mps-update").code == 0
    once = suite.manifest.read_text()
    assert suite.run("--mps-update").code == 0
    assert suite.cli("prune").code == 0
    assert (suite.manifest.read_text(), len(suite.entries)) == (once, 1)
    assert suite.run().counts == {"passed": 2, "xfailed": 1}


def test_a_random_id_is_not_listed(suite):
    suite.tests("import uuid\n@pytest.mark.parametrize('n', [uuid.uuid4().hex])\ndef test_it(n): assert False")
    result = suite.run("--mps-update")
    assert (result.code, suite.entries) == (1, [])
    assert "add this line: test_it.py::test_it  fail:AssertionError" in result.out


def test_an_automatic_entry_excuses_only_its_cause(suite):
    suite.tests("""
        def test_it():
            os.environ.get("TYPO") and len(None)
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
    """)
    updates_to(suite, {"test_it": "fail:TypeError"})
    typo = suite.run(TYPO="1")
    assert (typo.code, "the cause changed from unsupported-dtype to other" in typo.out) == (1, True), typo.out
    assert suite.run("--mps-strict=off", TYPO="1").code == 0
    updates_to(suite, {"test_it": "fail:TypeError"}, TYPO="1")
    assert "has no len()" in suite.entries[0]


EXACT = """
    @pytest.fixture
    def broken(): raise KeyError
    def test_skips(): pytest.skip()
    @pytest.mark.xfail
    def test_marked(): raise KeyError
    @pytest.mark.xfail(False, reason="elsewhere")
    def test_mark_is_off(): raise KeyError
    def test_setup(broken): pass
"""


def test_strict_exact(suite, mode):
    suite.tests(EXACT)
    names = ("skips", "marked", "mark_is_off", "setup", "gone", "gone[cuda]", "gone[cpu-float16]")
    suite.known("".join(f"test_it.py::test_{name}  fail:KeyError\n" for name in names))
    assert suite.run(*mode).code == 0
    result = suite.run(*mode, "--mps-strict=exact")
    assert result.counts == {"failed": 2, "error": 2, "xfailed": 1}, result.out
    for words in ("the test skips", "also has an xfail mark", "in call, not in setup", "listed, but was not collected"):
        assert words in result.out
    assert suite.run(*mode, "--mps-strict=exact", "-k", "is_off").code == 0
    assert suite.cli("prune").code == 0
    updates_to(
        suite,
        {"test_mark_is_off": "fail:KeyError", "test_setup": "fail:KeyError  in setup"},
        *mode,
        "--mps-strict=exact",
    )
    assert suite.manifest.read_text().startswith("@format 2\n")


def test_an_update_that_stops_early_exits_1(suite):
    suite.tests("def test_a(): assert False\ndef test_b(): assert False")
    result = suite.run("-x", "--mps-update")
    assert (result.code, listed(suite)) == (1, {"test_a": "fail:AssertionError"})
    assert "Update again without -x" in result.out


@pytest.mark.parametrize("option", ["--setup-plan", "--setup-only"])
def test_listed_tests_that_are_not_called_do_not_fail(suite, option):
    suite.tests("def test_a(): assert False\ndef test_b(): faults.abort()")
    suite.known("test_it.py::test_a fail\ntest_it.py::test_b crash")
    assert suite.run(option).code == 0


def test_a_word_that_names_a_device_makes_no_environment(fake_mps):
    fake_mps.tests("""
        import torch
        @pytest.mark.parametrize("word", ["cuda", "xpu:1", "text"])
        def test_parses(word): assert word != "cuda"
    """)
    updates_to(fake_mps, {"test_parses[cuda]": "fail:AssertionError"}, "--device=mps")
    assert [line.split()[1] for line in fake_mps.manifest.read_text().splitlines() if "@env" in line] == ["device=mps"]


def test_a_rare_change_is_not_cut_off(suite):
    suite.tests("""
        state = []
        @pytest.mark.parametrize("n", range(30))
        def test_a(n): raise KeyError
        def test_z_leaks(): state.append(1)
        def test_z_victim(): assert not state
    """)
    assert "+ test_it.py::test_z_leaks  isolate" in suite.run("--mps-update").out


@pytest.mark.parametrize(
    "spoil",
    [
        ("conftest.py", "import os; os.abort()"),
        ("mps-known-failures.txt", "a b c"),
        ("pytest.ini", "[pytest]\nmps_start = no"),
        ("pytest.ini", "[pytest]\naddopts = --absent"),
        ("pytest.ini", "[pytest]\naddopts = --mps-timeout=soon"),
        ("pytest.ini", "[pytest]\naddopts = -p xdist -n many"),
    ],
)
def test_a_run_that_cannot_start_leaves_no_earlier_results(suite, spoil):
    suite.tests("def test_it(): pass")
    assert suite.run().code == 0
    suite.write(*spoil)
    assert suite.run().code == 4
    merge = suite.cli("merge", "--manifest=other.txt", "results.jsonl")
    assert (merge.code, "results.jsonl did not finish" in merge.out) == (1, True)


def test_a_test_of_random_inputs_is_flaky_and_the_test_that_seeds_them_is_not_blamed(suite):
    suite.tests("""
        import random, time
        random.seed(0)  # The first draw is 0.84, and after the other seed it is 0.01.
        def test_seeds(): faults.note("seeds"); random.seed(31)
        def test_draws(): assert random.random() > 0.3
        def test_slow(): time.sleep(2)
    """)
    assert suite.run("--mps-update").code == 0
    assert [entry.split()[:2] for entry in suite.entries] == [["test_it.py::test_draws", "pass|fail:AssertionError"]]
    assert suite.notes == ["seeds"]
