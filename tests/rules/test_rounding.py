"""A change in rounding is held back where it could become another whole number, and nowhere else."""

import numpy as np
import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import fires, graph

SCALED = "p = Mul(x, 7.0)  q = Div(p, 3.0)"
LAYER = "(float[N,2,4] x, float[3,2,1] W, float[3,1] K) => (y) { c = Conv(x, W)  q = Mul(c, K)"

#: Each case has the pass, the graph, and the operator that the blocker names.
HELD_BACK = {
    **{
        f"plain arithmetic before {op}": ("merge_scales", f"(float[N] x) => (y) {{ {SCALED}  {tail} }}", op)
        for op, tail in {
            "Floor": "y = Floor(q)",
            "Ceil": "l = Log(q)  n = Neg(l)  y = Ceil(n)",
            "Round": "u = Unsqueeze(q, [0])  y = Round(u)",
            "Cast": "y = Cast<to=2>(q)",
            "CastLike": "y = CastLike(q, 1)",
            "Less": "y = Less(q, 63.0)",
            "Mod": "y = Mod<fmod=1>(q, 7.0)",
            "Range": "m = ReduceMax<keepdims=0>(q)  y = Range(0.0, m, 1.0)",
            "Resize": "m = ReduceMax(q)  a = Abs(m)  y = Resize(x, , a)",
        }.items()
    },
    "a Floor inside a branch": (
        "merge_scales",
        f"""(float[N] x, bool c) => (y) {{ {SCALED}
        y = If<then_branch = a () => (t) {{ t = Floor(q) }}, else_branch = b () => (t) {{ t = Neg(x) }}>(c) }}""",
        "Floor",
    ),
    "a Floor after a branch": (
        "merge_scales",
        f"""(float[N] x, bool c) => (y) {{
        z = If<then_branch = a () => (q) {{ {SCALED} }}, else_branch = b () => (t) {{ t = Neg(x) }}>(c)
        y = Floor(z) }}""",
        "Floor",
    ),
    "a Floor in the next iteration": (
        "merge_scales",
        f"""(float[N] v) => (y) {{ y = Loop<body = b (int64 i, bool go, float[?] u) => (bool on, float[?] q) {{
            on = Identity(go)  x = Floor(u)  {SCALED} }}>(2, true, v) }}""",
        "Floor",
    ),
    "shifts": ("merge_shifts", "(float[N] x) => (y) { a = Add(x, 0.1)  b = Add(a, 0.4)  y = Floor(b) }", "Floor"),
    "a rule": ("sum_to_mean", "(float[N,3] x) => (y) { s = ReduceSum(x, [1])  d = Div(s, 3.0)  y = Ceil(d) }", "Ceil"),
    "a layer's result as an index": ("conv_mul", f"{LAYER}  f = Floor(q)  y = Cast<to=7>(f) }}", "Floor"),
    "a layer's result as a size": ("conv_mul", f"{LAYER}  g = Greater(q, 0.0)  y = NonZero(g) }}", "Greater"),
}

FIRES = {
    "an image": ("conv_mul", f"{LAYER}  r = Round(q)  y = Cast<to=2>(r) }}", "Cast(Round(Conv(x, c)))"),
    "a class": ("conv_mul", f"{LAYER}  y = ArgMax(q) }}", "ArgMax(Conv(x, c))"),
    "scores above a threshold": (
        "conv_mul",
        f"{LAYER}  s = Sigmoid(q)  g = Greater(s, 0.5)  y = NonZero(g) }}",
        "NonZero(Greater(Sigmoid(Conv(x, c)), c))",
    ),
    "a size after a further layer": (
        "conv_mul",
        f"{LAYER}  m = MatMul(q, [1.0, 2.0, 3.0, 4.0])  y = Cast<to=7>(m) }}",
        "Cast(MatMul(Conv(x, c), c))",
    ),
    "only the shape is read": ("merge_scales", f"(float[N] x) => (y) {{ {SCALED}  y = Shape(q) }}", "Shape(Mul(x, c))"),
    "a power of two": (
        "merge_scales",
        "(float[N] x) => (y) { d = Div(x, 3.0)  m = Mul(d, 8.0)  y = Floor(m) }",
        "Floor(Div(x, c))",
    ),
    "a negation": (
        "absorb_inverse",
        "(float[N] x, float[N] z) => (y) { n = Neg(z)  a = Add(x, n)  y = Floor(a) }",
        "Floor(Sub(x, z))",
    ),
    "a factor of 1": ("neutral_arithmetic", "(float[N] x) => (y) { m = Mul(x, 1.0)  y = Floor(m) }", "Floor(x)"),
}


@pytest.mark.parametrize("case", HELD_BACK)
def test_the_blocker_names_the_node_that_depends_on_the_last_bit(case):
    name, text, op = HELD_BACK[case]
    with wb.Session(graph(text)[0], [name], check="off") as session:
        assert session.proposals() == []
        assert [blocker.at.op for site in session.explain(name).blocked for blocker in site.blockers] == [op]


@pytest.mark.parametrize("case", FIRES)
def test_other_rewrites_still_fire(case):
    fires(*FIRES[case])


def test_a_power_of_two_keeps_every_bit():
    model, _ = graph("(float[N] x) => (y) { m = Mul(x, 0.25)  y = Div(m, 41.0) }")
    feed = {"x": np.arange(10_000, dtype=np.float32)}
    with wb.Session(model, ["merge_scales"], check="off") as session:
        assert session.run(progress=False).nodes_after == 1
        np.testing.assert_array_equal(oracle.run(session.model, feed), oracle.run(model, feed))


def test_the_site_is_ready_once_the_far_node_is_gone():
    model, _ = graph(f"(float[N] x) => (y) {{ {SCALED}  y = Relu(q)  a = Abs(y)  unused = Floor(a) }}")
    with wb.Session(model, ["merge_scales", "dead_code"], check="off") as session:
        assert [step.pass_name for step in session.run(progress=False).steps] == ["dead_code", "merge_scales"]


@pytest.mark.parametrize("case", ["shifts", "a rule"])
def test_the_blocker_can_be_waived(case):
    name, text, _ = HELD_BACK[case]
    with wb.Session(graph(text)[0], [name], check="off") as session:
        step = session.waive(session.explain(name).blocked[0])
        assert (step.applied, len(step.proposal.waived), session.node_count) == (True, 1, 2)
