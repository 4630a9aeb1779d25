"""A rule's sites are found by what they compute, and what only looks like one is never called the same."""

import os
import random

import numpy as np
import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import graph
from tests.session.explain.formulas import TEXTBOOK, model_of, perturbed, respelled
from workbench import Rewrite, op, rule

SEEDS = int(os.environ.get("WORKBENCH_SPELLINGS", "4"))
FUSED = {"gelu_erf": "Gelu", "gelu_tanh": "Gelu", "swish": "Swish", "mish": "Mish", "hard_swish": "HardSwish"}
FUSED |= {"layer_norm": "LayerNormalization", "rms_norm": "RMSNormalization", "softmax": "Softmax"}
FUSED |= {"softsign": "Softsign"}
FEEDS = [{"data": np.random.default_rng(0).uniform(-3, 3, (64, 16)).astype(np.float32)}]


@rule
def softsign(x):
    return Rewrite(find=x / (1 + op.Abs(x)), replace=op.Softsign(x))


def session_of(model, name):
    return wb.Session(model, [softsign if name == "softsign" else name])


def fuse(session, name):
    """Apply the remedy of the pass's first site that computes its pattern, and run."""
    site = next((site for site in session.explain(name) if site.equivalence == "same"), None)
    assert site, session.explain(name)
    if site.blockers:
        assert site.remedy.verified
        assert all(step.check.verdict == "pass" for step in session.apply_remedy(site))
    assert session.run().check.verdict == "pass"
    return site


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_rule_is_found_in_any_spelling(name, seed):
    model = model_of(respelled(TEXTBOOK[name], random.Random(f"{name} {seed}"), 1 + seed % 3))
    session = session_of(model, name)
    assert "different computation" not in repr(session.explain(name))
    fuse(session, name)
    assert oracle.ops(session.model) == ["Sinh", FUSED[name], "Transpose"]
    oracle.assert_stands_in(model, session.model, FEEDS, 1e-4)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_perturbed_formula_is_never_the_same(name, seed):
    """A slip may only change a constant that the rule leaves open. Then fusing must keep the results."""
    choices = random.Random(f"{name} {seed}")
    model = model_of(perturbed(respelled(TEXTBOOK[name], choices, seed % 2), choices))
    session = session_of(model, name)
    for site in session.explain(name):
        if site.equivalence == "different":
            assert site.check.counterexample and "different computation" in site.advice
        elif site.equivalence == "same" and (site.proposal or site.remedy):
            session.apply_remedy(site)
            session.run()
            oracle.assert_stands_in(model, session.model, FEEDS, 1e-4)
            session.goto(0)
        else:
            assert site.equivalence == "unknown" or site.check.verdict == "pass"


SIGMOID_GELU = """(float[N,8] x) => (y) { q = Mul(x, x)  a = Mul(q, 0.07135481627)  b = Add(a, 1.5957691216)
    c = Mul(b, x)  g = Sigmoid(c)  y = Mul(g, x) }"""


def test_a_run_never_respells_unasked_and_the_remedy_is_an_ordinary_step():
    model, _ = graph(SIGMOID_GELU)
    session = wb.Session(model)
    assert session.run().steps == ()
    (site,) = session.explain("gelu_tanh")
    assert ([blocker.kind for blocker in site.blockers], site.equivalence) == (["spelling"], "same")
    assert session.model == model
    (step,) = session.apply_remedy(site)
    assert step.check.verdict == "pass" and not step.proposal.exact
    session.undo()
    assert session.model == model


def test_a_respelling_is_replayed_from_a_trace(tmp_path):
    model, _ = graph(SIGMOID_GELU)
    session = wb.Session(model)
    fuse(session, "gelu_tanh")
    session.save_trace(tmp_path / "trace.json")
    assert wb.replay(model, tmp_path / "trace.json").model == session.model


def test_a_spelling_at_an_old_opset_has_both_blockers_and_one_remedy():
    session = wb.Session(graph(SIGMOID_GELU, 13)[0])
    assert [blocker.kind for blocker in fuse(session, "gelu_tanh").blockers] == ["spelling", "opset"]
    assert oracle.ops(session.model) == ["Gelu"]


SAME = {
    "swish as a quotient": ("swish", "n = Neg(x)  e = Exp(n)  d = Add(e, 1.0)  y = Div(x, d)"),
    "hard_swish by cases": (
        "hard_swish",
        """a = Add(x, 3.0)  p = Mul(x, a)  mid = Div(p, 6.0)  low = Less(x, -3.0)  high = Greater(x, 3.0)
           w = Where(high, x, mid)  y = Where(low, 0.0, w)""",
    ),
    "softmax from its logarithm": ("softmax", "l = LogSoftmax(x)  y = Exp(l)"),
    "softmax over the first axis": ("softmax", "l = LogSoftmax<axis=0>(x)  y = Exp(l)"),
    "rms_norm by a length, with a scale": (
        "rms_norm",
        "s = ReduceSumSquare(x, [-1])  m = Div(s, 8.0)  e = Add(m, 1e-6)  r = Sqrt(e)  w = Mul(x, W)  y = Div(w, r)",
    ),
    "layer_norm by InstanceNormalization": (
        "layer_norm",
        """u = Unsqueeze(x, [1])  n = InstanceNormalization(u, [1.0], [0.0])  s = Squeeze(n, [1])  m = Mul(s, W)
           y = Add(m, B)""",
    ),
}
LOOK_ALIKES = {
    "erf of the wrong scale": (
        "gelu_erf",
        "d = Div(x, 1.5)  e = Erf(d)  a = Add(e, 1.0)  m = Mul(x, a)  y = Mul(m, 0.5)",
    ),
    "a gate that stops at 5": ("hard_swish", "a = Add(x, 3.0)  c = Clip(a, 0.0, 5.0)  m = Mul(x, c)  y = Div(m, 6.0)"),
    "epsilon outside the root": (
        "rms_norm",
        "q = Mul(x, x)  m = ReduceMean(q, [-1])  r = Sqrt(m)  e = Add(r, 1e-3)  y = Div(x, e)",
    ),
    "a softmax with one more in the sum": (
        "softmax",
        "t = ReduceMax(x, [-1])  d = Sub(x, t)  e = Exp(d)  s = ReduceSum(e, [-1])  o = Add(s, 1.0)  y = Div(e, o)",
    ),
}


