"""Reading a graph: values, search, cut lists, where a node came from, and the way back."""

import re

import numpy as np

import workbench as wb
from tests import oracle
from tests.widgets import models
from tests.widgets.by_hand import Desk
from workbench.render.pictures.keys import value_key
from workbench.widgets.lineage import ancestry
from workbench.widgets.panels.search import find


def inspect(desk, name):
    values = (graph.values.get(name) for graph in desk.view.engine.model.graphs.values())
    desk.do.click(value_key(next(filter(None, values))))
    return desk.side


def test_weights_and_activations_show_their_numbers_or_why_not():
    model = models.model("g (float[2,4] x) => (float[2,4] y) <float[4] w = {1, 2, 3, 10}> { y = Mul(x, w) }")
    desk = Desk(wb.Session(model, feeds={"x": np.full((2, 4), 2, np.float32)}, check="off"))
    assert "values 1 2 3 10 range 1 to 10 mean 4" in inspect(desk, "w")
    assert "values 2 4 6 20 2 4 6 20 range 2 to 20" in inspect(desk, "y")
    assert "readers Mul" in inspect(desk, "x")
    assert "inside a body of 'choice'" in inspect(Desk(wb.Session(models.branching())), "a")


def test_activations_are_those_of_the_model_after_a_forced_step():
    desk = Desk(wb.Session(models.relu(), [models.drop_relu], feeds={"x": np.full((1, 4), -2, np.float32)}))
    assert "values -0 -0" in inspect(desk, "y")
    desk.session.accept(force=True)
    assert "values 2 2" in inspect(desk, "y")


def test_the_trail_keeps_the_scope_of_a_node_and_back_returns():
    desk = Desk(wb.Session(wb.examples.tiny_gpt(), [], check="off"))
    desk.do.tab("Graph")
    assert "The model's interface" in (desk.do.side("Inspector") or desk.side)
    desk.do.show_node(desk.node("/h.1/mlp/act/Tanh").id)
    assert "Model › h.1 › mlp › Tanh" in desk.stage
    desk.do.show_scope(1)
    assert "Model › h.1 " in desk.stage and "› mlp" not in desk.stage
    desk.do.back()
    assert "› mlp › Tanh" in desk.stage
    desk.do.back()
    assert "› h.1" not in desk.stage


def test_an_exact_name_ranks_first_and_a_cut_list_opens():
    model = models.chain(150)
    for number, node in enumerate(model.graph.node):
        node.name = f"/block.{number}/Add" if number != 140 else "/Add"
    desk = Desk(wb.Session(model, check="off"))
    assert find(desk.view.engine.model, "/Add")[0].label == "/Add"
    assert find(desk.view.engine.model, "v0")[0].is_input
    desk.do.search("/add")
    assert "and 50 more" in desk.side and "block.149" not in desk.side
    desk.do.more("results /add", 100)
    assert "more" not in desk.side and "block.149" in desk.side


def test_came_from_is_true_after_a_step_that_rebuilds_many_nodes():
    desk = Desk(wb.Session(oracle.export("tf_conv1d_gelu")[0], opset=20, check="off"))
    desk.session.run()
    (sinking,) = (step for step in desk.session.history if step.pass_name == "sink_transposes")
    fused = desk.session.history[sinking.number]
    (gelu,) = (node for node in desk.view.engine.model.ordered() if node.memo is fused.proposal.patch.created[0].memo)
    nodes, steps = ancestry(gelu, desk.session.history)
    computing = [node.op for node in nodes if node.op not in ("Transpose", "Squeeze")]
    assert sorted(computing) == ["Add", "Add", "Mul", "Mul", "Mul", "Mul", "Pow", "Tanh"]
    assert {node.op for node in nodes[:2]} == {"Pow", "Tanh"} and steps[0] is fused
    (residual,) = gelu.output.readers
    assert [n.op for n in ancestry(residual, desk.session.history)[0] if n.op not in ("Transpose", "Squeeze")] == [
        "Sum"
    ]

    count = len(desk.session.history)
    desk.do.review(fused.number)
    assert len(desk.session.history) == count and f"Step {fused.number} accepted: gelu_tanh" in desk.stage
    desk.do.inspect_rule(fused.number)
    assert "def gelu_tanh" in desk.side


def test_a_body_has_one_count_everywhere():
    model = models.model(
        """g (bool c, float[2] x) => (float[2] y) { [choice] y = If(c) <
        then_branch = t () => (float[2] a) { k = Constant<value_float = 2.0>() m = Mul(x, k) a = Sin(m) },
        else_branch = e () => (float[2] b) { b = Neg(x) }> }"""
    )
    desk = Desk(wb.Session(model, [], check="off"))
    desk.do.show_body(None)
    assert "Model 4 nodes" in desk.stage and "then_branch: 2 nodes" in desk.stage
    desk.do.show_body(desk.node("choice").id, 0)
    assert re.search(r"then_branch 2 nodes.*Mul.*Sin", desk.stage)
