"""One module for each other tool that we adapt to. Each is a pytest plugin, with hooks from `session/hookspecs.py`."""

# An active run registers these, whether or not the tool is installed.
MODULES = (
    "allure",
    "coverage",
    "forked",
    "html",
    "json_report",
    "random_order",
    "reportlog",
    "snapshots",
    "timeout",
    "vscode",
    "xdist.plugin",
)
