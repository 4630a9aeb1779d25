"""No step makes onnx's checker refuse a model whose declared shapes were wrong all along."""

import numpy as np
import pytest

import workbench as wb
from tests import oracle

CONSTANTS = "int64[1] first = {0}, int64[2] rest = {-1, 3}, bool yes = {1}"
RESHAPE = "s = Shape(x)  n = Gather(s, first)  t = Concat<axis=0>(n, rest)  r = Reshape(x, t)"
BRANCHES = (
    "then_branch = a () => (float[?,?] u) { u = Neg(x) }, else_branch = b () => (float[?,?] v) { v = Transpose(x) }"
)
FEED = {"x": np.arange(12, dtype=np.float32).reshape(2, 6)}

#: Each case has the declared output, further declarations, and the nodes.
WRONG = {
    "-1, some nodes later": ("float[2,-1,3] y", "", f"{RESHAPE}  a = Relu(r)  y = Neg(a)"),
    "a stale size": ("float[1,2,3] y", "", f"{RESHAPE}  y = Neg(r)"),
    "an inner value": ("float[?,?,?] y", ", float[1,2,3] r", f"{RESHAPE}  y = Neg(r)"),
    "the length of a shape": ("int64[-1] y", "", f"{RESHAPE}  y = Shape(r)"),
    "the other branch's shape": ("float[6,2] y", "", f"y = If<{BRANCHES}>(yes)"),
    "a branch's output": (
        "float[?,?,?] y",
        "",
        f"""{RESHAPE}  m = ReduceMax<keepdims=0>(x)  c = Cast<to=9>(m)  y = If<
        then_branch = a () => (float[2,-1,3] u) {{ u = Neg(r) }},
        else_branch = b () => (float[2,-1,3] v) {{ v = Abs(r) }}>(c)""",
    ),
}


def model_of(output, declared, nodes):
    return oracle.parse(f"g (float[2,6] x) => ({output}) <{CONSTANTS}{declared}> {{ {nodes} }}", 13)


@pytest.mark.parametrize("options", [{}, {"opset": 23}])
@pytest.mark.parametrize("case", WRONG)
def test_the_result_stays_valid(case, options):
    model = model_of(*WRONG[case])
    assert oracle.is_valid(model)
    with wb.Session(model, check="off", **options) as session:
        session.run(progress=False)
        oracle.assert_stands_in(model, session.model, FEED)


def test_a_large_model_stays_valid():
    tail = "  ".join(f"r{i + 1} = Sin(r{i})" for i in range(300))
    model = model_of("float[2,-1,3] y", "", f"{RESHAPE}  r0 = Identity(r)  {tail}  y = Neg(r300)")
    with wb.Session(model, check="off") as session:
        assert "remove_identity" in [step.pass_name for step in session.run(progress=False).steps]
        oracle.assert_stands_in(model, session.model, FEED)


def test_the_blocker_quotes_the_checker():
    with wb.Session(model_of(*WRONG["-1, some nodes later"]), ["reshape_target"], check="off") as session:
        (blocker,) = session.explain("reshape_target").blocked[0].blockers
    assert blocker.kind == "shape" and "(2) vs (-1)" in blocker.found


@pytest.mark.parametrize(
    "output, declared", [("float[2,2,3] y", ""), ("int64[2,-1,3] y", "")], ids=["right", "invalid already"]
)
def test_other_models_are_optimised(output, declared):
    with wb.Session(model_of(output, declared, f"{RESHAPE}  y = Neg(r)"), check="off") as session:
        session.run(progress=False)
        assert oracle.ops(session.model) == ["Reshape", "Neg"]


def test_a_stale_output_does_not_lend_its_shape_to_inner_values():
    model = oracle.parse("""g (float[N,4] x, bool c) => (float[1,4] y, float[?,4] z) { a = Relu(x)  y = Identity(a)
        z = If<then_branch = t () => (u) { u = Sin(a) }, else_branch = e () => (v) { v = Cos(a) }>(c) }""")
    with wb.Session(model, check="off") as session:
        session.run(progress=False)
        oracle.assert_stands_in(model, session.model, {"x": np.ones((3, 4), np.float32), "c": np.array(True)})
