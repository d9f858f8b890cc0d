"""Rebuilding a warning that a test raised in another process."""

import sys
import warnings

from pytest_mps.protocol.events import Warned


def rebuilt(warned: Warned) -> warnings.WarningMessage:
    """Return the warning, of its real class if this process has that and it prints the same."""
    try:
        category = getattr(sys.modules[warned.module], warned.category)
        message = category.__new__(category, warned.text)
        faithful = str(message) == warned.text
    except Exception:
        faithful = False
    if not faithful:
        category = _stand_in(warned.category.rpartition(".")[2])
        message = category(warned.text)
    return warnings.WarningMessage(message, category, warned.filename, warned.lineno)


def _stand_in(name: str) -> type[Warning]:
    return type(name, (Warning,), {"__module__": __name__})


def __getattr__(name: str) -> type[Warning]:
    """Make a stand-in class for xdist's controller, which looks a warning's class up by module and name."""
    if name.startswith("__"):
        raise AttributeError(name)
    return _stand_in(name)
