"""The environment variables that say how MPS behaves."""

import os

from pytest_mps.model import releases
from pytest_mps.model.releases import Release

# Lets operators with no MPS kernel run on the CPU.
FALLBACK_VARIABLE = "PYTORCH_ENABLE_MPS_FALLBACK"
# While it is set, pytest_mps.pth gives each new interpreter the emulated device.
EMULATED_VARIABLE = "PYTEST_MPS_EMULATED"
# The value of --mps-torch, for that device.
RELEASES_VARIABLE = "PYTEST_MPS_TORCH"


def fallback_in_effect() -> str:
    return "off" if os.environ.get(FALLBACK_VARIABLE, "0").strip() in ("0", "") else "on"


def releases_in_effect(installed: str) -> tuple[Release, ...]:
    """Return the releases of torch that the emulated device answers for, given the installed version."""
    asked = os.environ.get(RELEASES_VARIABLE)
    return releases.parse(asked) if asked else (Release.of(installed),)
