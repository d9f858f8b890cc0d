"""pytest-randomly and pytest-random-order: all processes of a run shuffle alike."""


def pytest_mps_random_options() -> tuple[str, ...]:
    return "randomly_seed", "random_order_seed"
