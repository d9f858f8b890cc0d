"""Options, fixtures and ids, alone and beside a suite's own."""

import sys
from textwrap import dedent

import pytest
from harness import needs_torch

USES_BOTH = "def test_x(device, dtype): faults.note(f'{device} {dtype}')"
NOTICE = "No collected test takes a device from the command line"


def active(result):
    assert result.code in (0, 1), result
    return "= mps =" in result.out


@pytest.mark.parametrize("args", [[], ["--device=cpu"], ["--dtype=float16"]])
def test_an_inactive_run_is_untouched(suite, args):
    suite.tests("""
        def test_it():
            assert not {"torch", "filelock", "pytest_mps.activation", "pytest_mps.session"} & set(sys.modules)
            assert os.getpid() == os.getsid(0)
    """)
    suite.known("not a manifest")
    plain, ours = suite.pytest("-v", PYTEST_ADDOPTS=""), suite.pytest("-v", *args)
    assert ours.code == 0, ours
    assert [line for line in ours.out.splitlines()[:-1] if "plugins:" not in line] == plain.out.splitlines()[:-1]


def test_what_switches_us_on_and_off(fake_mps):
    fake_mps.tests("def test_it(): pass")
    assert active(fake_mps.pytest("--mps-retries=0"))
    assert active(fake_mps.pytest("-o", "mps_isolate=shared"))
    assert active(fake_mps.pytest("-o", "mps_device=mps"))
    assert not active(fake_mps.pytest("-o", "mps_timeout=5"))
    off = fake_mps.pytest("-p", "no:mps", "--device=mps", PYTEST_ADDOPTS="", PYTEST_DISABLE_PLUGIN_AUTOLOAD="")
    assert "unrecognized arguments: --device=mps" in off.out
    results = fake_mps.run().lines
    helped = fake_mps.run("--device=mps", "--help")
    assert "--mps-isolate" in helped.out
    assert helped.lines == results


@needs_torch
@pytest.mark.slow
def test_the_fixtures_give_real_torch_objects(suite):
    suite.tests("""
        import torch
        def test_x(device, dtype):
            tensor = torch.ones(1, device=device, dtype=dtype)
            assert (tensor.device, tensor.dtype) == (device, dtype)
    """)
    assert "test_x[cpu-float32] PASSED" in suite.pytest("-v").out
    assert list(suite.run("--dtype=all").outcomes.values()) == ["pass"] * 4


@needs_torch
@pytest.mark.skipif(sys.platform == "darwin", reason="MPS may be usable here")
def test_real_torch_without_mps_is_refused(suite):
    suite.tests(USES_BOTH)
    suite.run("--device=mps").refused("'mps' is not usable", "is_available() is False")


@pytest.mark.parametrize(
    "args",
    [
        ["--device=cpu,mps", "--dtype=float32,float64"],
        ["--device", " CPU, Mps:0 ", "--dtype", "Float32, torch.double"],
        ["--mps-device=all", "--mps-dtype=float32,float64"],
        ["-o", "mps_device=cpu,mps", "-o", "mps_dtype=float32,float64"],
    ],
)
def test_ids_values_and_lacking_dtypes(fake_mps, mode, args):
    fake_mps.tests(USES_BOTH)
    result = fake_mps.run(*mode, *args, "-rs")
    assert result.outcomes == {
        "test_x[cpu-float32]": "pass",
        "test_x[cpu-float64]": "pass",
        "test_x[mps-float32]": "pass",
        "test_x[mps-float64]": "skip",
    }, result
    assert sorted(fake_mps.notes) == ["cpu torch.float32", "cpu torch.float64", "mps:0 torch.float32"]
    assert "MPS does not support float64" in result.out
    assert NOTICE not in result.out


