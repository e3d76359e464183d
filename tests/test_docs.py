"""Runs each page's Python blocks and `nnfactor` commands, in order, in a folder with a link to the data."""

import re
import shlex
import textwrap
from pathlib import Path

import matplotlib
import pytest

from nnfactor.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """(language, code). Python is padded, so that a traceback gives the page's own line numbers."""
    text, found = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        code = textwrap.dedent(block[3])
        if block[2] == "python":
            found.append(("python", "\n" * text.count("\n", 0, block.start(3)) + code))
        else:
            found += [("sh", line) for line in re.findall(r"^nnfactor .*", code.replace("\\\n", ""), re.M)]
    return found


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if any(re.search(r"""["' ]data/""", code) for _, code in examples(page)):
        (tmp_path / "data").symlink_to(request.getfixturevalue("data_dir").resolve())
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    request.addfinalizer(lambda: pytest.importorskip("matplotlib.pyplot").close("all"))
    namespace = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        else:
            assert main(shlex.split(code, comments=True)[1:]) == 0, code


def test_examples_are_found_with_their_line_numbers(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\na = 1\n```\n```py\nnot run\n```\n- item\n  ```python\n  b = 2\n  ```\n"
        "```sh\npip list\nnnfactor demo \\\n  -o a.png\n```\n"
    )
    assert examples(page) == [
        ("python", "\na = 1\n"),
        ("python", "\n" * 8 + "b = 2\n"),
        ("sh", "nnfactor demo   -o a.png"),
    ]
