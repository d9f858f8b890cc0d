"""Reading the settings of an active run from the command line and the ini file."""

import argparse
import os
from pathlib import Path
from typing import Any

import pytest

from pytest_mps.compat.pytest import ini_text
from pytest_mps.config.options import OPTIONS, Option
from pytest_mps.devices.variables import EMULATED_VARIABLE
from pytest_mps.manifest.entries import DEFAULT_NAME
from pytest_mps.model import releases
from pytest_mps.model.errors import InputError
from pytest_mps.model.finding import PATCH_SUFFIXES
from pytest_mps.protocol.settings import Settings
from pytest_mps.system.posix import CAN_GUARD, require_guard

_NOT_IN_AN_AUDIT = ("confirm", "diagnose", "compare", "default-device", "unskip")
_NEED_PROCESSES = ("audit", "emulate", "update", "confirm", "diagnose", "compare")
_OPTIONS = {option.name: option for option in OPTIONS}


_DEBUGGERS = (("usepdb", "--pdb"), ("trace", "--trace"))


def read_settings(config: pytest.Config, typed: argparse.Namespace) -> Settings:
    values = _Values(config, typed)
    off_because = next((flag for dest, flag in _DEBUGGERS if getattr(typed, dest, False)), "")
    if not CAN_GUARD:
        off_because = "Windows"
        values.leave_out(_NEED_PROCESSES)
        for name in filter(values.switch, _NEED_PROCESSES):
            require_guard(f"--mps-{name}")
    manifest, strict = values.path("manifest"), values.get("strict")
    audit, update = values.switch("audit"), values.switch("update")
    if audit and (clash := next((name for name in _NOT_IN_AN_AUDIT if getattr(typed, _OPTIONS[name].key, None)), "")):
        raise InputError(
            f"--mps-audit cannot be used with --mps-{clash}: in an audit, tests have the outcomes of the CPU. "
            "Run the two apart."
        )
    if (patch := values.path("patch")) and not (audit and patch.suffix.lower() in PATCH_SUFFIXES):
        raise InputError("--mps-patch needs --mps-audit, and a name that ends in .patch or .diff.")
    if audit:
        values.leave_out(_NOT_IN_AN_AUDIT)
    emulate = audit or values.switch("emulate") or bool(os.environ.get(EMULATED_VARIABLE))
    confirm = values.switch("confirm") or (update and not audit)
    return Settings(
        torch=_releases(values.get("torch") or "", bool(getattr(typed, "mps_torch", None)), emulate, audit),
        audit=audit,
        for_cuda=audit or values.switch("for-cuda"),
        default_device=values.switch("default-device"),
        fallback=values.get("fallback") or "",
        emulate=emulate,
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
        run_known=values.get("known") != "skip" or confirm or bool(values.get("unskip")),
        unskip=values.get("unskip") or "",
        runxfail=bool(getattr(typed, "runxfail", False)),
        update=update and not audit,
        update_baseline=update and audit,
        confirm=confirm,
        keep_envs=values.switch("keep-envs"),
        results=values.path("results"),
        report=values.path("report"),
        patch=patch,
        diagnose=values.switch("diagnose"),
        compare=values.switch("compare"),
        repro_dir=values.path("repro-dir") or config.invocation_params.dir / "mps-repro",
        shard=values.get("shard"),
    )


def _releases(text: str, is_typed: bool, emulate: bool, audit: bool) -> str:
    """Return the value of --mps-torch if this run can use it. The ini key may be meant for other runs."""
    try:
        fits = bool(text) and (len(releases.parse(text)) == 1 or audit) and emulate
    except InputError as error:
        raise InputError(f"{'--mps-torch' if is_typed else 'mps_torch'}: {error}") from None
    if is_typed and not fits:
        raise InputError("--mps-torch takes one release with --mps-emulate, or also a range with --mps-audit.")
    return text if fits else ""


def path_option(config: pytest.Config, typed: argparse.Namespace, name: str) -> Path | None:
    """Read one option that names a path, even if the others are unusable."""
    return _Values(config, typed).path(name)


class _Values:
    """Reads an option from the command line, or else from the ini file."""

    def __init__(self, config: pytest.Config, typed: argparse.Namespace) -> None:
        self._config = config
        self._typed = typed
        self._left_out: tuple[str, ...] = ()

    def leave_out(self, names: tuple[str, ...]) -> None:
        """Ignore the ini keys of these options, which are meant for other runs."""
        self._left_out += names

    def get(self, name: str) -> Any:
        option = _OPTIONS[name]
        typed = getattr(self._typed, option.key, None)
        return self._from_ini(option) if typed is None and option.has_ini_key and name not in self._left_out else typed

    def _from_ini(self, option: Option) -> Any:
        if not (value := ini_text(self._config, option.key).strip()):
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
