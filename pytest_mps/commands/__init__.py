"""The subcommands of `pytest-mps`. Each module has `add_arguments(parser)` and `run(args)`."""
