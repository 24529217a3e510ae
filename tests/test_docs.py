"""The manual's code is the examples' own, and its links lead somewhere."""

import re

import pytest
from lib.setup import ROOT

from codegen.cli import main as generate

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = {
    "linking": "link",
    "specialising": "specialize",
    "new-family": "new_family",
    "families": "ntt",
    "formats": "own_format",
    "c": "c",
    "python": "python",
    "sharding": "sharded",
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


def readme_blocks(language):
    return re.findall(rf"```{re.escape(language)}\n(.*?)```", README.read_text(), re.DOTALL)


def test_the_readmes_entry_generates_its_excerpt(tmp_path):
    (entry,) = readme_blocks("toml")
    excerpt, _ = readme_blocks("c++")
    (linked,) = re.findall(r"\]\(generated/([^)]*)\)", README.read_text())
    manifest, out = tmp_path / "kernels.toml", tmp_path / "out"
    manifest.write_text(f"version = 1\n{entry}")
    assert generate(["--manifest", str(manifest), "--out", str(out)]) == 0
    assert excerpt in (out / linked).read_text()
    assert excerpt in (ROOT / "generated" / linked).read_text()


def test_the_readmes_call_is_its_programs_at_another_dim():
    _, call = readme_blocks("c++")
    (program,) = readme_blocks("cpp")
    assert call.replace(".dim = 32", ".dim = 2") in program
