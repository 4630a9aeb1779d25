"""Rotary position embeddings."""

import numpy as np
import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import graph, optimised, table_tests

HEADS_FIRST = "(float[N,2,S,8] x, float[N,S,4] t)"
DOUBLED = "e = Concat<axis=-1>(t, t)  u = Unsqueeze(e, [1])  c = Cos(u)  s = Sin(u)"
PAIRED = """u = Unsqueeze(t, [1, 4])  w = Expand(u, [1, 1, 1, 1, 2])  e = Reshape(w, [0, 1, 0, 8])
    c = Cos(e)  s = Sin(e)"""
NARROW = "u = Unsqueeze(t, [1])  c = Cos(u)  s = Sin(u)"
HALVES = "a = Slice(x, [0], [4], [3])  b = Slice(x, [4], [99], [3])"
NEIGHBOURS = "a = Slice(x, [0], [99], [3], [2])  b = Slice(x, [1], [99], [3], [2])"
TURN = "n = Neg(b)  r = Concat<axis=-1>(n, a)"
STACK = """n = Neg(b)  i = Unsqueeze(n, [4])  j = Unsqueeze(a, [4])  z = Concat<axis=4>(i, j)
    r = Reshape(z, [0, 0, 0, 8])"""
SUM = "p = Mul(x, c)  q = Mul(r, s)  y = Add(p, q)"
PRODUCTS = "ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  as = Mul(a, s)"
FUSED = "RotaryEmbedding(x, Cos(t), Sin(t))"
FROM_NARROW = "RotaryEmbedding(x, Squeeze(Cos(Unsqueeze(t, c)), c), Squeeze(Sin(Unsqueeze(t, c)), c))"


def text(*parts, inputs=HEADS_FIRST):
    return f"{inputs} => (y) {{ {'  '.join(parts)} }}"


SPELLINGS = {
    "Slice": text(DOUBLED, HALVES, TURN, SUM),
    "Split": text(DOUBLED, "a, b = Split<axis=-1, num_outputs=2>(x)", TURN, SUM),
    "a factor of -1": text(DOUBLED, HALVES, "n = Mul(b, -1.0)  r = Concat<axis=3>(n, a)", SUM),
    "the sign in the table": text(
        NARROW.replace("c =", "f =").replace("s =", "g ="),
        "c = Concat<axis=3>(f, f)  n = Neg(g)  s = Concat<axis=3>(n, g)",
        HALVES,
        "r = Concat<axis=3>(b, a)",
        SUM,
    ),
    "neighbours": text(PAIRED, NEIGHBOURS, STACK, SUM),
    "four products": text(NARROW, HALVES, PRODUCTS, "i = Sub(ac, bs)  j = Add(as, bc)  y = Concat<axis=3>(i, j)"),
    "the other way": text(NARROW, HALVES, PRODUCTS, "i = Add(ac, bs)  j = Sub(bc, as)  y = Concat<axis=3>(i, j)"),
    "four products of neighbours": text(
        NARROW,
        "z = Reshape(x, [0, 0, 0, 4, 2])  a = Gather<axis=4>(z, 0)  b = Gather<axis=4>(z, 1)",
        PRODUCTS,
        "i = Sub(ac, bs)  j = Add(as, bc)  f = Unsqueeze(i, [4])  g = Unsqueeze(j, [4])  y = Concat<axis=4>(f, g)",
    ),
    "the start of a head": text(
        "x, rest = Split<axis=3>(h, [8, 4])",
        DOUBLED,
        HALVES,
        TURN,
        "p = Mul(x, c)  q = Mul(r, s)  o = Add(p, q)  y = Concat<axis=3>(o, rest)",
        inputs="(float[N,2,S,12] h, float[N,S,4] t)",
    ),
    "four products and a rest": text(
        NARROW,
        "a, b, rest = Split<axis=3>(x, [4, 4, 2])",
        PRODUCTS,
        "i = Sub(ac, bs)  j = Add(as, bc)  y = Concat<axis=3>(i, j, rest)",
        inputs="(float[N,2,S,10] x, float[N,S,4] t)",
    ),
    "positions before heads": text(
        DOUBLED.replace("[1]", "[2]"), HALVES, TURN, SUM, inputs="(float[N,S,2,8] x, float[N,S,4] t)"
    ),
    "no heads": text(
        "e = Tile(t, [1, 2])  c = Cos(e)  s = Sin(e)",
        HALVES.replace("[3]", "[2]"),
        TURN,
        SUM,
        inputs="(float[N,S,8] x, float[S,4] t)",
    ),
    "stored tables, cut to the length": text(
        "e = Concat<axis=1>(T, T)  f = Cos(e)  g = Sin(e)  m = Shape(x)  l = Gather(m, [2])",
        "c = Slice(f, [0], l)  s = Slice(g, [0], l)",
        HALVES,
        TURN,
        SUM,
        inputs="(float[N,2,S,8] x, float[9,4] T)",
    ),
    "stored tables at the positions": text(
        "e = Concat<axis=1>(T, T)  u = Unsqueeze(at, [1])  w = Gather(e, u)  c = Cos(w)  s = Sin(w)",
        HALVES,
        TURN,
        SUM,
        inputs="(float[N,2,S,8] x, int64[N,S] at, float[9,4] T)",
    ),
    "scaled tables in float16": text(
        "e = Concat<axis=-1>(t, t)  f = Cos(e)  g = Sin(e)  h = Cast<to=10>(f)  k = Cast<to=10>(g)",
        "c = Mul(h, 1.25)  s = Mul(k, 1.25)",
        HALVES,
        TURN,
        SUM,
        inputs="(float16[N,2,S,8] x, float[S,4] t)",
    ),
}

