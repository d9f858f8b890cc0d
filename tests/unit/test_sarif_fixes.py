"""A remedy as a SARIF fix."""

from pytest_mps.model.finding import PROVED, Edit, Remedy
from pytest_mps.report import sarif


def test_each_edit_stands_under_its_own_file():
    edits = (Edit("a.py", 1, 1, 1, 1, "one"), Edit("a.py", 2, 1, 2, 1, "two"), Edit("b.py", 3, 1, 3, 1, "three"))
    changes = sarif._fix(Remedy(PROVED, "", edits=edits))["artifactChanges"]
    texts = {c["artifactLocation"]["uri"]: [r["insertedContent"]["text"] for r in c["replacements"]] for c in changes}
    assert texts == {"a.py": ["one", "two"], "b.py": ["three"]}
