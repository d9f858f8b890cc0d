"""`mps-known-findings.txt`: the findings that a project has accepted for now."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from pytest_mps.model import releases
from pytest_mps.model.errors import InputError, choices_hint
from pytest_mps.model.finding import LINT, RUN, Finding
from pytest_mps.model.kinds import KINDS
from pytest_mps.model.releases import Release, written

FORMAT = 1
_HEADER = (
    "# What is known to break on a Mac. Only other findings fail an audit or the lint.",
    "# To update: pytest --mps-audit --mps-update, or pytest-mps lint --update",
    "# function  rule  found by  statements",
)
_DEPEND_ON_RELEASE = ("missing-op", "unsupported-dtype", "unsupported-argument", "wrong-result")
_EXAMPLE = "Write a line such as: lib.py::blur  unsupported-dtype  run  1"
# Spaces, "#" and the like are written as in a URL.
_ESCAPED = re.compile(r"[^\w/.-]+")


class Key(NamedTuple):
    """What an entry stands for. It has no line number, so that it survives moved lines."""

    path: str
    function: str
    rule: str
    finder: str

    @classmethod
    def of(cls, finding: Finding) -> "Key":
        return cls(finding.path, finding.function, finding.kind, finding.finder)

    def __str__(self) -> str:
        path = _ESCAPED.sub(lambda found: quote(found[0], errors="surrogateescape"), self.path)
        return f"{path}::{self.function}  {self.rule}  {self.finder}"


class Baseline(NamedTuple):
    """How many statements are accepted under each key, and the comments that people have written."""

    counts: Counter[Key]
    # By the key that they stand above or beside; None for those at the end.
    above: dict[Key | None, list[str]]
    beside: dict[Key, str]
    # Those that updates have named with --mps-torch.
    releases: set[Release]

    def holds_others(self, key: Key, checked: Iterable[Release]) -> bool:
        """Return whether an entry may be for a release of torch that a run has not checked."""
        return key.rule in _DEPEND_ON_RELEASE and not self.releases.issubset(checked)

    def marked(self, findings: Iterable[Finding]) -> list[Finding]:
        """Mark the findings that are known. If a function has more than are listed, any of them may be the new one."""
        findings = list(findings)
        found = count(findings)
        return [f._replace(known=f.breaks_library and found[Key.of(f)] <= self.counts[Key.of(f)]) for f in findings]

    def updated(self, findings: Iterable[Finding], could_see: Callable[[Key], bool]) -> "Baseline":
        """Return the baseline for these findings. An entry stays unless the run could have seen its findings."""
        unseen = Counter({key: number for key, number in self.counts.items() if not could_see(key)})
        return self._replace(counts=unseen | count(findings))

    def lines(self) -> Iterator[str]:
        yield from (*_HEADER, f"@format {FORMAT}")
        yield from [f"@torch {written(self.releases)}"] if self.releases else ()
        for key in sorted(self.counts):
            yield from self.above.get(key, ())
            yield f"{key}  {self.counts[key]}  {self.beside.get(key, '')}".rstrip()
        for gone in sorted({key for key in (*self.above, *self.beside) if key and key not in self.counts}):
            yield from self.above.get(gone, ())
            yield f"# No longer listed: {gone}  {self.beside.get(gone, '')}".rstrip()
        yield from self.above.get(None, ())


def count(findings: Iterable[Finding]) -> Counter[Key]:
    return Counter(Key.of(finding) for finding in findings if finding.breaks_library)


def parse(text: str, source: str) -> Baseline:
    baseline, comments = Baseline(Counter(), {}, {}, set()), list[str]()
    for number, line in enumerate(text.split("\n"), 1):
        content, mark, comment = line.strip().partition("#")
        try:
            if not content:
                comments += [mark + comment] if mark and mark + comment not in _HEADER else []
            elif content.lower().startswith("@torch"):
                baseline.releases.update(releases.read(content[len("@torch") :]))
            elif content.startswith("@"):
                _check_format(content.split())
            else:
                key, statements = _entry(content.split())
                baseline.counts[key] = max(statements, baseline.counts[key])
                baseline.beside.update({key: mark + comment} if mark else {})
                if comments:
                    baseline.above.setdefault(key, []).extend(comments)
                    comments = []
        except InputError as error:
            raise InputError(f"{source}:{number}: {error}") from None
    baseline.above[None] = comments
    return baseline


def _check_format(words: list[str]) -> None:
    if len(words) != 2 or words[0].lower() != "@format" or not _is_number(words[1]):
        raise InputError(f"not a known directive. Write '@format {FORMAT}'.")
    if int(words[1]) > FORMAT:
        raise InputError(f"format {words[1]} is newer than this pytest-mps reads ({FORMAT}). Upgrade pytest-mps.")


def _entry(words: list[str]) -> tuple[Key, int]:
    if words[0].startswith(("<<<<<<<", "=======", ">>>>>>>", "|||||||")):
        raise InputError("a conflict marker. Keep the lines of both sides, delete the markers, and update.")
    if len(words) != 4 or "::" not in words[0] or words[2].lower() not in (LINT, RUN) or not _is_number(words[3]):
        raise InputError(f"not an entry. {_EXAMPLE}")
    (path, _, function), rule = words[0].rpartition("::"), words[1].lower()
    if rule not in KINDS:
        raise InputError(f"unknown rule {rule[:80]!r}. {choices_hint(rule, tuple(KINDS))}")
    return Key(unquote(path, errors="surrogateescape"), function, rule, words[2].lower()), int(words[3])


def _is_number(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 10 and int(word) > 0
