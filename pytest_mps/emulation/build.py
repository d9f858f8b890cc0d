"""Compiling and self-testing the shim, once for each torch build. Nothing here imports torch."""

import hashlib
import importlib.util
import os
import runpy
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from pytest_mps.devices.variables import EMULATED_VARIABLE
from pytest_mps.model.environment import version_numbers
from pytest_mps.model.errors import InputError
from pytest_mps.model.releases import NEWEST
from pytest_mps.process.children import Process, python_command
from pytest_mps.system.posix import require_guard

_OLDEST_TORCH = (2, 8)
_SECONDS = 600
_HERE = Path(__file__).parent


class Shim(NamedTuple):
    """The compiled device for one build of torch, and where it is cached."""

    folder: Path
    torch_folder: Path
    torch_version: str

    @property
    def library(self) -> Path:
        return self.folder / "shim.so"

    @property
    def table(self) -> Path:
        return self.folder / "operators.json"


def _refusal(cause: str) -> InputError:
    return InputError(f"cannot emulate MPS: {cause}")


def locate() -> Shim:
    """Return where the shim for the installed torch belongs, whether or not it is there yet."""
    require_guard("Emulation")
    if not sys.platform.startswith("linux"):
        raise _refusal("that needs Linux. On a Mac, leave emulation out and use the real device.")
    spec = importlib.util.find_spec("torch")
    torch = Path(spec.origin).parent if spec and spec.origin else None
    if torch is None or not (torch / "lib/libtorch_cpu.so").exists():
        raise _refusal("torch is not installed with its libraries. Run: pip install torch")
    about = (torch / "version.py").read_text(encoding="utf-8")
    version = runpy.run_path(str(torch / "version.py"))["__version__"]
    if version_numbers(version) < _OLDEST_TORCH:
        raise _refusal(f"torch {version} is too old. Install {'.'.join(map(str, _OLDEST_TORCH))} or newer.")
    key = hashlib.sha256(f"{about}{(torch / 'lib/libtorch_cpu.so').stat().st_size}".encode())
    for source in sorted([_HERE / "table.py", *(_HERE / "native").iterdir()]):
        key.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytest-mps").absolute()
    return Shim(cache / f"torch-{version}-{key.hexdigest()[:16]}", torch, version)


def ensure_built() -> Shim:
    shim = locate()
    if shim.folder.exists():
        return shim
    import filelock

    try:
        shim.folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{shim.folder}.lock"):
            if not shim.folder.exists():
                _build(shim)
    except OSError as error:
        raise _refusal(f"cannot write {shim.folder}: {error.strerror}. Set XDG_CACHE_HOME to another folder.") from None
    return shim


def _build(shim: Shim) -> None:
    """Compile the shim. Its folder gets its name only once the self-test has passed."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if (program := shutil.which(compiler[0])) is None:
        raise _refusal(f"no C++ compiler ({compiler[0]!r}) was found. Install g++ or clang, or set CXX.")
    if importlib.util.find_spec("yaml") is None:
        raise _refusal("PyYAML is missing. Install pytest-mps with its 'emulate' extra, or run: pip install pyyaml")
    print(f"pytest-mps: compiling the emulated device for torch {shim.torch_version} (once)...", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=shim.folder.parent) as scratch:
        draft = shim._replace(folder=Path(scratch, "draft"))
        draft.folder.mkdir()
        libraries = (shim.torch_folder / "lib/libtorch_cpu.so").resolve().parent
        # conda keeps the headers beside the libraries, outside the package.
        includes = [f"-I{folder}" for folder in (shim.torch_folder / "include", libraries.parent / "include")]
        options = ["-std=c++20", "-O1", "-shared", "-fPIC", "-w", *includes, "-o", str(draft.library)]
        link = [f"-L{libraries}", "-lc10", "-ltorch_cpu"]
        source = str(_HERE / "native/shim.cpp")
        compiling = Process.spawn([program, *compiler[1:], *options, source, *link], os.environ)
        try:
            _finish(_python("table", "write", draft), "reading its operators", shim)
        except BaseException:
            compiling.close()
            raise
        _finish(compiling, "compiling", shim)
        _finish(_python("selftest", "main", draft), "the self-test", shim)
        draft.folder.rename(shim.folder)


def _python(module: str, function: str, shim: Shim) -> Process:
    environ = {name: value for name, value in os.environ.items() if name != EMULATED_VARIABLE}
    return Process.spawn(python_command(f"{__package__}.{module}", function, str(shim.folder)), environ)


def _finish(process: Process, doing: str, shim: Shim) -> None:
    try:
        crash = process.crash(None if process.wait(_SECONDS) else _SECONDS)
    finally:
        process.close()
    if process.status != 0:
        errors = [line for line in crash.stderr.splitlines() if "error:" in line][:3] or crash.native[-3:]
        raise _refusal(
            f"cannot serve torch {shim.torch_version}: {doing} ended in {crash.ending}. It needs a C++20 compiler, "
            f"and is tested with torch 2.8 to {NEWEST}.\n" + "\n".join(f"  {line[:300]}" for line in errors)
        )
