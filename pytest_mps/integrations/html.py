"""pytest-html: a rerun writes no report."""


def pytest_mps_option_overrides(is_rerun: bool) -> dict[str, object]:
    return {"htmlpath": None} if is_rerun else {}
