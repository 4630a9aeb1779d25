"""`from_function(split=True)` makes a proposal of each changed region."""

import random

import numpy as np
import onnx
import onnxscript.optimizer
import onnxslim
import pytest
from onnx import numpy_helper

import workbench as wb
from tests import oracle

FEED = {"x": np.linspace(-2, 2, 8, dtype=np.float32).reshape(2, 4)}


def graph(nodes, constants=""):
    constants = f"<float two = {{2}}, float half = {{0.5}}, float three = {{3}}{constants}>"
    return oracle.parse(f"g (float[2,4] x) => (float[2,4] y) {constants} {{ {nodes} }}")


def split(before, after, *others):
    return wb.Session(before, [wb.from_function(lambda _: after, "tool", split=True), *others])


def test_onnxslim_gives_a_proposal_for_each_region_and_all_of_them_its_result(tmp_path):
    path, feed = oracle.export("mobilenetv2_dynamo")
    slim, session = onnxslim.slim(onnx.load(path)), wb.Session(path, [wb.from_function(onnxslim.slim, split=True)])
    regions = wb.diff(path, slim).regions
    assert sorted(proposal.summary for proposal in session.proposals()) == sorted(r.summary for r in regions)
    run = session.run()
    assert len(regions) > 100 and {step.check.verdict for step in run.steps} == {run.check.verdict} == {"pass"}
    assert sorted(map(str, session.model.graph.node)) == sorted(map(str, slim.graph.node))
    oracle.assert_stands_in(onnx.load(path), session.model, feed)
    session.save_trace(tmp_path / "t.json")
    assert wb.replay(path, tmp_path / "t.json").model == session.model
    session.goto(0)
    assert session.model == onnx.load(path)


def test_of_a_tool_s_changes_only_the_bad_one_fails():
    path, feed = oracle.export("mobilenetv2_dynamo")
    spoilt = onnxslim.slim(onnx.load(path))
    conv = [node for node in spoilt.graph.node if node.op_type == "Conv"][7]
    weight = next(tensor for tensor in spoilt.graph.initializer if tensor.name == conv.input[1])
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(1.1), weight.name))
    session = split(path, spoilt)
    run = session.run()
    (failed,) = [step for step in run.steps if step.check.verdict != "pass"]
    assert not failed.applied and failed.proposal.anchor.output.name == conv.output[0] and len(run.steps) > 100
    oracle.assert_stands_in(onnx.load(path), session.model, feed)


@pytest.mark.parametrize(
    ("name", "tool"), [("bert_ts", onnxslim.slim), ("control_flow_ts", onnxscript.optimizer.optimize)]
)
@pytest.mark.parametrize("seed", range(2))
def test_any_choice_in_any_order_keeps_the_outputs(name, tool, seed):
    (path, feed), dice = oracle.export(name), random.Random(seed)
    session = wb.Session(path, [wb.from_function(tool, split=True)], check="off")
    proposals = session.proposals()
    for proposal in dice.sample(proposals, len(proposals)):
        (session.accept if dice.random() < 0.6 else session.reject)(proposal)
    assert len(proposals) > 2 and session.node_count <= session.nodes_before
    oracle.assert_stands_in(onnx.load(path), session.model, feed)


def test_regions_that_make_up_for_each_other_go_together_and_a_bad_one_between_them_stays_alone():
    before = graph(
        "a = Mul(x, two) b = Relu(a) w = Add(x, two) c = Mul(b, half) d = Add(c, w) i = Identity(d) y = Sin(i)"
    )
    after = graph("a = Mul(x, half) b = Relu(a) w = Add(x, three) c = Mul(b, two) d = Add(c, w) y = Sin(d)")
    session = split(before, after)
    outcomes = {step.proposal.summary: step.check.verdict for step in session.run().steps}
    assert outcomes == {
        "Add: 2 → 3": "fail",
        "2 regions together: Mul: 2 → 0.5; Mul: 0.5 → 2": "pass",
        "remove Identity": "pass",
    }
    oracle.assert_stands_in(before, session.model, FEED)


def test_a_long_chain_that_is_right_only_as_a_whole_is_one_proposal():
    def chain(*factors):
        nodes = (f"m{i} = Mul(r{i}, {factor}) r{i + 1} = Relu(m{i})" for i, factor in enumerate(factors))
        return graph(f"r0 = Neg(x) {' '.join(nodes)} y = Sin(r{len(factors)})")

    session = split(chain(*["two"] * 4, *["half"] * 4), chain(*["half"] * 4, *["two"] * 4))
    assert all("together" in proposal.summary for proposal in session.proposals())
    assert all(step.applied for step in session.run().steps)


