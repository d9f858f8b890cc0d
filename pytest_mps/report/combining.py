"""Several result files as one: shards, or the jobs of a CI matrix."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_mps.manifest.matching import file_id
from pytest_mps.manifest.update import Run
from pytest_mps.model.environment import Environment
from pytest_mps.model.errors import InputError
from pytest_mps.model.records import Record
from pytest_mps.model.review import combined
from pytest_mps.model.run_info import Notes
from pytest_mps.report.digest import Digest
from pytest_mps.report.history import Commit, by_commit, history_of
from pytest_mps.report.ranking import Ranking
from pytest_mps.report.results import Results
from pytest_mps.report.wording import count

_MOST_FILES = 20
_NO_TESTS_COLLECTED = 5


def require_one_commit(results: Sequence[Results]) -> None:
    commits = {result.commit: result.name for result in results if result.commit}
    if len(commits) > 1:
        listed = ", ".join(f"{name} is of {commit[:12]}" for commit, name in commits.items())
        raise InputError(f"these results are of different commits: {listed}. Run every shard on one commit.")


def _shard_sets(results: Sequence[Results]) -> dict[tuple[Environment, int], list[Results]]:
    sets = defaultdict(list)
    for result in results:
        if result.environment is not None:
            sets[result.environment, result.shard[1]].append(result)
    return sets


def _gaps(shards: int, members: Sequence[Results]) -> Iterator[str]:
    present = {member.shard[0] for member in members}
    yield from (f"shard {number}/{shards} is missing" for number in range(1, shards + 1) if number not in present)
    if len({member.dealing for member in members if member.finished}) > 1:
        yield "the shards collected different files, and one may have fallen between them"


def _missing_shards(results: Sequence[Results]) -> list[str]:
    sets = _shard_sets(results).items()
    return sorted(f"{gap} for {environment}" for (environment, n), members in sets for gap in _gaps(n, members))


def what_is_missing(results: Sequence[Results]) -> list[str]:
    """Return a line for each run that did not finish, and for each shard with no file."""
    return [*(_how_far(result) for result in results if not result.finished), *_missing_shards(results)]


def _how_far(result: Results) -> str:
    if result.exit_code == _NO_TESTS_COLLECTED:
        return f"{result.name} collected no test."
    said = [f"{result.name} did not finish."]
    if result.running:
        said.append(f"It was running {', '.join(result.running)}.")
    if unrun := result.selected - Counter(file_id(record.nodeid) for record in result.records):
        files = ", ".join([*unrun][:_MOST_FILES]) + (" and more" if len(unrun) > _MOST_FILES else "")
        said.append(f"Of its {count(result.selected.total(), 'test')}, {unrun.total():,} did not run, in {files}.")
    return " ".join(said)


def runs_of(results: Sequence[Results]) -> list[Run]:
    records: dict[Environment, list[Record]] = defaultdict(list)
    devices: dict[Environment, set[str]] = defaultdict(set)
    whole: set[Environment] = set()
    for (_, shards), members in _shard_sets(results).items():
        for member in members:
            for record in member.records:
                records[record.environment].append(record)
                devices[record.environment].update(member.devices)
        whole_members = [member for member in members if member.whole]
        if not any(_gaps(shards, whole_members)):
            whole.update(record.environment for member in members for record in member.records)
    exact = any(result.exact for result in results)
    moves = dict(sorted(move for result in results for move in result.moves.items()))
    return [Run(env, found, env in whole, tuple(sorted(devices[env])), exact, moves) for env, found in records.items()]


def digest_of(results: Sequence[Results]) -> Digest:
    """Return the digest of the newest commit's results, with the history if there are older ones."""
    commits = by_commit(results)
    runs, audits = ([result for result in commits[-1] if result.audit == audit] for audit in (False, True))
    digest = _digest_of_one_commit(runs or audits)
    digest.audit = _digest_of_one_commit(audits) if runs and audits else None
    if len(commits) > 1:
        digest.history = history_of([Commit(group, not what_is_missing(group)) for group in commits])
    return digest


def _digest_of_one_commit(results: Sequence[Results]) -> Digest:
    digest = Digest(Ranking(audit=any(result.audit for result in results)), notes=_notes(results))
    earlier: set[object] = set()
    for result in sorted(results, key=lambda result: result.name):
        digest.commits.update(filter(None, [result.commit]))
        digest.faults += result.faults
        digest.fault_commands |= {fault: result.command for fault in result.faults if result.command}
        digest.moves |= result.moves
        # What two files both have counts once. Within one, a test counts as often as pytest ran it.
        keys = [(record.environment, record.nodeid, record.observed, record.verdict) for record in result.records]
        for key, record in zip(keys, result.records, strict=True):
            if key not in earlier:
                digest.add(record, result.command)
        earlier.update(keys)
    if reviews := [result.review for result in results if result.review]:
        digest.sites.apply(combined(reviews))
    digest.warnings += what_is_missing(results)
    digest.exit_codes = {result.exit_code for result in results if result.exit_code is not None}
    not_updates = [result for result in results if not (result.update and result.exit_code == 0)]
    digest.has_update = len(not_updates) < len(results)
    digest.has_failures = any(record.verdict == "failed" for result in not_updates for record in result.records)
    return digest


def _notes(results: Sequence[Results]) -> Notes:
    """Return the notes that hold for all the files."""
    counts = sum((Counter(dict(result.notes.counts)) for result in results), Counter[str]())
    with_tests = [result for result in results if result.records]
    notes = Notes(
        borrowed=tuple(dict.fromkeys(line for result in results for line in result.notes.borrowed)),
        skipped_files=tuple(dict.fromkeys(line for result in results for line in result.notes.skipped_files)),
        device_unused=bool(with_tests) and all(result.notes.device_unused for result in with_tests),
        counts=tuple(counts.items()) if all(result.notes.counts for result in with_tests) else (),
    )
    # A shard by itself shows nothing about an entry.
    if what_is_missing(results):
        return notes
    failing = {record.entry for result in results for record in result.records if record.goes_wrong}
    passing = {line for result in results for line in result.notes.passing} - failing
    # In a matrix, a test may exist in one environment only.
    unmatched = set.intersection(*(set(result.notes.unmatched) for result in results))
    return notes._replace(passing=tuple(sorted(passing)), unmatched=tuple(sorted(unmatched)))
