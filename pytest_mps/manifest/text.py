"""A whole manifest: from text to a value and back."""

import re

from pytest_mps.manifest.entries import Entry, Manifest
from pytest_mps.manifest.syntax import format_entry, parse_entry, parse_environment
from pytest_mps.model.environment import Environment
from pytest_mps.model.errors import InputError, choices_hint
from pytest_mps.model.plaintext import without_colour

# Format 2 adds phases, and is written only to a file that names one.
FORMAT = 2
MAX_LINE_CHARS = 100_000
_CONFLICT_MARKER = re.compile(r"(<{7}|={7}|>{7}|\|{7})(\s|$)")


def has_conflict(text: str) -> bool:
    return any(_CONFLICT_MARKER.match(line.strip()) for line in text.split("\n"))


def parse(text: str, source: str = "manifest", merging: bool = False) -> Manifest:
    """Read a manifest. With `merging`, take the lines of both sides of each merge conflict."""
    reader = _MergingReader() if merging and has_conflict(text) else _Reader()
    for number, line in enumerate(text.split("\n"), 1):
        try:
            reader.read(line, number)
        except InputError as error:
            raise InputError(f"{source}:{number}: {error}") from None
    if reader.in_ancestor:
        raise InputError(f"{source}: a merge conflict has no '=======' line. Keep the lines that you want, by hand.")
    return Manifest(tuple(reader.kept_entries()), reader.environments, tuple(reader.header), tuple(reader.comments))


class _Reader:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.environments: dict[Environment, str] = {}
        self.header: list[str] = []
        self.comments: list[str] = []
        # In the part of a conflict that shows the lines from before both branches.
        self.in_ancestor = False
        self._rules: dict[tuple[object, ...], tuple[int, tuple[str, ...]]] = {}

    def read(self, line: str, number: int) -> None:
        if len(line) > MAX_LINE_CHARS:
            raise InputError(f"the line is longer than the limit of {MAX_LINE_CHARS:,} characters. Shorten it.")
        # Joining two files leaves the second one's byte order mark at the start of a line.
        line = line.lstrip("\ufeff").strip()
        if "\x1b" in line:
            line = without_colour(line).strip()
        if _CONFLICT_MARKER.match(line):
            self._read_marker(line[0])
        elif not line or self.in_ancestor:
            return
        elif line[0] == "#":
            self.comments.append(line)
        elif line[0] == "@":
            self._read_directive(line)
        else:
            self._add(parse_entry(line, tuple(self.comments)), number)
            self.comments.clear()

    def kept_entries(self) -> list[Entry]:
        return self.entries

    def _read_marker(self, sign: str) -> None:
        raise InputError(
            "merge-conflict marker. Run pytest with --mps-update to settle the conflict, "
            "or keep the lines that you want and delete the markers."
        )

    def _add(self, entry: Entry, number: int) -> None:
        # A merge can keep both sides of a line. The next update settles which automatic one is right.
        if entry.automatic:
            self.entries.append(entry)
            return
        first_line, outcomes = self._rules.setdefault(_rule(entry), (number, entry.outcomes))
        if outcomes != entry.outcomes:
            raise InputError(
                f"line {first_line} lists the same target as {'|'.join(outcomes)!r}. "
                "Delete one of the two, or join their outcomes with '|'."
            )
        self.entries.append(entry)

    def _read_directive(self, line: str) -> None:
        self.header += self.comments
        self.comments.clear()
        directive, _, note = line.partition("#")
        name, value = (*directive.split(None, 1), "")[:2]
        if name.lower() == "@env":
            environment = parse_environment(value)
            notes = (self.environments.get(environment), note.strip())
            self.environments[environment] = "; ".join(dict.fromkeys(filter(None, notes)))
        elif name.lower() == "@format":
            _check_format(value.strip())
            if note.strip():
                self.header.append(f"# {note.strip()}")
        else:
            raise InputError(f"unknown directive {name[:80]!r}. {choices_hint(name, ('@format', '@env'))}")


class _MergingReader(_Reader):
    """Keeps one line for each rule, and turns a typed line that gives way into a comment."""

    def __init__(self) -> None:
        super().__init__()
        self._positions: dict[tuple[object, ...], int] = {}

    def kept_entries(self) -> list[Entry]:
        """An automatic entry with conditions would outrank the other side's skip."""
        skipped = {entry.target for entry in self.entries if entry.outcomes == ("skip",) and not entry.conditions}
        return [
            e
            for e in self.entries
            if not (e.automatic and e.target in skipped and not (e.is_instruction or e.comments))
        ]

    def _read_marker(self, sign: str) -> None:
        self.in_ancestor = sign == "|"

    def _add(self, entry: Entry, number: int) -> None:
        position = self._positions.setdefault(_rule(entry), len(self.entries))
        if position == len(self.entries):
            self.entries.append(entry)
            return
        earlier = self.entries[position]
        # A test that one side skips may hang the machine, so it must not run to be rechecked.
        kept, other = sorted((earlier, entry), key=lambda one: (one.outcomes != ("skip",), one.automatic))
        comments = tuple(dict.fromkeys((*earlier.comments, *entry.comments)))
        if not other.automatic and format_entry(other) != format_entry(kept):
            comments += (f"# The other branch had: {format_entry(other)}",)
        self.entries[position] = kept._replace(comments=comments)


def _rule(entry: Entry) -> tuple[object, ...]:
    """Return what two entries must share to contradict each other."""
    return entry.target, entry.prefix, entry.conditions, entry.outcomes[0] == "isolate"


def _check_format(value: str) -> None:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", value):
        raise InputError("@format takes a number. Write '@format 1'.")
    if int(value) > FORMAT:
        raise InputError(f"format {value} is newer than this pytest-mps reads ({FORMAT}). Upgrade pytest-mps.")


def render(manifest: Manifest) -> str:
    lines = [*manifest.header, f"@format {FORMAT if any(entry.phase for entry in manifest.entries) else 1}"]
    for environment in sorted(manifest.environments, key=Environment.sort_key):
        note = manifest.environments[environment]
        lines.append(f"@env {environment}" + (f"  # {note}" if note else ""))
    if manifest.entries or manifest.footer:
        lines.append("")
    for entry in manifest.sorted().entries:
        lines += [*entry.comments, format_entry(entry)]
    return "\n".join([*lines, *manifest.footer]) + "\n"
