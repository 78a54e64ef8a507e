"""The Python snippets of each page run in order, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from processes import run_script

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A snippet that needs the reader's own files or cluster follows the comment <!-- not run -->.
SNIPPET = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@named([page for page in PAGES if SNIPPET.search(page.read_text())])
def test_the_snippets_run(page):
    assert run_script("\n".join(SNIPPET.findall(page.read_text())), preamble="") == 0


@named(PAGES)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
