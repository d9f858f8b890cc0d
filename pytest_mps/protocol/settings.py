"""The options of an active run, as the guard and its processes share them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pytest_mps.manifest.entries import Entry
from pytest_mps.model.errors import InputError

DEFAULT_TIMEOUT = 600.0
# A tight limit for tests must not turn a cold `import torch` into a timeout.
_LEAST_IMPORT_TIMEOUT = 20.0
# Hooks may load torch too, and after the tests they may write large reports.
_LEAST_HOOK_TIMEOUT, _LEAST_FINISH_TIMEOUT = 5.0, 60.0
_EXIT_TIMEOUTS = (5.0, 30.0)


@dataclass(frozen=True)
class Settings:
    """Each option, from the command line or else from the ini file."""

    default_device: bool
    fallback: str
    emulate: bool
    # The releases of torch to emulate, as typed. Empty for the installed one.
    torch: str
    audit: bool
    for_cuda: bool
    isolate: str
    # What turned isolation off, if the user did not.
    off_because: str
    start: str
    # None if the run does not say; 0 is no limit.
    timeout: float | None
    asked_import_timeout: float | None
    # In bytes; 0 is no limit.
    max_memory: int
    retries: int
    manifest: Path
    manifest_named: bool
    strict: bool
    exact: bool
    run_known: bool
    # Skips and xfails whose reason has this word are lifted.
    unskip: str
    # pytest's --runxfail, under which entries excuse nothing.
    runxfail: bool
    # Of the manifest; and in an audit, of the baseline.
    update: bool
    update_baseline: bool
    confirm: bool
    keep_envs: bool
    results: Path | None
    report: Path | None
    patch: Path | None
    diagnose: bool
    compare: bool
    repro_dir: Path
    shard: tuple[int, int] | None

    def without_isolation(self, because: str) -> "Settings":
        return replace(self, isolate="off", off_because=self.off_because or because)

    def adapted_to(self, early: "Settings") -> "Settings":
        """Return these settings without a guard if `early`, read before the conftests loaded, had none."""
        return self.without_isolation(early.off_because) if early.isolate == "off" else self

    def _limit(self, seconds: float) -> float:
        return 0 if self.isolate == "off" else seconds

    @cached_property
    def test_timeout(self) -> float:
        return self._limit(DEFAULT_TIMEOUT if self.timeout is None else self.timeout)

    @property
    def import_timeout(self) -> float:
        if self.asked_import_timeout is not None:
            return self.asked_import_timeout
        return DEFAULT_TIMEOUT if self.timeout is None else self.timeout and max(self.timeout, _LEAST_IMPORT_TIMEOUT)

    @property
    def hook_timeout(self) -> float:
        return self._limit(self.import_timeout and max(self.import_timeout, _LEAST_HOOK_TIMEOUT))

    @cached_property
    def finish_timeout(self) -> float:
        return self._limit(self.import_timeout and max(self.import_timeout, _LEAST_FINISH_TIMEOUT))

    @property
    def exit_timeout(self) -> float:
        """For exit handlers and the threads that tests have left running."""
        least, most = _EXIT_TIMEOUTS
        if self.asked_import_timeout is not None:
            return self.hook_timeout
        return self.test_timeout and min(max(self.test_timeout, least), most)

    def leaves_unrun(self, entry: Entry) -> bool:
        """Return whether a test with this entry is reported without running."""
        xfailed_unrun = entry.may_crash and (self.isolate == "off" or not self.run_known) and not self.runxfail
        return entry.outcomes == ("skip",) or xfailed_unrun

    def outputs(self) -> list[tuple[Path, str]]:
        """Return the files that the run overwrites, each with what it is."""
        outputs = [(self.results, "the results"), (self.report, "the report"), (self.patch, "the patch")]
        for path, purpose in outputs:
            if path is not None and path.resolve() == self.manifest.resolve():
                raise InputError(f"{path}: {purpose} would overwrite the manifest. Choose another path.")
        return [(path, purpose) for path, purpose in outputs if path is not None]
