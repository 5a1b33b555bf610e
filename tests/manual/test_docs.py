"""The Python blocks of each page run, in order, as one script. `<!-- not run: REASON -->` before a block skips it."""

import re

import pytest
from support.scripts import ROOT, output_of

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run\b[^\n]*-->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def script_of(text):
    """The code alone, each line where it is on the page, so that a traceback gives the page's line numbers."""
    script = ""
    for block in BLOCK.finditer(text):
        if not block[1]:
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def test_only_unmarked_python_blocks_are_taken():
    page = "```python\na\n```\n<!-- not run: why -->\n```python\nb\n```\n```text\nc\n```\n```python\nd\n```\n"
    assert script_of(page) == "\na" + "\n" * 10 + "d\n"


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page.read_text("utf-8"))], ids=lambda p: p.name)
def test_the_code_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page.read_text("utf-8")), "utf-8")
    output_of(script, folder=tmp_path)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
