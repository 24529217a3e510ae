"""The manual's code is the examples' own, and its links lead somewhere."""

import re

import pytest
from lib.setup import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = {
    "linking": "link",
    "specialising": "specialize",
    "new-family": "new_family",
    "families": "ntt",
    "formats": "own_format",
    "c": "c",
    "python": "python",
    "solve": "least_squares",
    "table-files": "table_file",
    "tuning": "trim",
}


@pytest.mark.parametrize(("page", "example"), TUTORIALS.items())
def test_a_tutorials_code_is_its_examples(page, example):
    files = (path for path in (ROOT / "examples" / example).rglob("*") if path.is_file())
    texts = [path.read_text(errors="replace") for path in files]
    blocks = re.findall(r"```(\w*)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    code = [block for language, block in blocks if language not in ("", "sh")]
    assert code
    assert [block for block in code if not any(block in text for text in texts)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
