"""Makes a process import changed copies of some source files. The files themselves stay as they are."""

import linecache
import os
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from types import CodeType


def install(changed: Mapping[str, bytes]) -> None:
    """Use these contents, by real path, from now on. No bytecode is written for them."""
    real = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if (data := changed.get(os.path.realpath(loader.path))) is None:
            return real(loader, fullname)
        # For tracebacks and TorchScript. With no time, the entry is never checked against the file.
        linecache.cache[loader.path] = (
            len(data),
            None,
            [f"{line}\n" for line in decode_source(data).split("\n")],
            loader.path,
        )
        return loader.source_to_code(data, loader.path)

    setattr(SourceFileLoader, "get_code", get_code)  # noqa: B010 - typed as a method