def test_through_other_fixtures_and_beside_marks(fake_mps):
    fake_mps.tests("""
        @pytest.fixture(scope="module")
        def model(device):
            faults.note(device)
        @pytest.mark.parametrize("n", [1])
        def test_a(n, dtype, device): pass
        def test_plain(): pass
        def test_b(device): pass
        @pytest.mark.parametrize("device", ["cpu"])
        def test_own(device): assert device == "cpu"
        @pytest.mark.parametrize("device", ["cpu"], indirect=True)
        def test_indirect(device): assert device.type == "cpu"
        def test_wide(model): pass
        def test_wide_again(model): pass
        @pytest.mark.mps_skip("too big")
        def test_skipped(): assert False
        @pytest.mark.mps_skip(reason="too big")
        @pytest.mark.parametrize("where", ["cpu", "mps:0"])
        def test_skipped_by_value(where): assert where == "cpu"
    """)
    result = fake_mps.run("--device=mps", "--strict-markers")
    assert list(result.outcomes.items()) == [
        ("test_a[mps-float32-1]", "pass"),
        ("test_plain", "pass"),
        ("test_b[mps]", "pass"),
        ("test_own[cpu]", "pass"),
        ("test_indirect[cpu]", "pass"),
        ("test_wide[mps]", "pass"),
        ("test_wide_again[mps]", "pass"),
        ("test_skipped", "skip"),
        ("test_skipped_by_value[cpu]", "pass"),
        ("test_skipped_by_value[mps:0]", "skip"),
    ], result
    assert fake_mps.notes == ["mps:0"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--device=msp"], "Did you mean 'mps'?"),
        (["--mps-device=gpu"], "Choose from: cpu, mps"),
        (["--device="], "has no value"),
        (["--device=mps", "--dtype=flaot32"], "Did you mean 'float32'?"),
        (["--mps-isolate=shard"], "--mps-isolate: invalid choice: 'shard'"),
        (["--mps-timeout=soon"], "invalid seconds value: 'soon'"),
        (["--mps-timeout=nan"], "not a number of seconds"),
        (["--mps-retries=-1"], "not a count"),
        (["--mps-shard=3/2"], "not a shard"),
        (["--device=mps", "-o", "mps_start=frok"], "mps_start: invalid choice: 'frok'"),
        (["--device=mps", "-o", "mps_emulate=maybe"], "mps_emulate: invalid choice: 'maybe'"),
        (["--mps-report= "], "--mps-report: it has no value"),
        (["--mps-results=faults.py/results.jsonl"], "cannot write the results"),
        (["--mps-results=mps-known-failures.txt"], "would overwrite the manifest"),
        (["--mps-update", "--mps-manifest=/dev/null/list.txt"], "cannot write the manifest"),
    ],
)
def test_bad_options(fake_mps, args, words):
    fake_mps.tests(USES_BOTH)
    fake_mps.pytest(*args).refused(words)
    assert not fake_mps.notes


@pytest.mark.skipif(pytest.version_tuple[0] < 9, reason="pytest 9 added typed TOML")
def test_typed_toml_values(fake_mps):
    (fake_mps.folder / "pytest.ini").unlink()
    fake_mps.write("pyproject.toml", '[tool.pytest]\nmps_device = ["mps"]\nmps_timeout = 0.3\nmps_strict = false\n')
    fake_mps.tests("def test_it(device): faults.hang()")
    assert fake_mps.run().records["test_it[mps]"]["ending"] == "no result after 0.3 s"


@pytest.mark.parametrize(
    ("state", "cause"), [("absent", "is_available() is False"), ("garbage", "gave 0"), ("aborts", "SIGABRT")]
)
@pytest.mark.slow
def test_an_unusable_device_stops_the_run_but_all_leaves_it_out(fake_mps, mode, state, cause):
    fake_mps.tests(USES_BOTH)
    fake_mps.run(*mode, "--device=cpu,mps", FAKE_MPS=state).refused("'mps' is not usable", cause)
    assert not fake_mps.notes
    assert list(fake_mps.run(*mode, "--device=all", FAKE_MPS=state).outcomes) == ["test_x[cpu-float32]"]


def test_a_conftest_may_set_what_the_device_needs(fake_mps):
    fake_mps.write("conftest.py", "import os\nos.environ['FAKE_MPS'] = 'fine'")
    fake_mps.tests(USES_BOTH)
    assert fake_mps.run("--device=mps", FAKE_MPS="absent").counts == {"passed": 1}


