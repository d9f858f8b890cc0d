"""Sites, ranked by the tests that they block, and their text for the terminal and for GitHub."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pytest_mps.model.kinds import KINDS
from pytest_mps.model.plaintext import printable
from pytest_mps.model.records import Record
from pytest_mps.model.sites import DEPENDENCY, LIBRARY, TEST, Site
from pytest_mps.report.wording import count

_HEADINGS = {LIBRARY: "Lines to fix", TEST: "Lines in tests", DEPENDENCY: "Lines in dependencies"}
IGNORED = "Lines marked '# mps: ignore'"
# GitHub drops the annotations of a step after these.
_MOST_ANNOTATIONS = 10


@dataclass
class RankedSite:
    """One cause on one line, and the tests that meet it."""

    site: Site
    tests: dict[str, None] = field(default_factory=dict)

    @property
    def cause(self) -> str:
        kind = "failed" if self.site.kind in ("", "other") else self.site.kind
        return f"{kind} in {self.site.op}" if self.site.op else kind

    @property
    def fix(self) -> str:
        """An audit's note on a wrong result holds its own."""
        kind, note = KINDS.get(self.site.kind, KINDS["other"]), self.site.note
        is_complete = note and (self.site.kind == "wrong-result" or self.site.op == "numpy")
        return note if is_complete else f"{note} {kind.next_step if kind.fix is None else kind.fix}".strip()


class SiteRanking:
    """In an audit, a test's own failure is not about a Mac, and has no place here."""

    def __init__(self, audit: bool = False) -> None:
        self.audit = audit
        self._sites: dict[tuple[str, int, str], RankedSite] = {}
        self.tests = self.tests_on_device = 0

    def add(self, record: Record) -> None:
        self.tests += 1
        self.tests_on_device += record.on_device
        own = [record.site] if record.site and not self.audit and not record.marked_xfail else []
        for site in (*own, *record.sites):
            self.add_site(site, record.nodeid)

    def add_site(self, site: Site, test: str = "") -> None:
        ranked = self._sites.setdefault((site.path, site.line, site.kind), RankedSite(site))
        ranked.tests.update({test: None} if test else {})

    def ranked(self) -> list[RankedSite]:
        return sorted(self._sites.values(), key=lambda ranked: (-len(ranked.tests), ranked.site))

    def sections(self) -> dict[str, list[RankedSite]]:
        found: dict[str, list[RankedSite]] = {heading: [] for heading in (*_HEADINGS.values(), IGNORED)}
        for ranked in self.ranked():
            is_ignored = self.audit and ranked.site.ignored
            found[IGNORED if is_ignored else _HEADINGS.get(ranked.site.role, _HEADINGS[LIBRARY])].append(ranked)
        return {heading: sites for heading, sites in found.items() if sites}

    @property
    def to_fix(self) -> list[RankedSite]:
        return [ranked for ranked in self.ranked() if ranked.site.fails_an_audit]

    def verdict(self) -> str:
        """Return an audit's verdict, with what it rests on."""
        lines = len({ranked.site.place for ranked in self.to_fix})
        found = f"{count(lines, 'line')} of the library will break on a Mac." if lines else "No line to fix was found."
        return f"{found} The library computed on the device in {self.tests_on_device:,} of {count(self.tests, 'test')}."

    def lines(self) -> Iterator[str]:
        for heading, sites in self.sections().items():
            is_main = heading == _HEADINGS[LIBRARY]
            shown = sites[: (50 if self.audit else 10) if is_main else 5]
            yield f"{heading} ({len(sites):,}):"
            for ranked in shown:
                blocked = f", {count(len(ranked.tests), 'test')}" if ranked.tests else ""
                yield f"  {ranked.site.place}: {ranked.cause}{blocked}"
                yield from (f"      {text}" for text in (ranked.site.source, ranked.fix if is_main else "") if text)
            if len(sites) > len(shown):
                yield f"  and {len(sites) - len(shown):,} more, which a report lists (--mps-report=report.html)"


def annotations(sites: Sequence[RankedSite], rootdir: str) -> Iterator[str]:
    """Yield workflow commands that put each site on its line of a pull request. None outside GitHub Actions."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    workspace = os.environ.get("GITHUB_WORKSPACE") or rootdir
    for position, ranked in enumerate(sites):
        # Each level has a limit of its own.
        level = ("error", "warning", "notice")[min(position // _MOST_ANNOTATIONS, 2)]
        path = os.path.relpath(os.path.join(rootdir, ranked.site.path), workspace)
        blocked = f"It blocks {count(len(ranked.tests), 'test')}." if ranked.tests else ""
        properties = f"file={_property(path)},line={ranked.site.line},title={_property(f'MPS: {ranked.cause}')}"
        yield f"::{level} {properties}::{_data(f'{ranked.fix} {blocked}'.strip())}"


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("##[", "##\\[")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
