"""Reads torch's macOS wheels: writes the table of operators with no MPS kernel, and checks our limits against them.

For a new release, add it to KNOWN in pytest_mps/model/releases.py, run this, and settle what it prints. Then run
derive_lacking_functions.py. It exits 1 if a row's message is gone from a wheel, if a wheel has a message with no row,
or if a newer release than KNOWN has come out.
"""

import argparse
import ast
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import yaml
from limit_messages import messages_without_row

import pytest_mps
from pytest_mps.emulation.limits import EVERY_LIMIT
from pytest_mps.emulation.table import lacking_in
from pytest_mps.model.releases import KNOWN, NEWEST, Release, written

TABLE = Path(pytest_mps.__file__).parent / "findings/lacking_operators.txt"
# A newer torch's dropout calls these on MPS. That of the releases which lack them does not.
_ONLY_NEWER_CALL = {"native_dropout", "native_dropout_backward"}
_LONGEST_INLINED = 22
_PIP = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.12"]


def wheel_of(package, release, folder):
    """Return a release's wheel, which is downloaded if it is not in `folder`."""
    pattern = f"{package}-{release}.*macosx*.whl"
    if not any(folder.glob(pattern)):
        download(f"{package}=={release}.*", folder)
    return zipfile.ZipFile(max(folder.glob(pattern)))


def vision_library(release, folder):
    """Return the compiled part of the torchvision for a release of torch. From 2.14 the newest serves."""
    newest = max(Release.of(path.name.split("-")[1]) for path in folder.glob("torchvision-*.whl"))
    wheel = wheel_of("torchvision", f"0.{release.minor + 15}" if release < Release(2, 14) else newest, folder)
    return b"".join(wheel.read(name) for name in wheel.namelist() if re.fullmatch(r"torchvision/_C\w*\.so", name))


def download(requirement, folder):
    subprocess.run([*_PIP, "--platform=macosx_15_0_arm64", f"--dest={folder}", requirement], check=True)


def kernels_in_python(wheel):
    """Yield the operators whose MPS kernel torch registers from Python, which its table does not show."""
    for name in wheel.namelist():
        if name.endswith(".py") and "/testing/" not in name and b'"MPS"' in (source := wheel.read(name)):
            calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
            # A kernel that names no dispatch key has its library's.
            has_library = any(words[-1:] == ["MPS"] for words in _constants_given_to("Library", calls))
            for words in _constants_given_to("impl", calls):
                if words[1:] == ["MPS"] or (len(words) == 1 and has_library):
                    yield words[0].removeprefix("aten::")


def _constants_given_to(method, calls):
    for call in calls:
        if getattr(call.func, "attr", "") == method:
            yield [node.value for node in call.args if isinstance(node, ast.Constant)]


def write_operators(wheels):
    """An operator that a release does not have yet, or has no more, counts as in the nearest release that has it."""
    tables = {}
    for release, wheel in wheels.items():
        source = wheel.read("torchgen/packaged/ATen/native/native_functions.yaml")
        table, in_python = lacking_in(yaml.load(source, Loader=yaml.CSafeLoader)), set(kernels_in_python(wheel))
        # The functional form of a structured operator calls its out= form.
        tables[release] = {name: table[name] and in_python.isdisjoint((name, f"{name}.out")) for name in table}

    def lacks(name, position):
        having = [n for n, release in enumerate(KNOWN) if name in tables[release]]
        return tables[KNOWN[min(having, key=lambda n: abs(n - position))]][name]

    names = sorted({name for table in tables.values() for name, lacking in table.items() if lacking} - _ONLY_NEWER_CALL)
    rows = [f"{name} {written(r for n, r in enumerate(KNOWN) if lacks(name, n))}" for name in names]
    TABLE.write_text("\n".join([f"# Written by scripts/{Path(__file__).name}.", *rows, ""]), encoding="utf-8")
    print(f"{len(rows)} operators in {TABLE}")


def disagreements(libraries):
    """Yield a line for each message whose rows name other releases than the wheels that hold it."""
    claimed = {}
    for limit in EVERY_LIMIT:
        piece = max(re.split(r"{.*?}", limit.message), key=len).strip()
        claimed.setdefault(piece, set()).update(limit.releases.known)
    for piece, releases in claimed.items():
        holding = {release for release, library in libraries.items() if piece.encode() + b"\0" in library}
        # A Mac builds some messages from parts, and the compiler may turn a short one into instructions.
        if len(piece) > _LONGEST_INLINED and holding & releases and (gone := releases - holding):
            yield f"  gone from {written(gone)}: {piece[:100]!r}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the wheels are kept, about 1 GB")
    args = parser.parse_args()
    download("torch", args.folder)
    download("torchvision", args.folder)
    latest = max(Release.of(path.name.split("-")[1]) for path in args.folder.glob("torch-*.whl"))
    wheels = {release: wheel_of("torch", release, args.folder) for release in KNOWN}
    write_operators(wheels)
    libraries = {
        release: wheel.read("torch/lib/libtorch_cpu.dylib") + vision_library(release, args.folder)
        for release, wheel in wheels.items()
    }
    wrong = list(disagreements(libraries))
    print(f"Rows whose message has gone: {len(wrong)}", *wrong, sep="\n")
    left = messages_without_row(libraries)
    print(
        f"Messages with no row: {len(left)}",
        *(f"  in {written(left[text])}: {text[:160]!r}" for text in left),
        sep="\n",
    )
    if latest > NEWEST:
        print(f"torch {latest} has come out, and the tables end at {NEWEST}.")
    return bool(wrong or left) or latest > NEWEST


if __name__ == "__main__":
    sys.exit(main())
