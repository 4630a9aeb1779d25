import numpy as np
import onnx
import onnxscript.optimizer
import pytest
from onnxscript.rewriter import RewriteRuleSet
from onnxscript.rewriter.rules import common

import workbench as wb
from tests import oracle

RELUS = oracle.parse(
    """g (float[N] x) => (float[N] y, float[N] z) {
        a = Relu(x) b = Relu(a) y = Neg(b)
        c = Sin(x) d = Relu(c) z = Relu(d)
    }"""
)
FEED = {"x": np.linspace(-2, 2, 5, dtype=np.float32)}


def test_one_match_of_a_shipped_rule_is_rejected_and_another_accepted():
    session = wb.Session(RELUS, [wb.from_onnxscript(common.successive_relu_rule)])
    first, second = session.proposals()
    session.reject(first)
    step = session.accept(second)
    assert step.applied and step.check.verdict == "pass" and session.propose() is None
    assert oracle.ops(session.model) == ["Relu", "Relu", "Neg", "Sin", "Relu"]
    oracle.assert_stands_in(RELUS, session.model, FEED)
    session.goto(0)
    assert session.model == RELUS


def test_a_rule_set_folds_weights_and_its_steps_replay(tmp_path):
    path, feed = oracle.export("resnet_ts")
    rules = wb.from_onnxscript(RewriteRuleSet([common.fuse_batchnorm_into_conv_rule, common.flatten_to_reshape_rule]))
    session = wb.Session(path, ["remove_identity", rules])
    assert {step.check.verdict for step in session.run().steps} == {"pass"}
    assert not {"BatchNormalization", "Flatten"} & set(oracle.ops(session.model))
    oracle.assert_stands_in(onnx.load(path), session.model, feed)
    session.save_trace(tmp_path / "t.json")
    assert wb.replay(path, tmp_path / "t.json").model == session.model


def test_a_match_with_two_outputs():
    model = oracle.parse(
        """g (float[2,4] x) => (float[2,2] y) <int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4},
        int64[1] axis = {-1}> { b = Slice(x, two, four, axis) a = Slice(x, zero, two, axis) y = Sub(a, b) }"""
    )
    session = wb.Session(model, [wb.from_onnxscript(common.slice_split_rule)])
    assert session.accept().check.verdict == "pass" and oracle.ops(session.model) == ["Split", "Sub"]


def test_the_tracer_s_reason_is_the_blocker():
    shared = oracle.parse("g (float[N] x) => (float[N] y, float[N] z) { a = Relu(x) y = Relu(a) z = Neg(a) }")
    (site,) = wb.Session(shared, [wb.from_onnxscript(common.successive_relu_rule)]).explain().blocked
    assert site.blockers[0].kind == "escapes" and "other uses" in site.blockers[0].message
    moved = oracle.parse("g (float[2,2] x) => (float[2,2] y) { y = Transpose<perm = [1, 0]>(x) }")
    (site,) = wb.Session(moved, [wb.from_onnxscript(common.no_op_transpose_rule)]).explain().blocked
    assert site.blockers[0].kind == "guard" and "not identity" in site.blockers[0].message


@pytest.mark.parametrize("name", ["bert_dynamo", "control_flow_ts"])
def test_a_whole_optimizer_is_one_checked_step(name, tmp_path):
    path, feed = oracle.export(name)
    original = onnx.load(path)
    session = wb.Session(path, [wb.from_function(onnxscript.optimizer.optimize)])
    (step,) = session.run().steps
    assert (step.pass_name, step.applied, step.check.verdict) == ("optimize", True, "pass")
    assert oracle.census(session.model) == oracle.census(onnxscript.optimizer.optimize(onnx.load(path)))
    oracle.assert_stands_in(original, session.model, feed)
    session.save_trace(tmp_path / "t.json")
    assert wb.replay(path, tmp_path / "t.json").model == session.model
    session.undo()
    assert session.model == original and session.propose()


def test_a_function_that_only_spoils_a_weight_is_rolled_back():
    def spoil(model):
        model.graph.initializer[0].float_data[0] = 3

    model = oracle.parse("g (float[N] x) => (float[N] y) <float k = {2}> { y = Mul(x, k) }")
    session = wb.Session(model, [wb.from_function(spoil)])
    step = session.accept()
    assert (step.applied, step.check.verdict) == (False, "fail") and session.model == model


def test_a_function_that_reorders_nodes_gives_a_sorted_graph():
    start = "g (float[N] x) => (float[N] y) "
    before = oracle.parse(start + "{ a = Abs(x) b = Neg(a) c = Abs(x) d = Sin(c) y = Add(b, d) }")
    after = oracle.parse(start + "{ c = Abs(x) a = Identity(c) b = Neg(a) d = Sin(c) y = Add(b, d) }")
    session = wb.Session(before, [wb.from_function(lambda _: after)])
    assert session.accept().proposal.summary == "Abs → Identity"
    oracle.assert_stands_in(before, session.model, FEED)


def test_a_function_that_changes_the_interface_is_blocked():
    session = wb.Session(RELUS, [wb.from_function(lambda model: onnx.compose.add_prefix(model, "p"), "prefix")])
    assert session.propose() is None
    assert "is now called 'px'" in session.explain().blocked[0].blockers[0].message


def test_bad_functions_and_rules_are_refused():
    with pytest.raises(wb.RuleError, match="returned tuple"):
        wb.Session(RELUS, [wb.from_function(lambda model: (model, True))]).propose()
    with pytest.raises(wb.RuleError, match="ZeroDivisionError"):
        wb.Session(RELUS, [wb.from_function(lambda model: 1 / 0)]).propose()
    with pytest.raises(wb.RuleError, match="Expected a function"):
        wb.from_function("slim")
    with pytest.raises(wb.RuleError, match="RewriteRule"):
        wb.from_onnxscript([])


def test_nodes_stay_sorted_when_a_pass_replaces_what_a_function_made_others_read():
    model = oracle.parse("g (float[N] x, float[N] z) => (float[N] y) { s = Sum(x, z) y = Identity(s) }")

    def read_anew(model):
        model.graph.node[1].CopyFrom(onnx.helper.make_node("Max", ["s", "s"], ["y"]))
        model.graph.node.insert(1, onnx.helper.make_node("Identity", ["s"], ["t"]))
        model.graph.node[2].input[0] = "t"

    session = wb.Session(model, [wb.from_function(read_anew), "sum_to_add"])
    session.run()
    assert oracle.ops(session.model) == ["Add", "Identity", "Max"]


def test_a_functions_pending_proposal_follows_the_model():
    def drop_identities(model):
        with wb.Session(model, ["remove_identity"], check="off") as inner:
            inner.run()
            return inner.model

    model = oracle.parse("g (float[N] x) => (float[N] y) { a = Identity(x) y = Sin(a) }")
    session = wb.Session(model, ["remove_identity", wb.from_function(drop_identities)])
    assert len(session.proposals()) == 2
    session.accept()
    assert session.proposals() == []
