"""Findings, ranked by the tests that they block, and their text for the terminal and for GitHub."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from pytest_mps.model.finding import BASELINE_NAME, DEPENDENCY, TEST, UNUSED_IGNORE, Finding
from pytest_mps.model.kinds import KINDS
from pytest_mps.model.plaintext import printable
from pytest_mps.model.records import Record
from pytest_mps.model.releases import Release, described
from pytest_mps.model.review import BREAKS, NOT_CHECKED, WORKS, Review
from pytest_mps.report.wording import count, listing

TO_FIX, KNOWN_FINDINGS = "Lines to fix", f"Lines listed in {BASELINE_NAME}"
IGNORED, UNUSED, SUSPICIONS = "Lines marked '# mps: ignore'", "Unused '# mps: ignore' comments", "Suspicions"
KNOWN_FAILURES, FALLBACKS = "Lines behind known failures", "Lines that fall back to the CPU"
_BY_ROLE = {TEST: "Lines in tests", DEPENDENCY: "Lines in dependencies"}
_FEW = 3
_REPORT = "--mps-report=report.html"
# GitHub drops the annotations of a step after these.
_MOST_ANNOTATIONS = 10


@dataclass
class Ranked:
    """One cause on one line, and the tests that meet it."""

    site: Finding
    # Each with whether it is a known failure.
    tests: dict[str, bool] = field(default_factory=dict)

    @property
    def new_tests(self) -> int:
        return len(self.tests) - sum(self.tests.values())

    @property
    def blocked(self) -> str:
        """The number of tests, in words."""
        new = f" ({self.new_tests:,} new)" if 0 < self.new_tests < len(self.tests) else ""
        return count(len(self.tests), "test") + new

    @property
    def cause(self) -> str:
        kind = "failed" if self.site.kind in ("", "other") else self.site.kind
        return f"{kind} in {self.site.op}" if self.site.op else kind

    @property
    def note(self) -> str:
        """What goes wrong in this case, and in which releases."""
        site = self.site
        where = described(map(Release.of, site.releases))
        note = site.note + ("." if site.note[-1:].isalnum() and "://" not in site.note else "")
        return " ".join(filter(None, (where and f"With {where}:", note)))

    @property
    def advice(self) -> str:
        """What to write. The note on a wrong result says that itself."""
        site, kind = self.site, KINDS.get(self.site.kind, KINDS["other"])
        usual = "" if site.note and site.kind == "wrong-result" else kind.next_step if kind.fix is None else kind.fix
        return site.fix or usual

    @property
    def fix(self) -> str:
        """The note, the origins and the advice, as one line."""
        by_part = groupby(self.site.origins, lambda origin: origin.what)
        origins = (f"{what} {', '.join(f'{one.path}:{one.line}' for one in group)}." for what, group in by_part)
        return " ".join(filter(None, (self.note, *origins, self.advice)))


class Ranking:
    """In an audit, a test's own failure is not about a Mac, and has no place here."""

    def __init__(self, audit: bool = False) -> None:
        self.audit = audit
        self._sites: dict[tuple[str, int, str], Ranked] = {}
        self.tests = self.tests_on_device = 0
        self.review: Review | None = None

    def add(self, record: Record) -> None:
        self.tests += 1
        self.tests_on_device += record.on_device
        for site in self.sites_of(record):
            self.add_site(site, record.nodeid)

    def sites_of(self, record: Record) -> list[Finding]:
        """Return the lines that a test meets. Outside an audit, they are known unless they fail the run."""
        if self.audit:
            return list(record.sites)
        own = [record.site] if record.site and not record.marked_xfail else []
        return [site._replace(known=not _fails(record, site)) for site in dict.fromkeys((*own, *record.sites))]

    def add_site(self, site: Finding, test: str = "") -> None:
        ranked = self._sites.setdefault(site.identity, Ranked(site))
        ranked.site = ranked.site.joined_with(site)
        if test:
            ranked.tests[test] = site.known and ranked.tests.get(test, True)

    def apply(self, review: Review) -> None:
        """Show a review's findings in place of those of the tests, once all tests have been added."""
        tests = {identity: ranked.tests for identity, ranked in self._sites.items()}
        self._sites = {found.identity: Ranked(found, tests.get(found.identity, {})) for found in review.findings}
        self.review = review

    def ranked(self) -> list[Ranked]:
        return sorted(self._sites.values(), key=lambda ranked: (-ranked.new_tests, -len(ranked.tests), ranked.site))

    def sections(self) -> dict[str, list[Ranked]]:
        """Return the findings under their headings, those that fail the run first."""
        headings = (TO_FIX, *_BY_ROLE.values(), KNOWN_FINDINGS, KNOWN_FAILURES, FALLBACKS, SUSPICIONS, UNUSED, IGNORED)
        found: dict[str, list[Ranked]] = {heading: [] for heading in headings}
        for ranked in self.ranked():
            found[self._heading(ranked.site)].append(ranked)
        return {heading: sites for heading, sites in found.items() if sites}

    def _heading(self, site: Finding) -> str:
        flags = {
            IGNORED: self.audit and site.ignored,
            UNUSED: site.kind == UNUSED_IGNORE,
            SUSPICIONS: site.suspicion,
            FALLBACKS: site.kind == "cpu-fallback" and (self.audit or site.known),
            KNOWN_FINDINGS if self.audit else KNOWN_FAILURES: site.known,
        }
        return next(filter(flags.get, flags), _BY_ROLE.get(site.role, TO_FIX))

    def fails_the_run(self, heading: str) -> bool:
        """Return whether the findings under a heading make the run red."""
        return heading == TO_FIX or (heading in _BY_ROLE.values() and not self.audit)

    @property
    def to_fix(self) -> list[Ranked]:
        return [ranked for ranked in self.ranked() if ranked.site.is_new]

    def verdict(self) -> str:
        """Return the verdict of an audit or of the lint, with what it rests on."""
        lines, known = len({ranked.site.place for ranked in self.to_fix}), len(self.sections().get(KNOWN_FINDINGS, ()))
        new = "new line" if known else "line"
        found = f"{count(lines, new)} of the library will break on a Mac." if lines else f"No {new} to fix was found."
        if self.review and self.review.checked_nothing:
            nothing = "The library computed nothing on the device, so the audit has checked nothing."
            return f"{found} {nothing}" if lines else nothing
        found += f" {known:,} more {'is' if known == 1 else 'are'} known." if known else ""
        if broken := len(self._broken_elsewhere()):
            which = count(broken, "public function or class", "public functions and classes")
            found += f" {which} will break all the same, at a line that is ignored or in a dependency."
        ran = f" The library computed on the device in {self.tests_on_device:,} of {count(self.tests, 'test')}."
        return found + ran if self.tests else found

    def support_totals(self) -> str:
        rows = self.review.support if self.review else ()
        totals, reasons = Counter(row.status for row in rows), Counter(r.why for r in rows if r.status == NOT_CHECKED)
        parts = f"{totals[WORKS]:,} work, {totals[BREAKS]:,} break, {totals[NOT_CHECKED]:,} not checked"
        commonest = "".join(f" (for {number:,}, {why})" for why, number in reasons.most_common(1))
        return f"Public functions and classes on a Mac: {parts}{commonest}." if rows else ""

    def _broken_elsewhere(self) -> list[str]:
        """Return the functions and classes that break, if no line of the library's is there to say why."""
        rows = self.review.support if self.review and not (self.to_fix or KNOWN_FINDINGS in self.sections()) else ()
        return [f"{row.name} breaks: {row.why}" for row in rows if row.status == BREAKS]

    def closing_lines(self, updated: bool, update_command: str) -> Iterator[str]:
        """Yield what has been fixed, the totals and the verdict."""
        fixed = self.review.fixed if self.review else ()
        yield from listing(
            f"Fixed, and dropped from {BASELINE_NAME}" if updated else f"Fixed, but listed in {BASELINE_NAME}", fixed
        )
        yield from self._broken_elsewhere()[:_FEW]
        yield from filter(None, (self.support_totals(), self.verdict()))
        if self.to_fix or (fixed and not updated):
            yield f"To record this in {BASELINE_NAME}: {update_command}"

    def lines(self) -> Iterator[str]:
        for heading, sites in self.sections().items():
            yield from self._section(heading, sites)

    def summary_lines(self) -> Iterator[str]:
        """Yield the findings that fail the run. An audit adds its others, and if it is green, only their places."""
        for heading, sites in self.sections().items():
            if self.fails_the_run(heading) or (self.audit and heading != KNOWN_FINDINGS and self.to_fix):
                yield from self._section(heading, sites)
            elif self.audit and heading != KNOWN_FINDINGS:
                places = list(dict.fromkeys(ranked.site.place for ranked in sites))
                more = f" and more, which a report lists ({_REPORT})" if len(places) > _FEW else ""
                yield f"{heading} ({len(places):,}): {', '.join(places[:_FEW])}{more}"

    def _section(self, heading: str, sites: list[Ranked]) -> Iterator[str]:
        shown = sites[: (50 if self.audit else 10) if heading == TO_FIX else 5]
        yield f"{heading} ({len({ranked.site.place for ranked in sites}):,}):"
        for ranked in shown:
            blocked = f", {ranked.blocked}" if ranked.tests else ""
            yield f"  {ranked.site.place}: {ranked.cause}{blocked}"
            texts = (ranked.site.source, ranked.fix if heading in (TO_FIX, UNUSED) else "")
            yield from (f"      {text}" for text in texts if text)
        if len(sites) > len(shown):
            yield f"  and {len(sites) - len(shown):,} more, which a report lists ({_REPORT})"


def _fails(record: Record, site: Finding) -> bool:
    """Return whether a test fails the run at a line. A fall back to the CPU fails it only if it is told to."""
    return record.verdict == "failed" and (site.kind != "cpu-fallback" or record.kind == "cpu-fallback")


def annotations(sites: Sequence[Ranked], rootdir: str) -> Iterator[str]:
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