@pytest.mark.parametrize(("name", "other"), [("gelu_tanh", "gelu_erf"), ("gelu_erf", "gelu_tanh")])
def test_the_two_gelus_are_told_apart_in_float16(name, other):
    gate = "d = Mul(x, -0.70710678)  e = Erf(d)"
    if name == "gelu_tanh":
        gate = "q = Mul(x, x)  a = Mul(q, -0.03567741)  b = Sub(a, 0.79788456)  c = Mul(b, x)  e = Tanh(c)"
    model, _ = graph(f"(float16[N,8] x) => (y) {{ {gate}  s = Sub(1.0, e)  m = Mul(x, s)  y = Mul(m, 0.5) }}")
    assert [site.equivalence for site in wb.Session(model).explain(name)] == ["same"]
    assert "same" not in [site.equivalence for site in wb.Session(model).explain(other)]


def with_weights(body):
    return graph(f"(float[N,8] x, float[8] W, float[8] B) => (y) {{ {body} }}", 24)


@pytest.mark.parametrize("case", SAME)
def test_spellings_that_people_write(case):
    name, body = SAME[case]
    model, feeds = with_weights(body)
    session = session_of(model, name)
    fuse(session, name)
    assert oracle.ops(session.model) == [FUSED[name]]
    oracle.assert_stands_in(model, session.model, feeds, 1e-4)


@pytest.mark.parametrize("case", LOOK_ALIKES)
def test_a_look_alike_comes_with_the_input_that_shows_it(case):
    name, body = LOOK_ALIKES[case]
    (site,) = session_of(with_weights(body)[0], name).explain(name)
    assert (site.equivalence, site.remedy) == ("different", None)
    assert site.check.error > 0 and list(site.check.counterexample) == ["x"]
    assert site.to_json()["equivalence"] == "different"


SWISH = "n = Neg(x)  e = Exp(n)  d = Add(e, 1.0)"
SOFTMAX = "t = ReduceMax(x, [-1])  d = Sub(x, t)  e = Exp(d)"
ANSWERS = {
    "an inner value is read outside": ("swish", f"(float[N,8] x) => (y, e) {{ {SWISH}  y = Div(x, d) }}", ["same"]),
    "a count that fits one size of a dynamic axis": (
        "rms_norm",
        """(float[N,M] x) => (y)
           { s = ReduceSumSquare(x, [-1])  m = Div(s, 768.0)  e = Add(m, 1e-5)  r = Sqrt(e)  y = Div(x, r) }""",
        ["different"],
    ),
    "a sum over the start of a dynamic axis": (
        "softmax",
        f"(float[N,M] x) => (y) {{ {SOFTMAX}  c = Slice(e, [0], [64], [-1])  s = ReduceSum(c, [-1])  y = Div(e, s) }}",
        ["different"],
    ),
    "a far bound in float16": (
        "swish",
        f"(float16[N,8] x) => (y) {{ {SWISH}  m = Min(x, 500.0)  y = Div(m, d) }}",
        ["different"],
    ),
    "a threshold that is nearly right": (
        "hard_swish",
        "(float[N,4] x) => (y) { "
        + SAME["hard_swish by cases"][1].replace("Greater(x, 3.0)", "Greater(x, 3.01)")
        + " }",
        ["different"],
    ),
    "a gate that is rounded to float16": (
        "swish",
        f"(float[N,8] x) => (y) {{ {SWISH}  g = Reciprocal(d)  h = Cast<to=10>(g)  w = Cast<to=1>(h)  y = Mul(x, w) }}",
        ["unknown"],
    ),
    "only an overflow differs": (
        "softmax",
        "(float[N,8] x) => (y) { e = Exp(x)  s = ReduceSum(e, [-1])  y = Div(e, s) }",
        ["unknown"],
    ),
    "a fused node and more": (
        "softmax",
        "(float[N,8] x) => (y) { s = Softmax(x)  m = Mul(s, 0.99)  y = Identity(m) }",
        [],
    ),
    "in a branch, of a value from outside": (
        "swish",
        f"""(float[N,8] x, bool c) => (y) {{ y = If(c) <
            then_branch = a () => (float[N,8] p) {{ {SWISH}  p = Div(x, d) }},
            else_branch = b () => (float[N,8] q) {{ q = Relu(x) }}> }}""",
        ["same"],
    ),
    "weights along two axes": (
        "gelu_erf",
        "(float[N,4,8] x, float[4] S, float[8] W) => (y) { n = InstanceNormalization(x, S, S)  y = Mul(n, W) }",
        [],
    ),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_the_answer_is_only_what_was_established(case):
    name, text, answers = ANSWERS[case]
    session = wb.Session(graph(text, 24)[0])
    assert [site.equivalence for site in session.explain(name)] == answers
    assert all(site.equivalence in answers for site in session.explain().blocked if site.pass_name == name)
