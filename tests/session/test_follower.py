"""Decisions are carried to another export by pass and site name."""

import shutil

import onnx
import pytest

import workbench as wb
from tests.graphs import chain, gelu
from tests.oracle import DATA, census, export, ops, parse


def reexported(model):
    """The same model with a node more in front, so that every id differs."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    one = onnx.helper.make_tensor("one", onnx.TensorProto.FLOAT, [], [1])
    copy.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["extra"], "extra", value=one))
    return copy


def traced(session, folder):
    session.save_trace(folder / "t.json")
    return folder / "t.json"


@pytest.mark.parametrize("name", ["bert_ts", "gpt2_dynamo", "control_flow_ts", "tf_conv1d_gelu_raw"])
def test_every_decision_finds_its_site_on_a_new_export(name, tmp_path):
    model = onnx.load(export(name)[0])
    old = wb.Session(model, opset=23, check="off")
    while proposal := old.propose():
        (old.reject if len(old.history) % 7 == 3 else old.accept)(proposal)
    new = wb.Session(reexported(model), check="off")
    assert new.follow(traced(old, tmp_path)) == []
    assert ops(new.model) == ops(old.model)
    assert [(s.pass_name, s.outcome) for s in new.history] == [(s.pass_name, s.outcome) for s in old.history]


def test_decisions_without_a_site_are_listed_and_new_sites_stay_pending(tmp_path):
    old = wb.Session(wb.examples.tiny_gpt(2), ["gelu_tanh"], opset=20, check="off", journal=tmp_path / "j")
    old.reject()
    old.accept()
    fewer, more = (wb.Session(wb.examples.tiny_gpt(layers), ["gelu_tanh"], opset=20) for layers in (1, 3))
    (missed,) = fewer.follow(traced(old, tmp_path))
    assert (missed.number, missed.decision, missed.pass_name, missed.site) == (
        3,
        "accept",
        "gelu_tanh",
        "/h.1/mlp/act/Tanh",
    )
    assert more.follow(tmp_path / "j") == []
    assert [(step.outcome, step.check.verdict) for step in more.history[2:]] == [("accepted", "pass")]
    assert [proposal.anchor.label for proposal in more.proposals()] == ["/h.2/mlp/act/Tanh"]


def test_a_step_that_is_wrong_on_the_new_export_is_rolled_back_and_the_rest_are_made(tmp_path):
    halve = wb.visit("Mul")(lambda node: wb.op.Div(node.input, 2))
    text = "g (float[N,8] x) => (float[N,8] y) <float k = {%s}> { a = Mul(x, k) b = Sum(a, a) y = Sum(b, x) }"
    old = wb.Session(parse(text % "0.5"), [halve, "sum_to_add"])
    old.accept()
    old.reject()
    old.accept()
    new = wb.Session(parse(text % "0.7"), [halve, "sum_to_add"])
    assert new.follow(traced(old, tmp_path)) == []
    assert [step.outcome for step in new.history] == ["rolled back", "rejected", "accepted"]


def test_options_waivers_and_the_target_are_carried(tmp_path):
    model = gelu(
        cubic="0.04471", opset=17, inputs=", float[1] gain", extra="z = Mul(y, gain)", outputs=", float[N,8] z"
    )
    old = wb.Session(model, target="onnxruntime", shapes={"x": (3, 8)}, values={"gain": 2})
    old.waive(old.explain("gelu_tanh")[0])
    new = wb.Session(reexported(model))
    assert new.follow(traced(old, tmp_path)) == []
    assert [step.outcome for step in new.history] == ["switched", "accepted", "accepted", "waived"]
    assert new.model.graph.input == old.model.graph.input and ops(new.model) == ops(old.model)


def test_a_site_that_was_rejected_here_is_left_alone(tmp_path):
    old, new = (wb.Session(chain("Sin", "Identity", "Cos"), check="off") for _ in range(2))
    old.run()
    new.reject()
    assert len(new.follow(traced(old, tmp_path))) == 1 and census(new.model)["Identity"] == 1


def test_a_trace_without_names_of_sites_is_followed_by_the_names_of_values(tmp_path):
    folder = shutil.copytree(DATA / "traces" / "v1", tmp_path / "v1")
    session = wb.Session(folder / "model.onnx")
    missed = session.follow(folder / "trace.json")
    shipped = {owner.name for owner in session.passes}
    assert [each for each in missed if each.pass_name in shipped] == []
    assert ops(session.model) == ops(onnx.load(folder / "result.onnx"))


def test_a_trace_that_cannot_be_loaded_leaves_the_history_as_it_was(tmp_path):
    session, other = (wb.Session(chain("Identity", op, "Identity", "Cos"), check="off") for op in ("Sin", "Tan"))
    session.run()
    session.undo()
    with pytest.raises(wb.TraceError, match="another model"):
        session.load_trace(traced(other, tmp_path))
    assert len(session.history) == 1 and session.redo().number == 2


def branches(order, name, first):
    body = " ".join(
        f"t{2 * i} = {first}({v}) t{2 * i + 1} = Identity(t{2 * i}) o{v} = Relu(t{2 * i + 1})"
        for i, v in enumerate(order)
    )
    model = parse(f"g (float[2] a, float[2] b) => (float[2] oa, float[2] ob) {{ {body} }}")
    for index, node in enumerate(model.graph.node):
        node.name = name.format(op=node.op_type, index=index)
    return model


@pytest.mark.parametrize("name", ["", "{op}", "{op}_{index}", "node_{op}_{index}", "n{index}", "/block/{op}_{index}"])
def test_a_rejection_stays_with_its_site_when_numbered_or_equal_names_change_places(name, tmp_path):
    old, new = (wb.Session(branches(order, name, "Sin"), check="off") for order in ("ab", "ba"))
    old.reject()
    old.run()
    assert new.follow(traced(old, tmp_path)) == []
    assert [step.outcome for step in new.history] == ["rejected", "accepted"]
    assert new.history[0].proposal.anchor.input.producer.input.name == "a"


@pytest.mark.parametrize("name", ["", "{op}", "{op}_{index}"])
def test_a_number_alone_does_not_identify_a_site(name, tmp_path):
    old, new = (wb.Session(branches(*how), check="off") for how in (("ab", name, "Sin"), ("ba", name, "Cos")))
    old.reject()
    assert len(new.follow(traced(old, tmp_path))) == 1 and new.history == ()
