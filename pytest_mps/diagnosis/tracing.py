"""Starts the tracer without being the one to import torch."""

from pytest_mps.system.torch_import import once_torch_is_loaded


def start_tracer(folder: str, save_inputs_of: str) -> None:
    def start() -> None:
        from pytest_mps.diagnosis.modes import intercept_operators
        from pytest_mps.diagnosis.tracer import Tracer

        intercept_operators(Tracer(folder, save_inputs_of))

    once_torch_is_loaded(start)
