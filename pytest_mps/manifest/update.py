"""What an update may conclude. Pure: the result depends on the set of records, not on their order."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from pytest_mps.manifest.conditions import Table, entries_for
from pytest_mps.manifest.editing import Swap, swap_entries, with_environments
from pytest_mps.manifest.entries import AUTO, PHASES, Entry, Manifest, in_outcome_order
from pytest_mps.manifest.matching import EnvironmentView, Expectation, Expectations
from pytest_mps.manifest.moves import Moves, settled
from pytest_mps.manifest.notes import cause_holds, note_for, reasons_of
from pytest_mps.manifest.stamps import with_current_stamp, without_stamp
from pytest_mps.manifest.text import MAX_LINE_CHARS
from pytest_mps.manifest.verdict import explains
from pytest_mps.model.environment import Environment, line_naming
from pytest_mps.model.plaintext import printable
from pytest_mps.model.records import Record

# Leaves room for escapes, conditions and a note.
MAX_ID_CHARS = MAX_LINE_CHARS // 10
# Straight passes after which an automatic flaky entry goes.
PASSES_TO_END = 30


@dataclass(frozen=True)
class Run:
    """Everything observed in one environment, by one pytest run or by all of its shards."""

    environment: Environment
    records: Sequence[Record]
    whole: bool = False
    # The device types that the run named.
    devices: tuple[str, ...] = ()
    # It had --mps-strict=exact.
    exact: bool = False
    moves: Moves = field(default_factory=dict)


def update(manifest: Manifest, runs: Sequence[Run], keep_environments: bool = False) -> Manifest:
    moves = dict(sorted(move for run in runs for move in run.moves.items()))
    records, devices = (r for run in runs for r in run.records), {device for run in runs for device in run.devices}
    manifest = settled(manifest, moves, records, devices)
    runs = [run for run in runs if _worth_a_line(manifest, run)]
    lines = {run.environment: line_naming(run.environment, manifest.environments) for run in runs}
    environments = dict(manifest.environments) | {env: "" for env, line in lines.items() if line is None}
    if not keep_environments:
        for old in _superseded(manifest, runs) - set(lines.values()):
            del environments[old]
    return _stamped(_Rewrite(manifest, runs, environments).result(), runs)


def _stamped(manifest: Manifest, runs: Sequence[Run]) -> Manifest:
    """Stamp each environment in which the present error patterns are known to give every listed kind."""
    notes, expectations = dict(manifest.environments), Expectations(manifest)
    records_of: dict[Environment | None, list[tuple[Environment, Record]]] = defaultdict(list)
    for run in runs:
        records_of[expectations.view(run.environment).line] += [(run.environment, record) for record in run.records]
    for line, records in records_of.items():
        if line is None or not records:
            continue
        view = expectations.view(records[0][0])
        kinds = {entry.target: entry.kind for entry in manifest.entries if entry.kind and view.applies(entry, None)}
        seen = {(record.nodeid, record.kind) for _, record in records}
        if not kinds:
            notes[line] = without_stamp(notes[line])
        elif seen.issuperset(kinds.items()):
            notes[line] = with_current_stamp(notes[line])
    return replace(manifest, environments=notes)


def retire(manifest: Manifest, retired: Collection[Environment]) -> Manifest:
    """Drop environments, and the exact entries that only they needed."""
    kept = {env: note for env, note in manifest.environments.items() if env not in retired}
    return _Rewrite(manifest, [], kept).result()


def unexplained(manifest: Manifest, runs: Sequence[Run]) -> list[Record]:
    """Return the records that would turn a strict run red. A victim is explained once its culprit is isolated."""
    found = []
    for run in runs:
        expectations = Expectations(manifest, run.devices, run.exact)
        for record in run.records:
            if record.confirmation.cured and all(
                expectations.of(c, run.environment).isolate for c in record.confirmation.culprits
            ):
                continue
            if record.confirmation.advice or not explains(
                expectations.of(record.nodeid, run.environment, record.dtype), record
            ):
                found.append(record)
    return found


def _worth_a_line(manifest: Manifest, run: Run) -> bool:
    """Return whether a run's environment gets an `@env` line.

    The CPU half of `--device=cpu,mps`, or a device that only parameters name, must have something to list.
    """
    device = run.environment.device
    if all(record.outcome == "skip" and not record.confirmation.status for record in run.records):
        return False
    if not run.devices or (device in run.devices and (device != "cpu" or set(run.devices) == {"cpu"})):
        return True
    declared = any(env.device == device for env in manifest.environments)
    return declared or any(r.verdict in ("failed", "xfailed") and not r.marked_xfail for r in run.records)


def _superseded(manifest: Manifest, runs: Sequence[Run]) -> set[Environment]:
    found = set()
    for run in runs:
        older = [env for env in manifest.environments if run.environment.is_upgrade_of(env)]
        if run.whole and len(older) == 1 and line_naming(run.environment, manifest.environments) is None:
            found.add(older[0])
    return found


class _Rewrite:
    """For each id: tabulate what every environment expects, change the observed rows, and write it back."""

    def __init__(self, manifest: Manifest, runs: Sequence[Run], environments: dict[Environment, str]) -> None:
        self._manifest = manifest
        self._environments = environments
        self._exact = any(run.exact for run in runs)
        self._before = Expectations(manifest, {device for run in runs for device in run.devices}, self._exact)
        self._rows = [*environments, *_unseen_hardware(environments)]
        self._after = {env: EnvironmentView(env, self._rows) for env in self._rows}
        self._old_lines = [self._before.view(env) for env in manifest.environments]
        self._retires = any(env not in environments for env in manifest.environments)
        self._records: dict[str, dict[Environment, list[Record]]] = defaultdict(lambda: defaultdict(list))
        self._culprits: dict[str, dict[Environment, list[str]]] = defaultdict(lambda: defaultdict(list))
        # A typed @env line may lack keys, so its row is read with the facts of the run that it names.
        self._facts: dict[Environment, Environment] = {}
        for run in sorted(runs, key=lambda run: run.environment.sort_key()):
            row = line_naming(run.environment, environments) or run.environment
            self._facts[row] = run.environment
            self._after[row] = EnvironmentView(run.environment, self._rows)
            for record in run.records:
                if (record.outcome != "skip" or record.confirmation.status) and len(record.nodeid) <= MAX_ID_CHARS:
                    self._records[record.nodeid][row].append(record)
                for culprit in record.confirmation.culprits if record.confirmation.cured else ():
                    self._culprits[culprit][row].append(record.nodeid)

    def result(self) -> Manifest:
        nodeids = self._records.keys() | self._culprits.keys()
        if self._environments.keys() != self._manifest.environments.keys():
            nodeids |= {entry.target for entry in self._manifest.entries if entry.automatic}
        swaps = [swap for nodeid in sorted(nodeids) for swap in (self._outcomes(nodeid), self._isolation(nodeid))]
        edited = swap_entries(self._manifest, [swap for swap in swaps if swap is not None])
        return with_environments(edited, self._environments)

    def _outcomes(self, nodeid: str) -> Swap | None:
        observed = self._records.get(nodeid, {})
        exact = self._before.index.exact(nodeid)
        if not exact and all(r.outcome == "pass" and not r.confirmation.alone for rs in observed.values() for r in rs):
            return None
        dtype = min((record.dtype for records in observed.values() for record in records), default="")
        old = [e for e in exact if not e.is_instruction and (observed or e.automatic) and self._in_reach(e, dtype)]
        table = self._table(old, dtype, bool(observed))
        for row, records in observed.items():
            covering = self._after[row].first(self._before.index.covering(nodeid), dtype)
            borrowed = self._before.of(nodeid, self._facts[row], dtype)
            for record in sorted(records, key=lambda record: (record.observed, record.signal, record.op)):
                # What the run expected needs no confirmation, even if it was borrowed from a file's entry.
                if explains(borrowed, record) and not record.confirmation.status:
                    record = record.with_confirmation(status="confirmed")
                entry = table[row] = _concluded(record, table[row], covering, _disagree(records), self._exact)
                if entry and record.unskipped and record.outcome != "pass" and (entry.automatic or not entry.note):
                    table[row] = entry._replace(note=reasons_of(record))
        return self._swap(old, self._with_current_notes(table, observed), dtype)

    def _isolation(self, nodeid: str) -> Swap | None:
        culprit_in = self._culprits.get(nodeid, {})
        old = [e for e in self._before.index.exact(nodeid) if e.outcomes == ("isolate",) and e.automatic]
        if not old and not culprit_in:
            return None
        table = self._table(old, "", bool(culprit_in))
        for row, victims in culprit_in.items():
            if not self._before.of(nodeid, self._facts[row]).isolate:
                victim = printable(min(victims)[:200]).strip()
                table[row] = Entry(nodeid, ("isolate",), note=f"{AUTO} breaks {victim}")
        for row, records in self._records.get(nodeid, {}).items():
            if row not in culprit_in and all(record.confirmation.shares for record in records):
                table[row] = None
        return self._swap(old, table, "")

    def _in_reach(self, entry: Entry, dtype: str) -> bool:
        """Return whether an entry may be rewritten: not if it is for another dtype, or an unnamed environment."""
        return any(view.applies(entry, dtype) for view in (*self._old_lines, *self._after.values()))

    def _table(self, entries: Sequence[Entry], dtype: str, observed: bool) -> dict[Environment, Entry | None]:
        table: dict[Environment, Entry | None] = {}
        for row in self._rows:
            view = self._before.view(self._facts.get(row, row))
            # An id that a new device did not run most likely names another device: leave its line alone.
            if not observed and row in self._facts and not (view.line or view.lender):
                view = self._after[row] if self._same_hardware(row) else view
            table[row] = next((entry for entry in entries if view.applies(entry, dtype)), None)
        return table

    def _same_hardware(self, row: Environment) -> bool:
        return not any(env.device == row.device for env in self._manifest.environments)

    def _with_current_notes(self, table: Table, observed: dict[Environment, list[Record]]) -> Table:
        """Rewrite an automatic note when no environment that relies on it still shows its cause."""
        current = dict(table)
        for entry in {entry for entry in table.values() if entry and entry.automatic}:
            rows = [row for row in table if table[row] == entry]
            records = [r for row in rows for r in observed.get(row, ()) if entry.allows(r.observed)]
            # A note's kind is part of what is expected, so only a confirmed change may replace it.
            one_kind = len({entry.kind or r.kind for r in records} | {r.kind for r in records}) == 1
            outdated = one_kind and not any(cause_holds(entry.note, record) for record in records)
            if outdated and all(row in observed for row in rows):
                current.update(dict.fromkeys(rows, entry._replace(note=min(map(note_for, records)))))
        return current

    def _swap(self, old: Sequence[Entry], table: Table, dtype: str) -> Swap | None:
        current = {row: next((e for e in old if self._after[row].applies(e, dtype)), None) for row in table}
        doubled = len({entry.conditions for entry in old}) < len(old)
        if current == table and not doubled and not (self._retires and all(entry.automatic for entry in old)):
            return None
        return old, entries_for(table)


def _unseen_hardware(environments: Collection[Environment]) -> list[Environment]:
    """Return rows for real GPUs while only emulation has a line, so that it never speaks for them."""
    real = {env.device for env in environments if not env.emulated}
    emulated_only = sorted({env.device for env in environments if env.emulated} - real)
    return [Environment(device, gpu) for device in emulated_only for gpu in ("physical", "virtual")]


def _disagree(records: Iterable[Record]) -> tuple[str, ...]:
    """Return the outcomes of one test in one environment, if several runs saw different ones."""
    seen = {
        record.as_listed for record in records if record.outcome != "skip" and record.confirmation.status != "victim"
    }
    return tuple(seen) if len(seen) > 1 else ()


def _concluded(
    record: Record, entry: Entry | None, covering: Entry | None, varies: tuple[str, ...], exact: bool
) -> Entry | None:
    """Return the exact entry that a test should have after `record`."""
    above = Expectation(covering, covers_several=True)
    if entry and entry.automatic and entry.flaky and record.confirmation.passes >= PASSES_TO_END and not varies:
        return None
    # A flaky test may have had the listed outcome in this run by luck.
    is_steady = not (varies and record.confirmation.status) and (
        record.confirmation.status != "flaky" or bool(covering and not entry)
    )
    if is_steady and explains(Expectation(entry, exact=exact) if entry else above, record):
        return entry
    if record.confirmation.status not in ("confirmed", "flaky"):
        return entry
    if record.outcome == "skip" or (exact and record.marked_xfail):
        return None
    outcomes = {record.as_listed, *varies}
    if record.confirmation.status == "flaky":
        outcomes.update(outcome for outcome in record.confirmation.alone if outcome != "skip")
    if entry and entry.flaky:
        if all(map(entry.allows, outcomes)):
            return entry
        outcomes.update(entry.outcomes)
    if "fail" in outcomes:
        outcomes = {outcome for outcome in outcomes if not outcome.startswith("fail:")}
    if len(outcomes) == 1 and explains(above, record):
        return None
    phase = str(record.phase) if len(outcomes) == 1 and record.phase in PHASES else ""
    if entry is None:
        return Entry(record.nodeid, in_outcome_order(outcomes), note=note_for(record), phase=phase)
    keeps_note = (entry.note and not entry.automatic) or (entry.automatic and record.outcome == "pass")
    note = entry.note if keeps_note else note_for(record)
    return entry._replace(outcomes=in_outcome_order(outcomes), note=note, phase=phase)
