"""The command that a report gives for running a test again."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_mps.model.environment import Environment
from pytest_mps.model.records import Record
from pytest_mps.model.run_info import Command
from pytest_mps.report.rerun import rerun_commands

CUDA, HERE = Environment("cuda"), Command((), "/work", "/work")


def words(nodeid, command=HERE, environment=CUDA):
    return shlex.split(next(iter(rerun_commands(Record(nodeid, "pass", environment), command, audit=False).values())))


@pytest.mark.parametrize(
    ("nodeid", "command", "target"),
    [
        ("a.py::<import>", HERE, "a.py"),
        ("a.py::test[<function f at <address>>~2]", HERE, "a.py::test"),
        ("a.py::test[<object object at 0x7f9f12345678>]", HERE, "a.py::test"),
        ("a.py::test[two\nlines]", HERE, "a.py::test"),
        ("-a.py::test", HERE, "./-a.py::test"),
        ("tests/a.py::test[x/../y]", Command((), "/work", "/work/package"), "package/tests/a.py::test[x/../y]"),
        ("tests/a.py::test", Command((), "/work/tests", "/work"), "a.py::test"),
    ],
)
def test_the_target_is_one_that_pytest_takes(nodeid, command, target):
    assert words(nodeid, command) == ["pytest", target]


@given(st.text(st.characters(categories=("L", "N", "P", "S")) | st.just(" ")))
def test_an_id_stays_one_word(parameter):
    assert words(f"a.py::test[{parameter}]") == ["pytest", f"a.py::test[{parameter}]"]


def test_what_came_from_the_machine_becomes_an_option():
    environment = Environment("mps", "emulated", fallback="on")
    assert words("a.py::test", environment=environment)[2:] == ["--mps-emulate", "--mps-fallback=on"]
