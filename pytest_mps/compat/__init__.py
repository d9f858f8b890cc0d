"""The private and half-public parts of pytest, torch and CPython that we use. ruff allows them nowhere else."""
