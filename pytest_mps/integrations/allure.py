"""allure-pytest: later processes keep the first one's results, and a rerun adds none."""


def pytest_mps_option_overrides(is_rerun: bool) -> dict[str, object]:
    return {"clean_alluredir": False} | ({"allure_report_dir": None} if is_rerun else {})
