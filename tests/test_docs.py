"""The documentation's examples run, and its generated pages are current.

A page's python blocks share one namespace. `<!-- not run: why -->` on the line before a block leaves it out.
A text block right after a python block is what that block prints.
"""

import re
from pathlib import Path

import onnx
import pytest

import workbench as wb
from docs import build
from workbench.passes.catalogue import PASSES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?P<skip><!-- not run\b[^\n]*-->\s*)?^```python\n(?P<code>.*?)^```$(?:\s*^```text\n(?P<prints>.*?)^```$)?",
    re.M | re.S,
)


def blocks(text):
    return [block for block in BLOCK.finditer(text) if not block["skip"]]


def test_a_marked_block_is_left_out():
    text = (
        "```python\na\n```\n\n<!-- not run: a download -->\n```python\nb\n```\n```python\nc\n```\n\n```text\nd\n```\n"
    )
    assert [(block["code"], block["prints"]) for block in blocks(text)] == [("a\n", None), ("c\n", "d\n")]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("model.onnx", "gpt2.onnx"):
        onnx.save(wb.examples.tiny_gpt(), name)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in blocks(text):
        # Blank lines in front make a traceback name the page's own line.
        exec(compile("\n" * text.count("\n", 0, block.start("code")) + block["code"], page, "exec"), namespace)
        printed = capsys.readouterr().out
        assert block["prints"] in (None, printed), f"{page.name} shows other output than this:\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?ms)^```.*?^```$|`[^`\n]*`", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", [owner.name for owner in PASSES])
def test_each_pass_fires_on_its_example(name):
    with build.example_session(name) as s:
        assert s.propose(), s.explain(name)
        step = s.accept()
        assert step.check.verdict == "pass", step


def test_the_catalogue_is_current():
    assert (ROOT / "docs" / "passes.md").read_text("utf-8") == build.catalogue_text(), "Run python docs/build.py passes"
