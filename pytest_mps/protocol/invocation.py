"""How this pytest was started, noted before a conftest can change it, so that others can start the same way."""

from typing import NamedTuple


class Invocation(NamedTuple):
    """All that a new interpreter needs to become the same run."""

    args: list[str]
    folder: str
    environ: dict[str, str]
    path: list[str]
    argv: list[str]
    # The file of `__main__`, and its name if it was run with -m. multiprocessing asks for both.
    main_file: str | None
    main_module: str | None
    plugin_names: list[str]
    # Plugin objects given to `pytest.main()` cannot travel to another process.
    has_plugin_objects: bool
    # One for all processes of a run, or sets would hold their parameters in different orders.
    hash_seed: str
    emulated: bool = False
    # The configuration of an enclosing `coverage run`.
    coverage: object = None
