"""Pictures that leave the workbench, rendered by the real Graphviz."""

from xml.etree import ElementTree

import graphviz
import pygraphviz
import pytest

import workbench as wb
from tests.widgets import models


def texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def rendered(graph):
    assert isinstance(graph, graphviz.Digraph)
    return texts(pygraphviz.AGraph(string=graph.source).draw(format="svg", prog="dot"))


def test_each_kind_of_record_has_a_labelled_graph_and_a_picture():
    session = wb.Session(wb.examples.tiny_gpt(), ["gelu_tanh"], opset=20, check="off")
    site = session.explain()[1]
    for subject, words in [
        (session, ["Softmax", "logits"]),
        (session.propose(), ["Before", "Tanh", "B = 0.044715", "Gelu", "f32[batch,sequence,128]"]),
        (site, ["Pattern", "Graph", "Tanh"]),
        (session.passes[0], ["Find", "Tanh", "Replace", "Gelu"]),
        (session.accept(), ["Tanh", "After", "Gelu"]),
    ]:
        for drawn in (rendered(subject.to_graphviz()), texts(subject.to_svg())):
            assert [word for word in words if word not in " ".join(drawn)] == []


@pytest.mark.parametrize("name", ["<<b>x>", '"] a -> b ["', r"\N \G \l \\", "a&amp;b", 'x\\"', "a:b {c|d} é"])
def test_a_models_text_stays_text(name):
    model = models.relu()
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[1].name = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<&>"
    drawn = rendered(wb.Session(model, check="off").to_graphviz())
    assert {f"{name} input", f"Neg {name}"} <= {text.replace("\xa0", " ") for text in drawn}


def test_a_pass_without_a_pattern_says_so():
    with pytest.raises(wb.WorkbenchError, match="no pattern to draw"):
        models.broken.to_svg()