def test_a_late_error_lands_on_the_phase_that_queued_it(fake_mps, start):
    fake_mps.tests("""
        import torch
        def queue(): torch.mps.queued_error = IndexError("late")
        @pytest.fixture
        def early(): queue()
        @pytest.fixture
        def last():
            yield
            queue()
        def test_setup(early): pass
        def test_call(): queue()
        def test_teardown(last): pass
        def test_fails_too(): queue(); assert False
        def test_innocent(): pass
    """)
    records = fake_mps.run("--device=mps", start).records.values()
    assert [(record.get("exception"), record["phase"]) for record in records] == [
        ("IndexError", "setup"),
        ("IndexError", "call"),
        ("IndexError", "teardown"),
        ("AssertionError", "call"),
        (None, "call"),
    ]


def test_default_device(fake_mps, start):
    fake_mps.tests("""
        import torch, unittest
        class TestIt(unittest.TestCase):
            def test_it(self): assert torch.default_device == "mps:0"
    """)
    assert NOTICE in fake_mps.run("--device=mps", start).out
    fake_mps.write(
        "conftest.py", "import faults, torch\ndef pytest_sessionfinish(): faults.note(str(torch.default_device))"
    )
    result = fake_mps.run("--device=mps", "--mps-default-device", start)
    assert (result.code, fake_mps.notes) == (0, ["None"])
    assert NOTICE not in result.out


@pytest.mark.parametrize("loader", ["conftest", "plugin"])
@pytest.mark.parametrize(("option", "before", "after"), [("on", "0", "1"), ("off", "1", "0")])
def test_fallback_is_set_before_torch_loads(fake_mps, mode, loader, option, before, after):
    fake_mps.write(f"{loader}.py", "import torch")
    fake_mps.tests(f"import torch\ndef test_it(): assert torch.FALLBACK_AT_LOAD == {after!r}")
    args = ["-p", "plugin"] if loader == "plugin" else []
    result = fake_mps.run(*mode, *args, f"--mps-fallback={option}", PYTORCH_ENABLE_MPS_FALLBACK=before)
    assert result.code == 0, result
    assert result.lines[0]["environment"]["fallback"] == option


# A conftest for each way in which real suites own the option, and the test's id under it.
OWN_OPTIONS = {
    "other-names": (
        """
        def pytest_addoption(parser):
            parser.addoption("--device", default=os.environ.get("SUITE_DEVICE", "cpu"))
            parser.addoption("--dtype", default="float32")
        def pytest_generate_tests(metafunc):
            metafunc.parametrize("device_name", metafunc.config.getoption("--device").split(","))
        @pytest.fixture
        def device(device_name): return torch.device(device_name)
        """,
        "test_it[mps]",
    ),
    "raw-string": (
        """
        def pytest_addoption(parser): parser.addoption("--device", default="cpu")
        def pytest_generate_tests(metafunc): metafunc.parametrize("device", [metafunc.config.option.device])
        """,
        "test_it[mps]",
    ),
    "last-hook": (
        """
        def pytest_addoption(parser): parser.addoption("--device", default="cpu")
        @pytest.hookimpl(trylast=True)
        def pytest_generate_tests(metafunc): metafunc.parametrize("device", [metafunc.config.option.device])
        """,
        "test_it[mps]",
    ),
    "typed": (
        """
        def pytest_addoption(parser): parser.addoption("--device", default="cpu", type=torch.device, dest="where")
        @pytest.fixture(scope="session")
        def device(pytestconfig):
            assert isinstance(pytestconfig.option.where, torch.device)
            return pytestconfig.option.where
        """,
        "test_it",
    ),
    "append": (
        """
        def pytest_addoption(parser): parser.addoption("--device", action="append", choices=["cpu", "mps"])
        @pytest.fixture
        def device(pytestconfig):
            (only,) = pytestconfig.getoption("device")
            return only
        """,
        "test_it",
    ),
    "option-only": ('def pytest_addoption(parser): parser.addoption("--device", default="both")', "test_it[mps]"),
}
WANTS_MPS = "def test_it(device):\n    assert str(device).startswith('mps')\n    faults.abort()"


