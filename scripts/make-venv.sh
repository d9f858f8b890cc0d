#!/bin/sh
# Usage: make-venv.sh FOLDER [PYTHON...]. Makes a virtual environment with the first Python that is new enough.
set -eu
folder=$1
shift
[ $# -gt 0 ] || set -- python3 python3.13 python3.12 python3.11 python3.10 python3.14 python3.15

# Apple's python3 is 3.9.
new_enough() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; }

if new_enough "$folder/bin/python" && [ -x "$folder/bin/pip" ]; then
    exit 0
fi
for python; do
    if new_enough "$python"; then
        # A second `venv` keeps the link to the first Python, unless the folder is cleared.
        clear=
        [ ! -f "$folder/pyvenv.cfg" ] || clear=--clear
        exec "$python" -m venv $clear "$folder"
    fi
done
echo "pytest-mps needs Python 3.10 or newer, and none of these is one: $*." >&2
echo "Install one (on a Mac: brew install python@3.12), or name yours: make PYTHON=/path/to/python" >&2
exit 1