def test_a_change_that_relies_on_the_nodes_above_it_passes():
    before = graph("a = Sigmoid(x) b = Neg(a) c = Neg(b) d = Abs(c) y = Sin(d)")
    after = graph("a = Sigmoid(x) b = Neg(a) c = Neg(b) y = Sin(c)")
    assert split(before, after).accept().check.verdict == "pass"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(
            "a = Neg(x) b = Abs(a) s = Sin(b) c = Abs(x) d = Cos(c) y = Add(s, d)",
            "c = Abs(x) s = Sin(c) d = Cos(c) y = Add(s, d)",
            id="it reads a node that came later",
        ),
        pytest.param(
            "a = Mul(x, two) b = Neg(a) y = Sin(b)", "b = Neg(x) a = Mul(b, two) y = Sin(a)", id="it swaps two nodes"
        ),
        pytest.param(
            "a = Add(x, x) b = Sin(a) c = Add(b, b) y = Cos(c)",
            "c = Mul(x, two) a = Sin(c) b = Mul(a, two) y = Cos(b)",
            id="it gives old names to other values",
        ),
        pytest.param("u = Exp(x) i = Identity(x) y = Sin(i)", "y = Sin(x)", id="it removes a dead node"),
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_awkward_results(before, after, order, tmp_path):
    before, after = graph(before), graph(after)
    session = split(before, after)
    for proposal in order(session.proposals()):
        assert session.accept(proposal).check.verdict == "pass"
        oracle.assert_stands_in(before, session.model, FEED)
    assert not wb.diff(session.model, after).regions
    session.save_trace(tmp_path / "t.json")
    assert wb.replay(before, tmp_path / "t.json").model == session.model


def test_an_output_that_becomes_a_constant():
    start = "g (float[2,4] x) => (float[2,4] y, int64[2] s) "
    before = oracle.parse(start + "{ i = Identity(x) y = Sin(i) s = Shape(x) }")
    session = split(before, oracle.parse(start + "<int64[2] s = {2, 4}> { y = Sin(x) }"))
    assert len(session.proposals()) == 2 and session.run().check.verdict == "pass"
    assert oracle.ops(session.model) == ["Sin"]


def test_a_result_at_another_opset_is_one_proposal():
    before, after = graph("a = Identity(x) b = Sin(a) c = Identity(b) y = Cos(c)"), graph("b = Sin(x) y = Cos(b)")
    after.opset_import[0].version = 19
    session = split(before, after)
    (step,) = session.run().steps
    assert step.check.verdict == "pass" and session.model.opset_import[0].version == 19


def test_a_part_that_another_pass_has_made_is_no_longer_offered():
    before = graph("a = Add(x, x) b = Sin(a) c = Identity(b) y = Cos(c)")
    session = split(before, graph("a = Mul(x, two) b = Sin(a) y = Cos(b)"), "remove_identity")
    session.accept()
    session.run("remove_identity")
    assert session.proposals() == [] and oracle.ops(session.model) == ["Mul", "Sin", "Cos"]


def test_a_changed_interface_blocks_all_of_it():
    before = graph("a = Identity(x) y = Sin(a)")
    session = split(before, onnx.compose.add_prefix(before, "p"))
    assert session.propose() is None and "is now called" in session.explain().blocked[0].blockers[0].message


def test_changes_stay_apart_where_the_tool_renames_values_between_alike_nodes():
    before = graph("a = Sin(x) b = Identity(a) c = Sin(b) d = Abs(c) e = Sin(d) f = Identity(e) y = Sin(f)")
    session = split(before, graph("v0 = Sin(x) v1 = Sin(v0) v2 = Relu(v1) v3 = Sin(v2) y = Sin(v3)"))
    steps = [(step.proposal.summary, step.applied) for step in session.run().steps]
    assert steps == [("remove Identity", True), ("Abs → Relu", False), ("remove Identity", True)]
    oracle.assert_stands_in(before, session.model, FEED)


def with_functions(nodes, inner):
    start = '<domain: "l", opset_import: ["": 18, "l": 1]>'
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18, "l": 1]> g (float[2,4] x) => (float[2,4] y) {{ {nodes} }}
        {start} Outer (a) => (b) {{ b = l.Inner(a) }}  {start} Inner (a) => (b) {{ {inner} }}"""
    )


@pytest.mark.parametrize(("body", "is_right"), [("b = Relu(a)", False), ("n = Neg(a) b = Abs(n)", True)])
def test_a_changed_function_is_a_proposal_of_its_own(body, is_right):
    before = with_functions("a = Identity(x) b = Sin(a) y = l.Outer(b)", "b = Abs(a)")
    after = with_functions("b = Sin(x) y = l.Outer(b)", body)
    session = split(before, after)
    steps = [(step.proposal.summary, step.applied) for step in session.run().steps]
    assert steps[:2] == [("remove Identity", True), ("Outer → Outer_changed", is_right)]
    assert session.model.functions == (after if is_right else before).functions
    oracle.assert_stands_in(before, session.model, FEED)
    whole = wb.Session(before, [wb.from_function(lambda _: after)]).propose()
    assert "another body for Inner" in whole.summary
