"""Long and unlucky runs: growing memory, fixtures that always die, and a full disk."""

import shlex
import subprocess
import sys

import pytest

HOARD = """
    import mmap
    kept = []
    def hoard(megabytes):
        kept.append(mmap.mmap(-1, megabytes * 2**20))
        kept[-1][::4096] = b"x" * (megabytes * 256)
    @pytest.fixture(scope="session", autouse=True)
    def wide():
        hoard(int(os.environ.get("FIXTURE_NEEDS", 1)))
        yield
        faults.note(f"down {os.getpid()}")
    @pytest.fixture
    def grow(n):
        if n == 0: hoard(150)
        if n == 3: hoard(150); kept.pop().close()
"""


def three_files(suite, conftest):
    """Tests 0 to 5, two in each file."""
    suite.tests(conftest, "conftest.py")
    for first in (0, 2, 4):
        test = "def test_it(n, grow): faults.note(f'{n} {os.getpid()}')"
        suite.tests(f"@pytest.mark.parametrize('n', [{first}, {first + 1}])\n{test}", f"test_{first}.py")


def children(suite):
    """What each child noted, in order."""
    found = {}
    for word, pid in map(str.split, suite.notes):
        found.setdefault(pid, []).append(word)
    return [" ".join(words) for words in found.values()]


def test_a_process_that_holds_too_much_is_replaced_between_files(suite, start):
    three_files(suite, HOARD)
    result = suite.run(start, "--mps-max-memory=140 MiB")
    assert (result.code, result.counts) == (0, {"passed": 6}), result
    assert children(suite) == ["0 1 down", "2 3 4 5 down"]
    assert "replaced once for holding over 140 MiB" in result.out


@pytest.mark.parametrize("args", [["--mps-max-memory=0"], []], ids=["none", "default"])
def test_a_process_under_the_limit_stays(suite, args):
    three_files(suite, HOARD)
    suite.run(*args)
    assert children(suite) == ["0 1 2 3 4 5 down"]


def test_memory_that_every_process_needs_causes_no_restart_loop(suite):
    three_files(suite, HOARD)
    result = suite.run("-o", "mps_max_memory=.1g", FIXTURE_NEEDS="150")
    assert children(suite) == ["0 1 down", "2 3 4 5 down"]
    assert "kept until it grew further" in result.out


def test_device_memory_counts(fake_mps):
    three_files(fake_mps, "import torch\n@pytest.fixture\ndef grow(device): torch.mps.held += 2**30")
    assert fake_mps.run("--device=mps", "--mps-max-memory=2.5GB").counts == {"passed": 6}
    assert children(fake_mps) == ["0 1 2 3", "4 5"]


def test_without_a_limit_the_cache_is_freed_under_pressure(fake_mps):
    fake_mps.tests("""
        import psutil, torch
        STEP = psutil.virtual_memory().total // 11
        @pytest.mark.parametrize("n", range(7))
        def test_it(n, device):
            faults.note(f"{torch.mps.cached // STEP} {os.getpid()}")
            torch.mps.cached += STEP
    """)
    assert fake_mps.run("--device=mps").counts == {"passed": 7}
    assert children(fake_mps) == ["0 1 2 3 4 0 1"]


def test_a_crash_that_looks_like_lack_of_memory_names_the_option(suite):
    suite.tests("def test_it(): faults.kill()")
    assert "1 test may have run out of memory. Set --mps-max-memory" in suite.run().out


@pytest.mark.parametrize("size", ["3", "-1GB", "lots", "1e9GB", "3 GBs"])
def test_a_bad_size_is_refused(suite, size):
    suite.run(f"--mps-max-memory={size}").refused("--mps-max-memory", "3GB")


DEADLY = """
    @pytest.fixture(scope={scope!r}, name="gpu")
    def make_gpu(request):
        faults.note("fixture")
        {body}
    def test_spared(): pass
    @pytest.mark.parametrize("n", range({doomed}))
    def test_doomed(gpu, n): faults.note("call")
    @pytest.mark.parametrize("n", range({others}))
    def test_other(n): pass
"""


