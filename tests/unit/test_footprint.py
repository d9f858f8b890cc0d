"""The macOS memory reading, against a C function that fills the structure of <sys/resource.h>."""

import ctypes
import shutil
import subprocess

import pytest

from pytest_mps.system.memory import footprint

# After a 16-byte UUID come ten 64-bit fields, of which the seventh is the resident size and the eighth the footprint.
SOURCE = """
#include <stdint.h>
#include <unistd.h>
int proc_pid_rusage(int pid, int flavor, uint64_t *buffer) {
    for (int field = 0; field < 10; field++) buffer[2 + field] = (uint64_t)(field + 1) << 32;
    return pid == getpid() && flavor == 0 ? 0 : -1;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_footprint_is_read_and_not_the_resident_size(tmp_path):
    library = tmp_path / "libproc.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=SOURCE, text=True, check=True)
    assert footprint(ctypes.CDLL(library)) == 8 << 32
