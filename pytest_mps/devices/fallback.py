"""The variable that lets operators with no MPS kernel run on the CPU."""

import os

FALLBACK_VARIABLE = "PYTORCH_ENABLE_MPS_FALLBACK"


def fallback_in_effect() -> str:
    return "off" if os.environ.get(FALLBACK_VARIABLE, "0").strip() in ("0", "") else "on"