FIRES = {
    "rotary: the tables are computed at half their width": ("rotary", SPELLINGS["Slice"], FUSED, 23),
    "rotary: neighbours": ("rotary merge_reshapes", SPELLINGS["neighbours"], FUSED, 23),
    "rotary: four products": ("rotary", SPELLINGS["four products"], FROM_NARROW, 23),
    "rotary: the rest of a head": ("rotary", SPELLINGS["the start of a head"], FUSED.replace("x", "h"), 23),
}

NEAR_MISSES = {
    "rotary: tables that are inputs": (
        "rotary",
        text(HALVES, TURN, SUM, inputs="(float[N,2,S,8] x, float[S,8] c, float[S,8] s)"),
        "guard",
        23,
    ),
    "rotary: stored tables with unequal halves": (
        "rotary",
        text("c = Cos(T)  s = Sin(T)", HALVES, TURN, SUM, inputs="(float[N,2,3,8] x, float[3,8] T)"),
        "guard",
        23,
    ),
    "rotary: no minus sign at all": ("rotary", text(DOUBLED, HALVES, "r = Concat<axis=3>(b, a)", SUM), "guard", 23),
    "rotary: halves turned by the angles of neighbours": ("rotary", text(PAIRED, HALVES, TURN, SUM), "guard", 23),
    "rotary: neighbours turned by the angles of halves": ("rotary", text(DOUBLED, NEIGHBOURS, STACK, SUM), "guard", 23),
    "rotary: the halves swapped": (
        "rotary",
        text(DOUBLED, HALVES, "n = Neg(a)  r = Concat<axis=3>(n, b)", SUM),
        "wiring",
        23,
    ),
    "rotary: overlapping halves": (
        "rotary",
        text(DOUBLED, "a = Slice(x, [0], [4], [3])  b = Slice(x, [3], [7], [3])", TURN, SUM),
        "wiring",
        23,
    ),
    "rotary: the halves of another tensor": (
        "rotary",
        text(DOUBLED, "o = Relu(x)", HALVES.replace("(x", "(o"), TURN, SUM),
        "wiring",
        23,
    ),
    "rotary: a table for each head": (
        "rotary",
        text(
            "e = Concat<axis=-1>(t, t)  c = Cos(e)  s = Sin(e)",
            HALVES,
            TURN,
            SUM,
            inputs="(float[N,2,S,8] x, float[2,S,4] t)",
        ),
        "shape",
        23,
    ),
    "rotary: a table that enlarges the batch": (
        "rotary",
        text(DOUBLED, HALVES, TURN, SUM, inputs="(float[1,2,S,8] x, float[N,S,4] t)"),
        "shape",
        23,
    ),
    "rotary: before the operator existed": ("rotary", SPELLINGS["Slice"], "opset", 22),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize(("opset", "target"), [(23, "onnx"), (18, "onnxruntime")])
def test_each_spelling_fuses(name, opset, target):
    result = optimised("fold_constants rotary", SPELLINGS[name], opset, target=target)
    domains = [node.domain for node in result.graph.node if node.op_type == "RotaryEmbedding"]
    assert domains == ["com.microsoft" if opset < 23 else ""]
    assert not {"Add", "Sub"} & set(oracle.ops(result))


def test_onnxruntime_s_operator_takes_one_token_of_one_sequence():
    model, _ = graph(SPELLINGS["Slice"], 18)
    result = optimised("rotary", SPELLINGS["Slice"], 18, target="onnxruntime")
    feed = {"x": np.arange(16, dtype="f").reshape(1, 2, 1, 8), "t": np.arange(4, dtype="f").reshape(1, 1, 4)}
    oracle.assert_stands_in(model, result, [feed])


def test_a_product_and_a_sum_with_constants_is_no_rotation():
    model, _ = graph("(float[N,2,3,8] x, float[8] A, float[8] B) => (y) { p = Mul(x, A)  y = Add(p, B) }", 23)
    with wb.Session(model) as session:
        assert list(session.explain("rotary").sites) == []


def test_a_wrong_sign_is_a_near_miss():
    model, _ = graph(text(DOUBLED, HALVES, TURN, SUM.replace("Add", "Sub")), 23)
    with wb.Session(model) as session:
        (site,) = session.explain("rotary").sites
    assert [(blocker.expected, blocker.found) for blocker in site.blockers] == [("Add", "Sub")]
