"""The header line and the closing section of a run."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_mps.manifest.entries import CRASH_OUTCOMES
from pytest_mps.manifest.verdict import objection
from pytest_mps.model.paths import shown_path
from pytest_mps.model.plaintext import inert
from pytest_mps.model.records import Record
from pytest_mps.model.releases import NEWEST, Release
from pytest_mps.model.run_info import Fault, Notes, RunInfo
from pytest_mps.report.ranking import Ranked, Ranking, annotations
from pytest_mps.report.wording import (
    EMULATED,
    FAULTS,
    MOVED,
    PASSING,
    UNCHECKED,
    UNCOMPARED,
    UNMATCHED,
    count,
    listing,
    what_happened,
)
from pytest_mps.session.context import Context
from pytest_mps.session.summary.tally import Tally


def _manifest_name(context: Context) -> str:
    return shown_path(context.settings.manifest, context.config.invocation_params.dir)


def header(context: Context) -> str:
    devices = ",".join(device.id for device in context.devices)
    devices += " (mps is emulated)" if context.settings.emulate else ""
    if context.settings.audit:
        return f"mps: audit, device={devices}"
    entries = count(len(context.expectations.manifest.entries), "entry", "entries")
    return f"mps: device={devices}, isolate={context.settings.isolate}, {entries} in {_manifest_name(context)}"


def warn_of_no_guard(context: Context) -> None:
    """Say so at once, since a crash would leave no summary."""
    settings, reporter = context.settings, context.config.pluginmanager.get_plugin("terminalreporter")
    known = "" if settings.runxfail else ", and known crashes and timeouts are xfailed without running"
    if reporter:
        because = settings.off_because or "--mps-isolate=off"
        reporter.write_line(f"mps: no guard because of {because}. A new crash ends the run{known}.", yellow=True)
        reporter.flush()


@dataclass(frozen=True)
class Summary:
    """What is known when pytest ends. What reruns and an update find comes after it, from the guard."""

    context: Context
    tally: Tally
    info: RunInfo
    notes: Notes
    faults: list[Fault]
    # Every selected test has run.
    finished: bool
    # Every test under the paths that the run was given has run.
    complete: bool

    def write(self, reporter: Any) -> None:
        reporter.write_sep("=", "mps")
        sections: tuple[tuple[Iterator[str], dict[str, bool]], ...] = (
            (self._circumstances(), {}),
            (self._findings(), {}),
            (self._lifted_skips(), {}),
            (self._notices(), {"yellow": True}),
            (self._problems(), {"red": True}),
            (self._next_step(), {"bold": True}),
        )
        for lines, markup in sections:
            for line in lines:
                reporter.write_line(inert(line), **markup)
        for command in annotations(self._sites_to_annotate(), str(self.context.config.rootpath)):
            reporter.write_line(command)

    def _sites_to_annotate(self) -> list[Ranked]:
        """Return the sites that fail this run."""
        if self.context.settings.audit:
            return self.tally.sites.to_fix
        new = Ranking()
        for record in () if self.context.settings.update else self.tally.unexpected:
            if record.site:
                new.add_site(record.site, record.nodeid)
        return new.ranked()

    def _circumstances(self) -> Iterator[str]:
        settings, tally = self.context.settings, self.tally
        where = "; ".join(map(str, tally.environments)) or "no test ran"
        if settings.isolate == "off":
            because = f" because of {settings.off_because}" if settings.off_because else ""
            yield f"{where}; isolation is off{because}"
        else:
            yield where + (f"; start method: {self.info.start}" if self.info.start else "")
        known = [f"{number:,} {outcome}" for outcome, number in sorted(tally.known.items())]
        if tally.flaky_entries:
            known.append(f"{tally.flaky_entries:,} listed as flaky")
        if known:
            yield f"Known: {', '.join(known)}."

    def _findings(self) -> Iterator[str]:
        """Yield the lines of source that fail the run. An update is about to list their tests."""
        if not self.context.settings.update:
            yield from self.tally.sites.summary_lines()

    def _lifted_skips(self) -> Iterator[str]:
        if word := self.context.settings.unskip:
            lines = list(self.tally.skips.lines())
            yield from lines or [f"No selected test has a skip or xfail whose reason has the word {word!r}."]
            if lines and not self.complete:
                yield "Not all tests were run, and a skip that is stale for these may be needed by others."

    def _notices(self) -> Iterator[str]:
        context, tally, info = self.context, self.tally, self.info
        selection, settings = context.selection, context.settings
        if settings.emulate:
            yield EMULATED
            if settings.torch:
                yield f"It answered for torch {settings.torch}."
            elif Release.of(context.machine.torch_version) > NEWEST:
                yield f"This torch is newer than our tables, which end at {NEWEST}. A limit may have been lifted since."
        yield from listing(
            UNCHECKED, [f"{count(n, 'test')} needed {what}" for what, n in tally.unchecked.most_common()]
        )
        if self.notes.device_unused:
            files = [context.config.rootpath / name for name in tally.files if selection.main_device.type == "mps"]
            advice = context.config.hook.pytest_mps_advice_for_tests_without_device(files=files)
            yield "No collected test takes a device from the command line: each ran where the suite put it. " + (
                advice or "Use the 'device' fixture or --mps-default-device, or find the lines to fix with --mps-audit."
            )
        if settings.manifest_named and not (settings.update or settings.audit) and not settings.manifest.exists():
            yield f"{_manifest_name(context)} does not exist, so nothing is known to fail."
        yield from self.notes.borrowed
        rewrites = "" if settings.update else " (--mps-update rewrites them)"
        yield from listing(MOVED + rewrites, [f"{old} -> {new}" for old, new in info.moves.items()])
        yield from (line for notice in info.notices for line in notice.splitlines())
        yield from listing("Flaky, passed on a retry", [f"{r.nodeid}  {'; '.join(r.retried)}" for r in tally.retried])
        for title, operators in (("Fell back to the CPU", tally.fallbacks), (UNCOMPARED, tally.uncompared)):
            yield from listing(title, [f"{op}  in {count(tests, 'test')}" for op, tests in operators.most_common()])
        if self.complete:
            yield from listing(PASSING, self.notes.passing)
            yield from listing(UNMATCHED, self.notes.unmatched)

    def _problems(self) -> Iterator[str]:
        tally, info = self.tally, self.info
        crashes = [record for record in tally.unexpected if record.outcome in CRASH_OUTCOMES]
        yield from listing("New crashes and timeouts", [f"{r.nodeid}  {what_happened(r)}" for r in crashes])
        if failures := len(tally.unexpected) - len(crashes):
            yield f"{count(failures, 'failure' if self.context.settings.audit else 'new failure')}."
        yield from listing("Entries that no longer hold", list(map(self._mismatch, tally.stale)))
        yield from listing(FAULTS, [f"{fault.nodeid}  {fault.headline}" for fault in self.faults])
        if starved := sum(record.may_lack_memory for record in tally.unexpected):
            limit = "Lower" if self.context.settings.max_memory else "Set"
            yield (
                f"{count(starved, 'test')} may have run out of memory. {limit} --mps-max-memory=SIZE "
                "to replace the process between files once it holds more."
            )
        yield from info.stop.message.splitlines() if info.stop else ()

    def _mismatch(self, record: Record) -> str:
        expectation = self.context.expectations.of(record.nodeid, record.environment, record.dtype)
        detail = objection(record, expectation) or f"observed {what_happened(record)}"
        return f"{record.nodeid}  expected {record.expected}, {detail}"

    def _next_step(self) -> Iterator[str]:
        context, tally = self.context, self.tally
        if context.settings.audit:
            releases = [f"--mps-torch={context.settings.torch}"] if context.settings.torch else []
            command = shlex.join(["pytest", "--mps-audit", *releases, "--mps-update"])
            if self.finished or tally.sites.to_fix:
                yield from tally.sites.closing_lines(context.settings.update_baseline, command)
            yield from () if self.finished else ["The audit did not finish, so there may be more to find."]
        elif (tally.unexpected or tally.stale) and not (
            context.settings.update or context.settings.runxfail or self.info.stop
        ):
            yield from self._skip_for_float64()
            args = [str(arg) for arg in context.config.invocation_params.args]
            args.insert(args.index("--") if "--" in args else len(args), "--mps-update")
            yield f"To record this: {shlex.join(['pytest', *args])}"

    def _skip_for_float64(self) -> Iterator[str]:
        on_mps = (record for record in self.tally.unexpected if record.environment.device == "mps")
        failures = [record for record in on_mps if record.dtype == "float64" and record.kind == "unsupported-dtype"]
        if failures:
            name, tests = _manifest_name(self.context), count(len(failures), "test")
            yield f"{tests} failed for a float64 parameter, which MPS lacks. This line in {name} skips all such:"
            yield "  *  skip  if dtype=float64"
