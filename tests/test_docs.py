"""Tests that the documentation is current, covers every column and task, and has no broken links."""

import re
import runpy
from pathlib import Path

import pytest

from satisfaction_spark.core import tables
from satisfaction_spark.learning.tasks.task import list_tasks

ROOT = Path(__file__).parents[1]


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/reference.py"))["build_pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run `make reference`."


@pytest.mark.parametrize(
    ("page", "names"), [("tables", [*tables.SEARCHES, *tables.SESSIONS]), ("models", list_tasks())]
)
def test_every_column_and_task_is_described(page, names):
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []


def list_anchors(page):
    """Return GitHub's anchor for each heading of `page`: lower case, no punctuation, hyphens for spaces."""
    headings = re.findall(r"^#+ (.+)$", re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_every_link_targets_an_existing_file_and_heading(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []
