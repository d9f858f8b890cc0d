"""What an update concludes, as pure functions: examples first, then properties."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from pytest_mps.manifest import text
from pytest_mps.manifest.entries import Manifest
from pytest_mps.manifest.matching import Expectations
from pytest_mps.manifest.update import Run, retire, unexplained, update
from pytest_mps.model.environment import Environment
from pytest_mps.model.records import Record
from pytest_mps.report.combining import runs_of
from pytest_mps.report.results import Results

CI = Environment("mps", "virtual", "2.13", "15", "off")
NEWER = CI._replace(torch="2.14")
LAPTOP = Environment("mps", "physical", "2.12", "26", "off")
EMULATED = Environment("mps", "emulated", "2.13", "", "off")
CUDA = Environment("cuda", "physical", "2.13", "", "off")
ENVIRONMENTS = [CI, NEWER, LAPTOP, EMULATED, CUDA, CI._replace(fallback="on")]


def seen(nodeid, observed, env=CI, confirmation="confirmed", alone=(), **facts):
    outcome, _, exception = observed.partition(":")
    return Record(nodeid, outcome, env, "float32", exception=exception, **facts).with_confirmation(
        status=confirmation, alone=alone
    )


def run_of(env, outcomes, whole=False):
    return Run(env, [seen(nodeid, observed, env) for nodeid, observed in outcomes.items()], whole, (env.device,))


def after(typed, *runs, **options):
    manifest = text.parse(typed)
    for run in runs:
        manifest = text.parse(text.render(update(manifest, [run], **options)))
    return [line for line in text.render(manifest).splitlines()[1:] if line]


def test_conditions_only_where_environments_disagree_with_the_preferred_key():
    ci = run_of(CI, {"both": "crash", "ci": "crash", "differs": "crash"})
    laptop = run_of(LAPTOP, {"both": "crash", "ci": "pass", "differs": "fail:KeyError"})
    assert after("", ci, laptop)[2:] == [
        "both  crash  # auto: crash",
        "ci  crash  if gpu=virtual  # auto: crash",
        "differs  fail:KeyError  if gpu=physical  # auto: fail",
        "differs  crash  if gpu=virtual  # auto: crash",
    ]
    agreed = run_of(LAPTOP, {"ci": "crash", "differs": "crash"})
    assert not any(" if " in line for line in after("", ci, laptop, agreed))


def test_an_upgrade_replaces_the_older_environment_only_after_a_whole_run():
    old = run_of(CI, {"fixed": "crash", "skipped": "crash"})
    new = run_of(NEWER, {"fixed": "pass", "skipped": "skip"}, whole=True)
    replaced = [f"@env {NEWER}", "skipped  crash  # auto: crash"]
    both = [f"@env {CI}", f"@env {NEWER}", "fixed  crash  if torch=2.13  # auto: crash", replaced[1]]
    assert after("", old, new) == replaced
    assert after("", old, new, keep_environments=True) == after("", old, replace(new, whole=False)) == both
    assert len(update(update(Manifest(), [old]), [old, new]).environments) == 2
    assert text.render(retire(text.parse("\n".join(both)), [CI])) == text.render(text.parse("\n".join(replaced)))
    assert len(after("", new, replace(old, whole=True))) == 4, "a downgrade replaces nothing"


def test_emulation_never_speaks_for_real_hardware():
    lines = after("imported crash", run_of(EMULATED, {"imported": "pass", "double": "fail:TypeError"}))
    real = Expectations(text.parse("\n".join(lines)))
    assert (real.of("imported", CI).text, real.of("double", CI).text) == ("crash", "pass")
    assert (real.of("imported", EMULATED).text, real.of("double", EMULATED).text) == ("pass", "fail:TypeError")


def test_flaky_entries_stay_and_grow():
    flaky = Run(CI, [seen("t", "crash", confirmation="flaky", alone=("pass", "pass"))])
    assert after("", flaky, run_of(CI, {"t": "pass"}))[1].startswith("t  pass|crash")
    assert after("", flaky, run_of(CI, {"t": "timeout"}))[1].startswith("t  pass|crash|timeout")


def test_unconfirmed_changes_are_listed_and_not_applied():
    run = Run(CI, [seen("new", "crash", confirmation=""), seen("old", "pass", confirmation="")])
    assert after("old crash", run)[1:] == ["old  crash"]
    assert len(unexplained(text.parse("old crash"), [run])) == 2


def test_a_note_is_kept_while_its_cause_holds():
    typed = f"@env {CI}\nt crash # auto: SIGABRT in aten::conv"
    assert after(typed, Run(CI, [seen("t", "crash", signal="SIGABRT")]))[1].endswith("SIGABRT in aten::conv")
    assert after(typed, Run(CI, [seen("t", "crash", signal="SIGSEGV")]))[1].endswith("# auto: SIGSEGV")


def test_peoples_words_survive_their_entry():
    typed = "# why\na crash # see the tracker\nb crash # mine\nc.py crash\nd skip"
    run = run_of(CI, {"a": "pass", "b": "timeout", "c.py::x": "pass", "c.py::y": "fail", "c.py::z": "crash"})
    assert after(typed, run)[1:] == [
        "# why",
        "# No longer listed: a  crash  # see the tracker",
        "b  timeout  # mine",
        "c.py  crash",
        "c.py::y  fail  # auto: fail",
        "d  skip",
    ]


def test_a_new_device_leaves_the_ids_that_it_lacks_alone():
    lines = after("", run_of(CI, {"t[mps]": "crash", "shared": "crash"}), run_of(CUDA, {"shared": "pass"}))
    assert lines[2:] == ["shared  crash  if device=mps  # auto: crash", "t[mps]  crash  # auto: crash"]


IDS = [f"{file}.py::{name}" for file in "ab" for name in ("x", "y[1]", "y[2]")]
OBSERVED = st.sampled_from(["pass", "pass", "skip", "crash", "timeout", "fail", "fail:KeyError", "fail:TypeError"])
OUTCOMES = st.dictionaries(st.sampled_from(IDS), OBSERVED, min_size=1)
RUNS = st.builds(run_of, st.sampled_from(ENVIRONMENTS), OUTCOMES, st.booleans())
HUMAN_LINES = [
    "# comment-one\na.py::x  crash  # note-one",
    "a.py::y  fail  # note-two",
    "# comment-two\nb.py  timeout  if torch>=2.13",
    "b.py::y[1]  pass|crash  if gpu=virtual  # note-three",
    "b.py::y[2]  skip  if fallback=on",
    "a.py::y[2]  fail:OSError  if dtype=float16",
    "a.py::y[1]  fail:OSError  if dtype=float32",
    "b.py::x  isolate",
]


@st.composite
def manifests(draw):
    manifest = text.parse("\n".join(draw(st.lists(st.sampled_from(HUMAN_LINES), unique=True))))
    for run in draw(st.lists(RUNS, max_size=4)):
        manifest = text.parse(text.render(update(manifest, [as_run_under(manifest, run)])))
    return manifest


def as_run_under(manifest, run):
    """A test that the manifest skips does not run."""
    expected = Expectations(manifest)
    skips = {r.nodeid for r in run.records if expected.of(r.nodeid, run.environment, r.dtype).text == "skip"}
    return replace(run, records=[r._replace(outcome="skip") if r.nodeid in skips else r for r in run.records])


def expectations_of(manifest, env, ids=IDS):
    expected = Expectations(manifest)
    return [expected.of(nodeid, env, "float32").text for nodeid in ids]


@given(manifests(), RUNS)
def test_an_update_explains_its_run_and_is_idempotent(manifest, run):
    run = as_run_under(manifest, run)
    once = text.parse(text.render(update(manifest, [run])))
    assert unexplained(once, [as_run_under(once, run)]) == []
    assert text.render(update(once, [as_run_under(once, run)])) == text.render(once)


@given(manifests(), RUNS)
def test_an_update_leaves_other_environments_and_human_text_alone(manifest, run):
    updated = text.parse(text.render(update(manifest, [as_run_under(manifest, run)])))
    for other in (manifest.environments.keys() & updated.environments.keys()) - {run.environment}:
        assert expectations_of(updated, other) == expectations_of(manifest, other)
    if run.environment in manifest.environments:
        unrun = sorted(set(IDS) - {record.nodeid for record in run.records if record.outcome != "skip"})
        assert expectations_of(updated, run.environment, unrun) == expectations_of(manifest, run.environment, unrun)
    before, now = text.render(manifest), text.render(updated)
    assert all(word in now for word in before.split() if word.startswith(("comment-", "note-")))
    kept = [entry for entry in manifest.entries if entry.target not in IDS or entry.is_instruction]
    assert {entry[:4] for entry in kept} <= {entry[:4] for entry in updated.entries}


@given(manifests(), st.dictionaries(st.sampled_from(ENVIRONMENTS), OUTCOMES, min_size=1, max_size=3), st.randoms())
def test_shards_merged_in_any_order_equal_whole_runs(manifest, matrix, random):
    runs = [as_run_under(manifest, run_of(env, outcomes, whole=True)) for env, outcomes in matrix.items()]
    shards = []
    for run in runs:
        own = [Results("", run.environment, run.devices, shard=(n, 3), finished=True, whole=True) for n in (1, 2, 3)]
        for record in run.records:
            random.choice(own).records.append(record)
        shards += own
    random.shuffle(shards)
    assert text.render(update(manifest, runs_of(shards))) == text.render(update(manifest, runs))


@given(st.lists(OUTCOMES, min_size=11, max_size=11))
def test_ten_upgrades_leave_one_environment(history):
    runs = [run_of(CI._replace(torch=f"2.{5 + n}"), {**seen, "c": "pass"}, True) for n, seen in enumerate(history)]
    lines = after("", *runs)
    assert [line for line in lines if line.startswith("@env")] == [f"@env {runs[-1].environment}"]
    assert not any(" if " in line for line in lines)
