"""Every notebook runs, shows what its text says, and has exercises that its solutions solve."""

import re
from pathlib import Path

import nbformat
import pytest

from docs import build
from workbench.rules.blockers import Kind

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
DOWNLOAD = re.compile(r'hf_hub_download\(\s*"([^"]+)",\s*"([^"]+)"')
SOLUTION = re.compile(r"<summary>A solution</summary>\s*```python\n(.*?)```", re.S)

#: What each notebook's outputs must show, in this order.
SHOWS = {
    "01": [
        r"<Proposal gelu_tanh",
        r"accepted: gelu_tanh.*; pass",
        r"Against the original: pass",
        r"gelu_tanh: 0 ready, 1 blocked",
        r"gelu_tanh +1 step +1 pass",
        r"same bytes: True",
    ],
    "02": [
        r"rolled back: any_power",
        r"constant +\S+ +3 +2",
        r"rolled back: slice_first",
        r"move_activation: 0 ready, 1 blocked",
        r"rolled back: any_axes",
        r"same_axes: 0 ready, 1 blocked",
        r"rolled back: merge_twins",
        r"rolled back: to_add",
    ],
    "03": [r"accepted: softsign.*; pass", r"guard .* a slope of at most 1", r"accepted: early_shape.*; pass"],
    "04": [r"<Proposal gelu_erf", r"fail: .* off by", r"accepted: remove_identity", r"accepted: gelu_erf", r"3\. +\w+"],
    "05": [
        r"run fold_constants first",
        r"`fold_constants`\) enabled",
        r"leaves \['Gelu', 'Mul'\]",
        r"`join_factors`\) broke",
        r"undo each other",
        r"exact +pass: .*identical",
        r"rounding_only +pass: .*agree within",
        r"wrong +fail",
        r"rolled back: log_of_exp",
    ],
    "06": [
        r"Against the original: pass",
        r"gelu_erf: 0 ready, 6 blocked",
        r"<Proposal attention",
        r"Against the original: pass",
        r"Attention +0 +6",
        r"ms → .* ms",
        r"nodes; pass",
    ],
    "07": [r"attention +6 sites", r"AttentionFusion fires once the bias", r"Outputs: pass"],
    "08": [
        r"0 Attention, 2 Softmax",
        r"`q_num_heads` = 0, because get_num_heads_and_hidden_size_from_concat",
        r"> \d+ +if q_num_heads <= 0",
        r"'Unsqueeze'",
        r"Against the original: pass",
        r"2 Attention, 0 Softmax",
    ],
}


def require_downloads(notebook):
    for repository, file in DOWNLOAD.findall("\n".join(cell.source for cell in notebook.cells)):
        hub = pytest.importorskip("huggingface_hub", reason="the notebook downloads a model with huggingface_hub")
        try:
            hub.hf_hub_download(repository, file, etag_timeout=10)
        except OSError as error:
            pytest.skip(f"{repository} cannot be downloaded: {error}")


def with_solutions(cells):
    """After each solution's text, the solution as code and the exercise's check once more."""
    for before, cell in zip([None, *cells], cells):
        yield cell
        for code in SOLUTION.findall(cell.source):
            yield nbformat.v4.new_code_cell(code)
            yield nbformat.v4.new_code_cell(before.source)


def text_of(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "\n".join(output.get("text") or output["data"].get("text/plain", "") for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    require_downloads(notebook)
    exercises = sum("with exercise():" in cell.source for cell in notebook.cells)
    notebook.cells = list(with_solutions(notebook.cells))
    build.execute(notebook, tmp_path)
    text = rest = text_of(notebook)
    assert re.findall(r"(?m)^(Not yet|Solved)\.", text) == ["Not yet", "Solved"] * exercises, text
    for pattern in SHOWS.get(path.name[:2], [r"\S"]):
        found = re.search(pattern, rest)
        assert found, f"{pattern!r} is missing from:\n{rest}"
        rest = rest[found.end() :]
    for name in re.findall(r'session\.save\("(.+?)"\)', "\n".join(cell.source for cell in notebook.cells)):
        assert (tmp_path / name).is_file()
    if path.name.startswith("04"):
        assert_one_near_miss_a_kind(notebook)


def assert_one_near_miss_a_kind(notebook):
    shown = {}
    for heading, cell in zip(notebook.cells, notebook.cells[1:]):
        for kind in re.findall(r"### `(\w+)`", heading.source):
            shown[kind] = re.findall(r"(?m)^ +\d\. +(\w+)", cell.outputs[0]["data"]["text/plain"])
    assert shown == {kind: [kind] for kind in Kind}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_saved_notebook_reads_without_a_kernel(path):
    saved = path.read_text("utf-8")
    nbformat.validate(nbformat.reads(saved, as_version=4))
    assert "data:image/svg+xml" in saved, "It has no pictures. Run python docs/build.py notebooks"
    assert not re.search(r"vnd\.jupyter\.widget|iopub\.|\"output_type\": \"error\"|/(home|tmp|Users)/", saved)
    assert len(saved) < 500_000
