"""Regenerates what is computed in the documentation: the pass catalogue, and the notebooks' outputs.

python docs/build.py [passes] [notebooks] [NOTEBOOK.ipynb ...]
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

from workbench.errors import WorkbenchError
from workbench.passes.catalogue import PASSES
from workbench.passes.examples import examples
from workbench.render.pictures.records import proposal_svgs
from workbench.rules.protocol import Pass
from workbench.session.session import Session

DOCS = Path(__file__).resolve().parent
NOTEBOOKS = DOCS.parent / "notebooks"
PICTURES = DOCS / "passes"
_WIDGET = "application/vnd.jupyter.widget-view+json"

_HEAD = """\
<!-- Written by docs/build.py from the passes' docstrings and workbench/passes/examples.toml. -->

# The passes

A session tries the passes in the order of this table. Choose some with `passes=["gelu_tanh", "layer_norm"]` or
`--passes gelu_tanh,layer_norm`. An *exact* pass keeps results bit for bit; the others may change *rounding*.
To add your own, see [Writing passes](writing-passes.md).

| pass | numbers | what it does |
|---|---|---|"""


def example_session(name: str) -> Session:
    """A session with this pass alone, on its example."""
    if (example := examples().get(name)) is None:
        raise LookupError(f"workbench/passes/examples.toml has no example for {name!r}. Add one.")
    return Session(example.text, [name], target=example.target, feeds=example.feeds)


def _entry(owner: Pass) -> Iterator[str]:
    path = owner.function.__module__.replace(".", "/") + ".py"
    yield from ("", f"## {owner.name}", "", owner.doc, "", f"Source: [`{path}`](../{path})", "")
    yield from ("| before | after |", "|---|---|")
    yield f"| ![before](passes/{owner.name}-before.svg) | ![after](passes/{owner.name}-after.svg) |"


def catalogue_text() -> str:
    rows = [f"| [`{p.name}`](#{p.name}) | {'exact' if p.exact else 'rounding'} | {p.summary} |" for p in PASSES]
    return "\n".join([_HEAD, *rows, *(line for owner in PASSES for line in _entry(owner)), ""])


def _pictures(name: str) -> dict[str, str]:
    with example_session(name) as session:
        if (proposal := session.propose()) is None:
            raise LookupError(f"It does not fire on its example.\n{session.explain(name)!r}")
        before, after = proposal_svgs(proposal)
    return {f"{name}-before.svg": before, f"{name}-after.svg": after}


def build_catalogue() -> list[str]:
    """Write the page and every picture that can be drawn. The result says why each other one cannot."""
    pictures: dict[str, str] = {}
    faults = []
    for owner in PASSES:
        try:
            pictures |= _pictures(owner.name)
        except (LookupError, WorkbenchError) as error:
            faults.append(f"{owner.name}: {error}")
    for old in PICTURES.glob("*.svg"):
        old.unlink()
    for file, svg in pictures.items():
        (PICTURES / file).write_text(svg, encoding="utf-8")
    (DOCS / "passes.md").write_text(catalogue_text(), encoding="utf-8")
    return faults


def execute(notebook: Any, folder: Path) -> None:
    """Run a notebook in a folder, and keep of its outputs what reads the same on any machine and without a kernel."""
    NotebookClient(notebook, timeout=600, record_timing=False, store_widget_state=False, coalesce_streams=True).execute(
        cwd=str(folder)
    )
    notebook.metadata.pop("widgets", None)
    notebook.metadata["language_info"] = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_transient(output)]
            for output in cell.outputs:
                output.get("data", {}).pop(_WIDGET, None)


def _is_transient(output: Any) -> bool:
    """Progress bars and warnings, which hold times and paths."""
    data = output.get("data", {})
    return output.get("name") == "stderr" or (_WIDGET in data and "text/html" not in data)


def build_notebook(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
    with tempfile.TemporaryDirectory() as folder:
        execute(notebook, Path(folder))
    nbformat.write(notebook, path)  # type: ignore[no-untyped-call]


def main() -> None:
    parser = argparse.ArgumentParser(description="Regenerate the pass catalogue and the notebooks' outputs.")
    parser.add_argument("parts", nargs="*", help="passes, notebooks, or the path of one notebook; by default all")
    faults = []
    for part in parser.parse_args().parts or ["passes", "notebooks"]:
        if part == "passes":
            faults = build_catalogue()
            print(f"passes.md: {len(PASSES)} passes")
        elif part == "notebooks" or (part.endswith(".ipynb") and Path(part).is_file()):
            for path in sorted(NOTEBOOKS.glob("*.ipynb")) if part == "notebooks" else [Path(part)]:
                build_notebook(path)
                print(f"{path.name}: {path.stat().st_size // 1000} kB")
        else:
            parser.error(f"{part!r} is not passes, notebooks or a notebook")
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