def own_option(suite, form, folder):
    suite.write(f"{folder}/conftest.py", "import os, pytest, torch\n" + dedent(OWN_OPTIONS[form][0]))
    suite.tests(WANTS_MPS, f"{folder}/test_it.py")
    return OWN_OPTIONS[form][1]


@pytest.mark.parametrize("folder", [".", "tests", "pkg/tests"])
@pytest.mark.parametrize("form", OWN_OPTIONS)
@pytest.mark.slow
def test_a_suites_own_option_stands(fake_mps, start, form, folder):
    name = own_option(fake_mps, form, folder)
    result = fake_mps.run("--device", "mps", start)
    assert result.outcomes == {name: "crash"}, result
    assert result.lines[0]["environment"]["device"] == "mps"


def test_a_late_conftest_gets_the_value_under_xdist(fake_mps):
    own_option(fake_mps, "typed", "pkg/tests")
    assert fake_mps.run("--device=mps", "-p", "xdist", "-n", "2").outcomes == {"test_it": "crash"}


def test_a_default_from_the_environment_switches_us_on(fake_mps):
    own_option(fake_mps, "other-names", ".")
    fake_mps.tests("faults.abort()", "test_import.py")
    result = fake_mps.pytest(SUITE_DEVICE="mps")
    assert result.counts == {"failed": 1, "error": 1}
    assert "test_it[mps]  crash in call" in result.out


def test_our_spelling_leaves_the_suites_option_alone(fake_mps):
    own_option(fake_mps, "other-names", ".")
    result = fake_mps.run("--mps-device=mps")
    assert result.outcomes == {"test_it[cpu]": "fail"}
    assert result.records["test_it[cpu]"]["environment"]["device"] == "cpu"
    assert NOTICE in result.out


@pytest.mark.parametrize(("options", "value"), [("", "iPhone 13"), (", action='append', type=int", "0")])
@pytest.mark.parametrize("order", ["-p phone -p mps", "-p mps -p phone"])
def test_a_value_that_is_no_torch_device_leaves_us_inactive(suite, options, value, order):
    plugin = f"""
        def pytest_addoption(parser): parser.addoption("--device"{options})
        @pytest.fixture
        def device(pytestconfig): return pytestconfig.option.device
    """
    suite.tests(plugin, "phone.py")
    suite.tests(f"def test_it(device): assert {value!r} in str(device)")
    result = suite.pytest("-v", f"--device={value}", PYTEST_ADDOPTS=order)
    assert "test_it PASSED" in result.out, result
    assert not active(result)


def test_a_tests_device_comes_from_its_parameter_values(fake_mps):
    fake_mps.tests("""
        import torch
        @pytest.fixture(params=[torch.device("cpu"), torch.device("mps:0")])
        def device(request): return request.param
        def test_fixture(device): assert device.type == "cpu"
        @pytest.mark.parametrize("where, kind", [("cpu", torch.float16), ("mps", torch.float16)], ids=["mps", "x"])
        def test_strings(where, kind): assert where == "cpu"
        def test_global(): assert False
    """)
    fake_mps.known(
        "test_it.py::test_fixture fail\ntest_it.py::test_strings fail if dtype=half\ntest_it.py::test_global fail"
    )
    result = fake_mps.run("--device=mps")
    assert result.counts == {"passed": 2, "xfailed": 3}, result
    assert [record["expected"] for record in result.records.values()] == ["pass", "fail", "pass", "fail", "fail"]
    assert NOTICE not in result.out


def test_testpaths_hold_when_the_value_follows_a_space(fake_mps):
    fake_mps.write("pytest.ini", "[pytest]\ntestpaths = pkg/tests")
    fake_mps.write(
        "pkg/tests/conftest.py", "def pytest_addoption(parser): parser.addoption('--slow', action='store_true')"
    )
    fake_mps.tests(USES_BOTH, "pkg/tests/test_it.py")
    assert fake_mps.pytest("--device", "mps", "--slow").counts == {"passed": 1}


def test_doctor(fake_mps):
    result = fake_mps.cli("doctor")
    assert result.code == 0
    for words in ("pytest-mps 0.", "torch 2.13.0", "device mps: usable (Fake GPU)", "cuda: not usable", "start method"):
        assert words in result.out
