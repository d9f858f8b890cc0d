import sys

from pytest_mps.cli import main

sys.exit(main())
