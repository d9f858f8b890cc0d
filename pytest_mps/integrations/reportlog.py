"""pytest-reportlog: each report is logged once, and a rerun logs none."""

import pytest


def pytest_mps_option_overrides(is_rerun: bool) -> dict[str, object]:
    return {"report_log": None} if is_rerun else {}


def pytest_mps_mute_streams(config: pytest.Config, patch: pytest.MonkeyPatch, files_are_open: bool) -> None:
    # A spawned successor has started the file anew, and needs the replay to fill it.
    if files_are_open and hasattr(plugin := getattr(config, "_report_log_plugin", None), "_write_json_data"):
        patch.setattr(plugin, "_write_json_data", lambda *args: None)
