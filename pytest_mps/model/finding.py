"""A place in the source at which something fails, or will fail on a Mac."""

from collections.abc import Iterable
from types import UnionType
from typing import Any, NamedTuple

from pytest_mps.model.releases import NEWEST, Release

LIBRARY, TEST, DEPENDENCY = "library", "test", "dependency"
# Who has found it: the lint, in the source alone, or a run.
LINT, RUN = "lint", "run"
UNUSED_IGNORE = "unused-ignore"
PROVED, UNPROVED, LEFT_OUT = "proved", "unproved", "left out"
# A slip of the shell must not make a patch overwrite a source file.
PATCH_SUFFIXES = (".patch", ".diff")
BASELINE_NAME = "mps-known-findings.txt"


class Span(NamedTuple):
    """A stretch of source. Lines and columns count from 1, the end column is exclusive, and 0 is unknown."""

    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0


class Related(NamedTuple):
    """Another line that has a part in a finding, such as the one that made a tensor."""

    path: str
    line: int
    # What happens there, as the start of a sentence: "The CPU tensor comes from".
    what: str
    source: str = ""
    # As for a finding.
    devices: tuple[str, ...] = ()
    statement: str = ""
    statement_line: int = 0


class Edit(NamedTuple):
    """New text for a span of a file."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    text: str


class Remedy(NamedTuple):
    """What the patch does about a finding."""

    # PROVED, UNPROVED or LEFT_OUT.
    status: str
    note: str
    diff: str = ""
    edits: tuple[Edit, ...] = ()

    @property
    def summary(self) -> str:
        return f"{'Not in the patch' if self.status == LEFT_OUT else f'In the patch, {self.status}'}. {self.note}"


class Finding(NamedTuple):
    """One cause on one line."""

    # Relative to the rootdir, or for a dependency to the folder that it is installed in.
    path: str
    line: int
    # Whose line it is: LIBRARY, TEST or DEPENDENCY.
    role: str
    source: str = ""
    # The rule, a name in `kinds.KINDS`.
    kind: str = ""
    op: str = ""
    # What goes wrong in this case.
    note: str = ""
    # Its statement is marked `# mps: ignore`.
    ignored: bool = False
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    # The qualified name of the function around it, or "<module>".
    function: str = ""
    origins: tuple[Related, ...] = ()
    # What to write, if this case has better advice than its kind.
    fix: str = ""
    finder: str = ""
    # The lint cannot be sure of it.
    suspicion: bool = False
    # The baseline lists it, or the manifest lists every test that fails at it.
    known: bool = False
    # The known releases of torch in which it holds. Empty if it does not depend on them.
    releases: tuple[str, ...] = ()
    # For a patch: expressions that gave the device at this line, those that were CPU tensors, and whether the tensor
    # that met the device was float64.
    devices: tuple[str, ...] = ()
    on_cpu: tuple[str, ...] = ()
    is_float64: bool = False
    # The whole statement and its first line, if it has more lines than `source`.
    statement: str = ""
    statement_line: int = 0
    remedy: Remedy | None = None

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def headline(self) -> str:
        return f"{self.kind} at {self.place}{', which is ignored' if self.ignored else ''}"

    @property
    def identity(self) -> tuple[str, int, str]:
        return self.path, self.line, self.kind

    @property
    def lines(self) -> list[tuple[str, int]]:
        """Its own path and line, and those of its origins."""
        return [(self.path, self.line), *((origin.path, origin.line) for origin in self.origins)]

    @property
    def breaks_library(self) -> bool:
        """Whether it is sure to break the library. A fall back to the CPU works, and the user has asked for it."""
        is_harmless = self.ignored or self.suspicion or self.kind in ("cpu-fallback", UNUSED_IGNORE)
        return self.role == LIBRARY and not is_harmless

    @property
    def is_new(self) -> bool:
        """Whether it fails an audit or the lint."""
        return self.breaks_library and not self.known

    def joined_with(self, other: "Finding") -> "Finding":
        """Return one finding for two of one identity. It holds wherever either does, with the newer one's cause."""
        releases = tuple(dict.fromkeys((*self.releases, *other.releases))) if self.releases and other.releases else ()
        kept = max(self, other, key=lambda one: (not one.suspicion, max(map(Release.of, one.releases), default=NEWEST)))
        kept = kept._replace(known=self.known and other.known)
        # A suspicion adds no release to what is certain.
        return kept._replace(releases=releases) if self.suspicion == other.suspicion else kept

    def to_json(self) -> dict[str, Any]:
        """Return what a result file holds of it. The tensors at hand matter only while a patch is made."""
        origins = [origin._replace(devices=())._asdict() for origin in self.origins]
        data = self._replace(devices=(), on_cpu=(), is_float64=False)._asdict()
        data["origins"] = [_without_blanks(origin) for origin in origins]
        if self.remedy:
            data["remedy"] = self.remedy._asdict() | {"edits": [edit._asdict() for edit in self.remedy.edits]}
        return _without_blanks(data)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Finding":
        """Read a finding. Raises ValueError or TypeError unless a run could have written it."""
        origins = tuple(checked(Related, origin) for origin in data.get("origins", ()))
        if remedy := data.get("remedy"):
            remedy = checked(Remedy, {**remedy, "edits": tuple(checked(Edit, edit) for edit in remedy["edits"])})
        releases = tuple(map(str, data.get("releases", ())))
        finding: Finding = checked(cls, {**data, "origins": origins, "releases": releases, "remedy": remedy})
        return finding


def _without_blanks(data: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if value or name == "line"}


def joined(findings: Iterable[Finding]) -> list[Finding]:
    """Return one finding for each identity."""
    known: dict[tuple[str, int, str], Finding] = {}
    for finding in findings:
        known[finding.identity] = known.get(finding.identity, finding).joined_with(finding)
    return list(known.values())


def checked(kind: Any, data: dict[str, Any]) -> Any:
    """Make a named tuple from the keys that it knows. Raises ValueError if a value has the wrong type."""
    made = kind(**{name: value for name, value in data.items() if name in kind.__annotations__})
    for name, wanted in kind.__annotations__.items():
        allowed = wanted.__args__ if isinstance(wanted, UnionType) else [getattr(wanted, "__origin__", wanted)]
        if type(getattr(made, name)) not in allowed:
            raise ValueError(f"{name!r} has the wrong type")
    return made
