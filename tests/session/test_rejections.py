"""A rejected rewrite is not made by another pass either."""

import pytest

import workbench as wb
from tests.oracle import census, export, ops, parse


def bert():
    return wb.Session(export("bert_ts")[0], opset=20, target="onnxruntime", check="off")


def site(session, name, scope):
    return next(p for p in session.proposals() if p.pass_name == name and scope in p.anchor.label)


@pytest.mark.parametrize(
    ("name", "scope", "op", "left"),
    [
        ("layer_norm", "layer.1/output", "Sqrt", {"SkipLayerNormalization": 3, "LayerNormalization": 1}),
        ("gelu_erf", "layer.0", "Erf", {"BiasGelu": 1, "Gelu": 0}),
        # The smaller fusion is still made, and the rejected one is not made from its result.
        ("skip_layer_norm", "layer.1/output", "", {"SkipLayerNormalization": 3, "LayerNormalization": 2}),
    ],
)
def test_a_larger_fusion_does_not_take_a_rejected_site(name, scope, op, left):
    session = bert()
    session.reject(site(session, name, scope))
    session.run()
    found = census(session.model)
    assert {key: found[key] for key in left} == left and found[op] == bool(op)


def test_the_site_that_is_held_says_why_and_comes_back_with_the_rejection_taken_back():
    session = bert()
    pending = [repr(proposal) for proposal in session.proposals()]
    step = session.reject(site(session, "layer_norm", "layer.1/output"))
    assert len(session.proposals()) == len(pending) - 2
    (held,) = (s for s in session.explain("skip_layer_norm").blocked if s.blockers[0].kind == "rejected")
    assert held.blockers[0].found == f"a rejection at step {step.number}"
    session.apply_remedy(held)
    assert [repr(proposal) for proposal in session.proposals()] == pending
    session.undo()
    assert len(session.proposals()) == len(pending) - 2
    session.undo()
    assert [repr(proposal) for proposal in session.proposals()] == pending


def test_a_rejected_site_that_is_dead_is_still_removed():
    model = parse("g (float[2] x) => (float[2] y) { a = Sum(x, x) y = Neg(x) }")
    session = wb.Session(model, ["sum_to_add", "dead_code"], check="off")
    session.reject()
    session.run()
    assert ops(session.model) == ["Neg"]
