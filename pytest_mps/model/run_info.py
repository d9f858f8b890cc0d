"""What a run learns besides the outcomes of its tests."""

from dataclasses import dataclass, field
from typing import NamedTuple

MAX_SHARDS = 1000


class Fault(NamedTuple):
    """Something that went wrong outside any one test, so that it cannot be listed in the manifest."""

    nodeid: str
    outcome: str
    text: str

    @property
    def headline(self) -> str:
        """The line of `text` that says most: a crash's first, and a traceback's last."""
        return "".join(
            self.text.strip().splitlines()[:1] if self.outcome != "fail" else self.text.strip().splitlines()[-1:]
        )

    @property
    def identity(self) -> tuple[str, str]:
        """The same for a fault that several processes have, whose output may differ."""
        return self.nodeid, self.headline


class Stop(NamedTuple):
    """Why no further test can get a true outcome, and the run's exit code."""

    message: str
    code: int = 3


@dataclass(frozen=True)
class Scope:
    """How much of the suite a run took in."""

    # The folders and files that were asked for, relative to the rootdir.
    roots: tuple[str, ...] = ()
    # Whether tests were deselected or named one by one.
    narrowed: bool = False
    # Collectors that were skipped or failed, so that nothing is known of the tests under them.
    unread: tuple[str, ...] = ()
    # Whether any test takes its device from our fixture, or has it among its parameters.
    takes_device: bool = False
    # A checksum of how files were dealt to shards.
    dealing: str = ""


@dataclass(frozen=True)
class RunInfo:
    """What the process that ends a run, or an xdist worker, has to say about it."""

    scope: Scope = Scope()
    # The start method and the reason for it.
    start: str = ""
    notices: tuple[str, ...] = ()
    stop: Stop | None = None
    # Whether known crashes run ahead of the other tests, and so end no process that those share.
    runs_ahead: bool = True
    # The new target of each entry whose test has moved.
    moves: dict[str, str] = field(default_factory=dict)

    def merged(self, other: "RunInfo") -> "RunInfo":
        """Combine this with what another xdist worker has learned. All workers collect the same tests."""
        return RunInfo(
            scope=self.scope if self.scope.roots else other.scope,
            start=self.start or other.start,
            notices=tuple(dict.fromkeys((*self.notices, *other.notices))),
            stop=self.stop or other.stop,
            runs_ahead=self.runs_ahead and other.runs_ahead,
            moves=self.moves or other.moves,
        )


class Notes(NamedTuple):
    """What a run shows beyond the outcomes of single tests."""

    # The lines of entries that cover several tests, all of which have passed.
    passing: tuple[str, ...] = ()
    # The lines of entries that matched no test.
    unmatched: tuple[str, ...] = ()
    # A sentence for each environment that no `@env` line names.
    borrowed: tuple[str, ...] = ()
    # Each file that was skipped as a whole, which pytest counts as one skip, with the reason.
    skipped_files: tuple[str, ...] = ()
    # No test takes the device, so the run may never have used it.
    device_unused: bool = False
    # The words and numbers of pytest's last line.
    counts: tuple[tuple[str, int], ...] = ()


class Command(NamedTuple):
    """What it takes to run one of a run's tests again."""

    # Those that were typed, without paths and without those that write outputs.
    options: tuple[str, ...]
    # Where pytest was started, and what node ids are relative to.
    folder: str = ""
    rootdir: str = ""
    # It was started by `python -m pytest`, which lets tests import from that folder.
    as_module: bool = False
