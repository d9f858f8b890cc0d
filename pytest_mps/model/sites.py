"""The line of source at which something fails or crashes."""

from typing import Any, NamedTuple

LIBRARY, TEST, DEPENDENCY = "library", "test", "dependency"


class Site(NamedTuple):
    """One line, and what went wrong on it."""

    # Relative to the rootdir, or for a dependency to the folder that it is installed in.
    path: str
    line: int
    # Whose line it is: LIBRARY, TEST or DEPENDENCY.
    role: str
    source: str = ""
    kind: str = ""
    op: str = ""
    # What an audit knows besides, such as where a CPU tensor was made.
    note: str = ""
    # The line ends in `# mps: ignore`.
    ignored: bool = False

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def fails_an_audit(self) -> bool:
        """A fall back to the CPU works, and the user has asked for it."""
        return self.role == LIBRARY and not self.ignored and self.kind != "cpu-fallback"

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value or name == "line"}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Site":
        """Read a site. Raises ValueError or TypeError unless a run could have written it."""
        site = cls(**{name: value for name, value in data.items() if name in cls._fields})
        if any(type(getattr(site, name)) is not wanted for name, wanted in cls.__annotations__.items()):
            raise ValueError("a site has a value of the wrong type")
        return site
