"""Runs the Python blocks of each page, top to bottom, in an empty folder that has a link to the data sets."""

import re
import textwrap
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block, padded so that a traceback gives the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, m.start(2)) + textwrap.dedent(m[2]) for m in BLOCK.finditer(text)]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if any(re.search(r"""["']data/""", block) for block in blocks(page)):
        (tmp_path / "data").symlink_to(request.getfixturevalue("data_dir").resolve())
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    request.addfinalizer(lambda: pytest.importorskip("matplotlib.pyplot").close("all"))
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, page, "exec"), namespace)


def test_blocks_are_found_with_their_line_numbers(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\na = 1\n```\n```py\nnot run\n```\n- item\n  ```python\n  b = 2\n  ```\n")
    assert blocks(page) == ["\na = 1\n", "\n" * 8 + "b = 2\n"]