@pytest.mark.parametrize(
    ("scope", "body", "how", "deaths"),
    [
        ("function", "faults.abort()", "spawn", 5),
        ("session", "faults.abort()", "fork", 5),
        ("module", "faults.exit0()", "fork", 5),
        ("function", "yield; faults.segfault()", "fork", 5),
        ("session", "faults.hang()", "fork", 2),
    ],
)
@pytest.mark.slow
def test_a_fixture_that_kills_every_test_stops_the_run(suite, scope, body, how, deaths):
    suite.tests(DEADLY.format(scope=scope, body=body, doomed=500, others=1))
    result = suite.run(f"--mps-start={how}", f"--mps-timeout={0.5 if 'hang' in body else 60}")
    assert (result.code, result.counts["error"]) == (3, deaths), result
    assert "of the fixture 'gpu' ended in" in result.out
    assert suite.notes.count("fixture") == deaths + 3
    assert suite.notes.count("call") == (deaths if "yield" in body else 0)


def test_a_fixture_that_has_worked_is_given_longer(suite):
    suite.tests(DEADLY.format(scope="function", body="faults.times('up') == 1 or faults.abort()", doomed=500, others=1))
    result = suite.run()
    assert (result.code, result.counts) == (3, {"passed": 2, "error": 15}), result


def test_such_a_fixture_stops_xdist_and_leaves_the_manifest_alone(suite):
    suite.tests(DEADLY.format(scope="session", body="faults.abort()", doomed=500, others=1))
    result = suite.run("-p", "xdist", "-n", "2", "--mps-update")
    assert result.code == 3, result
    assert "of the fixture 'gpu' ended in SIGABRT" in result.out
    assert len(suite.notes) < 50
    assert not suite.manifest.exists()


@pytest.mark.parametrize(
    ("body", "doomed", "others", "deaths"),
    [
        ("request.node.callspec.params['n'] > 9 or faults.abort()", 40, 1, 10),
        ("faults.abort()", 30, 40, 30),
        ("faults.abort()", 12, 1, 12),
    ],
    ids=["for some parameters", "for a minority", "for a few"],
)
def test_a_fixture_that_kills_only_some_tests_does_not(suite, body, doomed, others, deaths):
    suite.tests(DEADLY.format(scope="function", body=body, doomed=doomed, others=others))
    result = suite.run()
    assert (result.code, result.counts) == (1, {"error": deaths, "passed": doomed - deaths + others + 1}), result
    assert suite.notes.count("call") == doomed - deaths


def can_mount():
    trial = "unshare -rm mount -t tmpfs small /mnt"
    return subprocess.run(trial, shell=True, capture_output=True).returncode == 0


FILLS_THE_DISK = """
    def fill():
        with open(os.path.join(os.environ["TMPDIR"], "filler"), "ab", buffering=0) as file:
            try:
                while True: file.write(b"x" * 4096)
            except OSError: pass
    if os.environ["WHEN"] == "import": fill()
    def test_first(): os.environ["WHEN"] == "import" or fill()
    @pytest.mark.parametrize("n", range(200))
    def test_later(n, tmp_path):
        faults.note(n)
        if os.environ["WHEN"] == "crash": fill(); faults.abort()
        if os.environ["WHEN"] == "print": print("x" * 10**5)
        (tmp_path / "file").write_text("x")
"""


@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
@pytest.mark.parametrize(
    ("when", "how"), [("import", "fork"), ("import", "spawn"), ("write", "spawn"), ("print", "fork"), ("crash", "fork")]
)
def test_a_full_disk_stops_the_run_and_blames_no_test(suite, when, how):
    suite.tests(FILLS_THE_DISK)
    command = [sys.executable, "-m", "pytest", f"--mps-start={how}", "--mps-update", "--mps-results=results.jsonl"]
    script = f'mount -t tmpfs -o size=1m small "$TMPDIR" && exec {shlex.join(command)}'
    result = suite.finish(suite.start("-rm", "sh", "-c", script, program="unshare", WHEN=when))
    assert result.code == 3, result
    assert f"The disk that holds {suite.temp} is full" in result.out, result.out
    assert "Traceback" not in result.out
    assert set(result.outcomes.values()) <= {"pass"}
    assert len(suite.notes) <= 1
    assert not suite.manifest.exists()
