"""Reads torch's macOS wheels: writes the table of operators with no MPS kernel, and checks our limits against them.

For a new release, add it to KNOWN in pytest_mps/model/releases.py, run this, and settle what it prints. Then run
derive_lacking_functions.py. It exits 1 if a row disagrees with a wheel, or if a newer release than KNOWN has come out.
"""

import argparse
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
_LONGEST_INLINED = 22
_PIP = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.12"]


def wheel_of(release, folder):
    """Return a release's wheel, which is downloaded if it is not in `folder`."""
    if not any(folder.glob(f"torch-{release}.*macosx*.whl")):
        download(f"torch=={release}.*", folder)
    return zipfile.ZipFile(max(folder.glob(f"torch-{release}.*macosx*.whl")))


def download(requirement, folder):
    subprocess.run([*_PIP, "--platform=macosx_15_0_arm64", f"--dest={folder}", requirement], check=True)


def write_operators(wheels):
    """An operator that a release does not have yet, or has no more, counts as in the nearest release that has it."""
    tables = {}
    for release, wheel in wheels.items():
        source = wheel.read("torchgen/packaged/ATen/native/native_functions.yaml")
        tables[release] = lacking_in(yaml.load(source, Loader=yaml.CSafeLoader))

    def lacks(name, position):
        having = [n for n, release in enumerate(KNOWN) if name in tables[release]]
        return tables[KNOWN[min(having, key=lambda n: abs(n - position))]][name]

    names = sorted({name for table in tables.values() for name, lacking in table.items() if lacking})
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
    parser.add_argument("--since", type=Release.of, default=NEWEST, help="list messages with no row from this release")
    args = parser.parse_args()
    download("torch", args.folder)
    latest = max(Release.of(path.name.split("-")[1]) for path in args.folder.glob("torch-*.whl"))
    wheels = {release: wheel_of(release, args.folder) for release in KNOWN}
    write_operators(wheels)
    libraries = {release: wheel.read("torch/lib/libtorch_cpu.dylib") for release, wheel in wheels.items()}
    wrong = list(disagreements(libraries))
    print(f"Rows whose message has gone: {len(wrong)}", *wrong, sep="\n")
    for release in (release for release in KNOWN if release >= args.since):
        left = messages_without_row(libraries[release], release)
        print(f"Messages of {release} with no row: {len(left)}", *(f"  {text[:160]!r}" for text in left), sep="\n")
    if latest > NEWEST:
        print(f"torch {latest} has come out, and the tables end at {NEWEST}.")
    return bool(wrong) or latest > NEWEST


if __name__ == "__main__":
    sys.exit(main())
