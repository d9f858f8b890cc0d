"""pytest-json-report: a rerun writes no report."""


def pytest_mps_option_overrides(is_rerun: bool) -> dict[str, object]:
    return {"json_report": False} if is_rerun else {}
