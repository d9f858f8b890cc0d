"""The environment variables that say how MPS behaves."""

import os

# Lets operators with no MPS kernel run on the CPU.
FALLBACK_VARIABLE = "PYTORCH_ENABLE_MPS_FALLBACK"
# While it is set, pytest_mps.pth gives each new interpreter the emulated device.
EMULATED_VARIABLE = "PYTEST_MPS_EMULATED"


def fallback_in_effect() -> str:
    return "off" if os.environ.get(FALLBACK_VARIABLE, "0").strip() in ("0", "") else "on"
