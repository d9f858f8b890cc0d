"""The options of an active run, checked and typed."""

import argparse
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from pytest_mps import compat
from pytest_mps.emulation import loader
from pytest_mps.manifest.entries import DEFAULT_NAME, Entry
from pytest_mps.model.errors import InputError
from pytest_mps.process.system import CAN_GUARD, require_guard
from pytest_mps.session.options import OPTIONS, Option

DEFAULT_TIMEOUT = 600.0
# A tight limit for tests must not turn a cold `import torch` into a timeout.
_LEAST_IMPORT_TIMEOUT = 20.0
# Hooks may load torch too, and after the tests they may write large reports.
_LEAST_HOOK_TIMEOUT, _LEAST_FINISH_TIMEOUT = 5.0, 60.0
_EXIT_TIMEOUTS = (5.0, 30.0)
_NOT_IN_AN_AUDIT = ("update", "confirm", "diagnose", "compare", "default-device")
_NEED_PROCESSES = ("audit", "emulate", "update", "confirm", "diagnose", "compare")
_OPTIONS = {option.name: option for option in OPTIONS}


@dataclass(frozen=True)
class Settings:
    """Each option, from the command line or else from the ini file."""

    default_device: bool
    fallback: str
    emulate: bool
    audit: bool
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
    # pytest's --runxfail, under which entries excuse nothing.
    runxfail: bool
    update: bool
    confirm: bool
    keep_envs: bool
    results: Path | None
    report: Path | None
    diagnose: bool
    compare: bool
    repro_dir: Path
    shard: tuple[int, int] | None

    @classmethod
    def read(cls, config: pytest.Config, typed: argparse.Namespace) -> "Settings":
        values = _Values(config, typed)
        off_because = next((flag for dest, flag in _DEBUGGERS if getattr(typed, dest, False)), "")
        if not CAN_GUARD:
            off_because = "Windows"
            values.leave_out(_NEED_PROCESSES)
            for name in filter(values.switch, _NEED_PROCESSES):
                require_guard(f"--mps-{name}")
        manifest, strict = values.path("manifest"), values.get("strict")
        audit = values.switch("audit")
        if audit and (
            clash := next((name for name in _NOT_IN_AN_AUDIT if getattr(typed, _OPTIONS[name].key, None)), "")
        ):
            raise InputError(
                f"--mps-audit cannot be used with --mps-{clash}: in an audit, tests have the outcomes of the CPU. "
                "Run the two apart."
            )
        if audit:
            values.leave_out(_NOT_IN_AN_AUDIT)
        return cls(
            audit=audit,
            default_device=values.switch("default-device"),
            fallback=values.get("fallback") or "",
            emulate=audit or values.switch("emulate") or loader.is_installed(),
            isolate="off" if off_because else values.get("isolate") or "shared",
            off_because=off_because,
            start=values.get("start") or "auto",
            timeout=values.get("timeout"),
            asked_import_timeout=values.get("import-timeout"),
            max_memory=values.get("max-memory") or 0,
            retries=values.get("retries") or 0,
            manifest=manifest or config.rootpath / DEFAULT_NAME,
            manifest_named=manifest is not None,
            strict=strict != "off",
            exact=strict == "exact",
            run_known=values.get("known") != "skip",
            runxfail=bool(getattr(typed, "runxfail", False)),
            update=values.switch("update"),
            confirm=values.switch("confirm") or values.switch("update"),
            keep_envs=values.switch("keep-envs"),
            results=values.path("results"),
            report=values.path("report"),
            diagnose=values.switch("diagnose"),
            compare=values.switch("compare"),
            repro_dir=values.path("repro-dir") or config.invocation_params.dir / "mps-repro",
            shard=values.get("shard"),
        )

    def without_isolation(self, because: str) -> "Settings":
        return replace(self, isolate="off", off_because=self.off_because or because)

    def adapted_to(self, early: "Settings") -> "Settings":
        """Whether the process has a guard was settled before the conftests loaded."""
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
        xfailed_unrun = entry.may_die and (self.isolate == "off" or not self.run_known) and not self.runxfail
        return entry.outcomes == ("skip",) or xfailed_unrun

    def outputs(self) -> list[tuple[Path, str]]:
        """The files that the run overwrites, each with what it is."""
        outputs = [(self.results, "the results"), (self.report, "the report")]
        for path, purpose in outputs:
            if path is not None and path.resolve() == self.manifest.resolve():
                raise InputError(f"{path}: {purpose} would overwrite the manifest. Choose another path.")
        return [(path, purpose) for path, purpose in outputs if path is not None]


def path_option(config: pytest.Config, typed: argparse.Namespace, name: str) -> Path | None:
    """For when the other options may be unusable."""
    return _Values(config, typed).path(name)


_DEBUGGERS = (("usepdb", "--pdb"), ("trace", "--trace"))


class _Values:
    """Reads an option from the command line, or else from the ini file."""

    def __init__(self, config: pytest.Config, typed: argparse.Namespace) -> None:
        self._config = config
        self._typed = typed
        self._left_out: tuple[str, ...] = ()

    def leave_out(self, names: tuple[str, ...]) -> None:
        """Their ini keys are for other runs."""
        self._left_out += names

    def get(self, name: str) -> Any:
        option = _OPTIONS[name]
        typed = getattr(self._typed, option.key, None)
        return self._from_ini(option) if typed is None and option.has_ini_key and name not in self._left_out else typed

    def _from_ini(self, option: Option) -> Any:
        if not (value := compat.ini_text(self._config, option.key).strip()):
            return None
        parser = argparse.ArgumentParser(exit_on_error=False)
        parser.add_argument("--value", **option.checks)
        try:
            return parser.parse_args([f"--value={value}"]).value
        except argparse.ArgumentError as error:
            where = f"{self._config.inipath}: " if self._config.inipath else ""
            raise InputError(f"{where}{option.key}: {error.message}") from None

    def switch(self, name: str) -> bool:
        return bool(self.get(name) == "on")

    def path(self, name: str) -> Path | None:
        config, value = self._config, self.get(name)
        ini_folder = config.inipath.parent if config.inipath else config.rootpath
        folder = config.invocation_params.dir if getattr(self._typed, _OPTIONS[name].key, None) else ini_folder
        return Path(os.path.normpath(folder / os.path.expanduser(value))) if value else None
