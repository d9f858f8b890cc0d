"""What a supervisor and its child say to each other."""

from typing import Any, NamedTuple


class ItemKey(NamedTuple):
    """Finds a test in another process, even if its id is random."""

    nodeid: str
    function: str = ""
    ordinal: int = 0
    siblings: int = 0
    checksum: int = 0


class Limits(NamedTuple):
    """Seconds for the whole test and for its call alone; 0 is no limit."""

    total: float = 0
    call: float = 0


class Job(NamedTuple):
    nodeid: str
    key: ItemKey
    limits: Limits
    # Fixtures that this test shares with that one stay up.
    next_key: ItemKey | None = None
    # Even a pass may stop the run or need reruns, so the child must not go on unasked.
    pause_after: bool = False
    # A failure may turn out to be an xfail, so it does not count towards --maxfail.
    excused: bool = False
    # Arguments for the child's `prepare` duty, which is called before the test if there are any.
    preparation: tuple[str, ...] = ()
    # Set the test up and tear it down, without calling it.
    fixtures_only: bool = False


# From the supervisor.


class Go(NamedTuple):
    """What a spawned child needs before it configures itself."""

    options: dict[str, Any]
    workerinput: dict[str, Any] | None
    shared: dict[str, Any]


class Begin(NamedTuple):
    base_temp: str
    log_file: str
    junit_family: str


class Run(NamedTuple):
    """The child works through `jobs` unasked, and drops the rest as soon as one does not simply pass or skip."""

    jobs: list[Job]
    # Failures until --maxfail stops the run; 0 is no limit.
    failures_left: int
    check_health: bool
    # Bytes past which the child stops after a test; 0 is no limit.
    max_memory: int


class Stop(NamedTuple):
    pass


# From the child.


class Collected(NamedTuple):
    pass


class Unhealthy(NamedTuple):
    problem: str


class Started(NamedTuple):
    # Sizes of the child's console files, so that their content is shown in step with the reports.
    console: tuple[int, int]


class Phase(NamedTuple):
    name: str


class FixtureTeardown(NamedTuple):
    """A fixture wider than one test is being torn down; an empty id says that it is over."""

    fixture: str


class Report(NamedTuple):
    data: dict[str, Any]


class Warned(NamedTuple):
    text: str
    module: str
    category: str
    filename: str
    lineno: int
    when: str


class JunitProperty(NamedTuple):
    of_suite: bool
    name: str
    value: object


class TeardownError(NamedTuple):
    fixture: str
    text: str


class Done(NamedTuple):
    console: tuple[int, int]
    paused: bool
    spoiled: bool
    # The bytes in use, if they pass the limit.
    memory: int
    cpu_seconds: float
    should_fail: str
    should_stop: str


class Exited(NamedTuple):
    """A test called `pytest.exit()` or raised KeyboardInterrupt."""

    reason: str | None
    returncode: int | None = None


class Closed(NamedTuple):
    pass
