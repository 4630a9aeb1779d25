"""Every notebook runs, shows what its text says, and has exercises that its solutions solve."""

import re
import symtable
from pathlib import Path

import nbconvert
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
        r"expected axes=\[1\], as elsewhere in the pattern",
        r"rolled back: merge_twins",
        r"first_two: refuted.*\n.*wrong where y = Sum\(\w+, \w+, \w+\)",
    ],
    "03": [
        r"accepted: softsign.*; pass",
        r"Right where slope <= 1",
        r"guard .* a slope of at most 1",
        r"leaky_relu: not refuted",
        r"accepted: early_shape.*; pass",
    ],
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
        r"forced: log_of_exp",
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
    "09": [
        r"accepted: first_try.*; pass",
        r"first_try: refuted.*\nRight where the Conv has no pads",
        r"second_try: refuted.*\n.*(the Pad has no constant_value|constant_value = )",
        r"def test_second_try_keeps_results",
    ],
    "10": [
        r"Div .*\nMatMul .*\nTranspose .*\nReshape .*\nAdd .*\nMatMul ",
        r"rolled back: scale_queries",
        r"32\d → 31\d nodes in 6 steps",
        r"scale_queries: not refuted",
    ],
    "11": [
        r"Outputs: fail",
        r"operator\n.*/h\.0/attn/Add_1_output_0_QuantizeLinear",
        r"runs from -100\d\d",
        r"Outputs: pass",
        r"Outputs: pass.*float16 cannot hold '/h\.0/ln_1/Pow",
        r"Keep in float32.*the model was right",
        r"at node \S+_cast_to_fp16",
        r"Outputs: pass.*\nOverflow in float16: none seen",
    ],
}
#: These are quick enough to be run again backwards, with each cell twice.
SHUFFLED = ("01", "02", "03", "04", "05", "09")
EXERCISE = re.compile(r"(?m)^(with exercise\(\):|grade\()")


def require_downloads(notebook):
    for repository, file in DOWNLOAD.findall("\n".join(cell.source for cell in notebook.cells)):
        hub = pytest.importorskip("huggingface_hub", reason="the notebook downloads a model with huggingface_hub")
        try:
            hub.hf_hub_download(repository, file, etag_timeout=10)
        except OSError as error:
            pytest.skip(f"{repository} cannot be downloaded: {error}")


def with_solutions(cells):
    """After each solution's text, the solution as code, and the exercise's check if that is a cell of its own."""
    for before, cell in zip([None, *cells], cells):
        yield cell
        for code in SOLUTION.findall(cell.source):
            yield nbformat.v4.new_code_cell(code)
            if not EXERCISE.search(code):
                yield nbformat.v4.new_code_cell(before.source)


def text_of(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "\n".join(output.get("text") or output["data"].get("text/plain", "") for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    require_downloads(notebook)
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    exercises = sum(bool(EXERCISE.search(source)) for source in code)
    again = [source for source in reversed(code) if not re.search(r"grade\(|refute\(", source) for _ in range(2)]
    in_order = list(with_solutions(notebook.cells))
    notebook.cells = [*in_order, *map(nbformat.v4.new_code_cell, again if path.name[:2] in SHUFFLED else [])]
    build.execute(notebook, tmp_path)
    del notebook.cells[len(in_order) :]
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


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_an_exercise_depends_on_no_name_that_two_cells_bind(path):
    code = [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    tables = [symtable.symtable(source, path.name, "exec") for source in code]
    bound = [{each.get_name() for each in table.get_symbols() if each.is_local()} for table in tables]
    todo = [index for index, source in enumerate(code) if EXERCISE.search(source)]
    for index in todo:
        for name in set(global_names(tables[index])) - bound[index]:
            binders = [other for other, names in enumerate(bound) if name in names]
            assert len(binders) <= 1, f"{name} is bound by the code cells {binders}"
            todo += set(binders) - set(todo)


def global_names(table):
    yield from (each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())
    for child in table.get_children():
        yield from global_names(child)


def assert_one_near_miss_a_kind(notebook):
    shown = {}
    for heading, cell in zip(notebook.cells, notebook.cells[1:]):
        for kind in re.findall(r"### `(\w+)`", heading.source):
            shown[kind] = re.findall(r"(?m)^ +\d\.  +(\w+)", cell.outputs[0]["data"]["text/plain"])
    assert shown == {kind: [kind] for kind in Kind}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_saved_notebook_reads_without_a_kernel(path):
    saved = path.read_text("utf-8")
    nbformat.validate(nbformat.reads(saved, as_version=4))
    assert "data:image/svg+xml" in saved, "It has no pictures. Run python docs/build.py notebooks"
    assert not re.search(r"vnd\.jupyter\.widget|iopub\.|\"output_type\": \"error\"|/(home|tmp|Users)/", saved)
    assert len(saved) < 500_000


@pytest.mark.parametrize("exporter", ["HTMLExporter", "SlidesExporter"])
def test_a_converted_notebook_keeps_its_pictures_and_verdicts(exporter):
    (path,) = (path for path in NOTEBOOKS if path.name.startswith("09"))
    page, _ = getattr(nbconvert, exporter)().from_filename(str(path))
    assert page.count("data:image/svg+xml;base64") >= path.read_text("utf-8").count("data:image/svg+xml") > 0
    assert ">refuted</b>" in page and ">pass</b>" in page
