"""GELU and the other activations that exporters spell out."""

import pytest

from tests import oracle
from tests.passes.cases import fires, holds_back, optimised, table_tests

FIRES = {
    "gelu_tanh: as written": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "Gelu(x)",
    ),
    "gelu_tanh: other order and grouping": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            a = Mul(x, x)  b = Mul(0.044715, x)  q = Mul(b, a)  s = Add(q, x)  i = Mul(0.79788, s)  t = Tanh(i)
            u = Add(1.0, t)  h = Mul(u, 0.5)  y = Mul(h, x)
        }""",
        "Gelu(x)",
    ),
    "gelu_tanh: factored": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            a = Mul(x, 0.7978845608)  b = Mul(x, 0.044715)  q = Mul(b, x)  s = Add(q, 1.0)  i = Mul(a, s)
            t = Tanh(i)  u = Add(t, 1.0)  h = Mul(x, u)  y = Div(h, 2.0)
        }""",
        "Gelu(x)",
    ),
    "gelu_tanh: rounded to float16": (
        "gelu_tanh",
        """(float16[N,4] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "Gelu(x)",
    ),
    "gelu_tanh: an integer exponent": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            p = Pow(x, 3)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "Gelu(x)",
    ),
    "gelu_tanh: unknown rank": (
        "gelu_tanh",
        """(float[] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "Gelu(x)",
    ),
    "gelu_tanh: no elements": (
        "gelu_tanh",
        """(float[0,4] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "Gelu(x)",
    ),
    "gelu_tanh: one-element constants of the same rank": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, [[0.5]])  y = Mul(h, u)
        }""",
        "Gelu(x)",
    ),
    "gelu_tanh: x has other readers": (
        "gelu_tanh",
        """(float[N,4] x) => (y, z) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)  z = Neg(x)
        }""",
        "Gelu(x); Neg(x)",
    ),
    "gelu_tanh: float64": (
        "gelu_tanh",
        """(double[N,4] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "Gelu(x)",
    ),
    "gelu_erf: divided": (
        "gelu_erf",
        """(float[N,4] x) => (y) {
            a = Div(x, 1.4142135)  e = Erf(a)  u = Add(e, 1.0)  h = Mul(x, u)  y = Mul(h, 0.5)
        }""",
        "Gelu(x)",
    ),
    "gelu_erf: multiplied": (
        "gelu_erf",
        """(float[N,4] x) => (y) {
            a = Mul(0.70710678, x)  e = Erf(a)  u = Add(1.0, e)  h = Mul(0.5, u)  y = Mul(x, h)
        }""",
        "Gelu(x)",
    ),
    "gelu_erf: x is a product": (
        "gelu_erf",
        """(float[N,4] v, float[N,4] w) => (y) {
            x = Mul(v, w)  a = Div(x, 1.4142135)  e = Erf(a)  u = Add(e, 1.0)  h = Mul(x, u)  y = Mul(h, 0.5)
        }""",
        "Gelu(Mul(v, w))",
    ),
    "hard_swish: from HardSigmoid": (
        "hard_swish",
        "(float[N,4] x) => (y) { g = HardSigmoid<alpha=0.16666667>(x)  y = Mul(g, x) }",
        "HardSwish(x)",
    ),
    "hard_swish: from Clip": (
        "hard_swish",
        "(float[N,4] x) => (y) { s = Add(x, 3.0)  g = Clip(s, 0.0, 6.0)  p = Mul(x, g)  y = Div(p, 6.0) }",
        "HardSwish(x)",
    ),
    "hard_sigmoid: from Relu6": (
        "hard_sigmoid",
        "(float[N,4] x) => (y) { s = Add(x, 3.0)  g = Clip(s, 0.0, 6.0)  y = Div(g, 6.0) }",
        "HardSigmoid(x)",
    ),
    "hard_sigmoid: as a gate": (
        "hard_sigmoid",
        "(float[N,4] x) => (y) { s = Add(x, 3.0)  g = Clip(s, 0.0, 6.0)  p = Mul(x, g)  y = Div(p, 6.0) }",
        "Mul(x, HardSigmoid(x))",
        13,
    ),
    "hard_sigmoid: any line": (
        "hard_sigmoid",
        "(float[N,4] x) => (y) { a = Mul(x, 0.2)  s = Add(a, 0.4)  y = Clip(s, 0.0, 1.0) }",
        "HardSigmoid(x)",
    ),
    "swish: plain": ("swish", "(float[N,4] x) => (y) { g = Sigmoid(x)  y = Mul(x, g) }", "Swish(x)", 24),
    "swish: with a slope": (
        "swish",
        "(float[N,4] x) => (y) { a = Mul(x, 1.702)  g = Sigmoid(a)  y = Mul(x, g) }",
        "Swish(x)",
        24,
    ),
    "mish: plain": ("mish", "(float[N,4] x) => (y) { s = Softplus(x)  t = Tanh(s)  y = Mul(t, x) }", "Mish(x)"),
}

NEAR_MISSES = {
    "gelu_tanh: another exponent": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            p = Pow(x, 2.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "constant",
    ),
    "gelu_tanh: another coefficient": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "constant",
    ),
    "gelu_tanh: another curve": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Sigmoid(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "operator",
    ),
    "gelu_tanh: a coefficient that is an input": (
        "gelu_tanh",
        """(float[N,4] x, float k) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, k)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)  u = Add(t, 1.0)
            h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "not_constant",
    ),
    "gelu_tanh: an inner value is an output": (
        "gelu_tanh",
        """(float[N,4] x) => (y, t) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "escapes",
    ),
    "gelu_tanh: constants raise the rank": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, [[[0.5]]])  y = Mul(h, u)
        }""",
        "shape",
    ),
    "gelu_tanh: before Gelu existed": (
        "gelu_tanh",
        """(float[N,4] x) => (y) {
            p = Pow(x, 3.0)  q = Mul(p, 0.044715)  s = Add(x, q)  a = Mul(s, 0.7978845608)  t = Tanh(a)
            u = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, u)
        }""",
        "opset",
        18,
    ),
    "gelu_erf: a root that is off": (
        "gelu_erf",
        "(float[N,4] x) => (y) { a = Div(x, 1.4)  e = Erf(a)  u = Add(e, 1.0)  h = Mul(x, u)  y = Mul(h, 0.5) }",
        "constant",
    ),
    "gelu_erf: gates another value": (
        "gelu_erf",
        """(float[N,4] x, float[N,4] z) => (y) {
            a = Div(x, 1.4142135)  e = Erf(a)  u = Add(e, 1.0)  h = Mul(z, u)  y = Mul(h, 0.5)
        }""",
        "wiring",
    ),
    "gelu_erf: an Identity inside": (
        "gelu_erf",
        """(float[N,4] x) => (y) {
            a = Div(x, 1.4142135)  e = Erf(a)  i = Identity(e)  u = Add(i, 1.0)  h = Mul(x, u)  y = Mul(h, 0.5)
        }""",
        "interposed",
    ),
    "hard_swish: the default slope": (
        "hard_swish",
        "(float[N,4] x) => (y) { g = HardSigmoid(x)  y = Mul(g, x) }",
        "attribute",
    ),
    "hard_swish: integers": (
        "hard_swish",
        "(int64[N,4] x) => (y) { s = Add(x, 3)  g = Clip(s, 0, 6)  p = Mul(x, g)  y = Div(p, 6) }",
        "dtype",
    ),
    "hard_sigmoid: another ceiling": (
        "hard_sigmoid",
        "(float[N,4] x) => (y) { a = Mul(x, 0.2)  s = Add(a, 0.4)  y = Clip(s, 0.0, 2.0) }",
        "attribute",
    ),
    "hard_sigmoid: float64": (
        "hard_sigmoid",
        "(double[N,4] x) => (y) { a = Mul(x, 0.2)  s = Add(a, 0.4)  y = Clip(s, 0.0, 1.0) }",
        "guard",
    ),
    "swish: before Swish existed": ("swish", "(float[N,4] x) => (y) { g = Sigmoid(x)  y = Mul(x, g) }", "opset"),
    "swish: no kernel at this opset": ("swish", "(float[N,4] x) => (y) { g = Sigmoid(x)  y = Mul(x, g) }", "dtype", 25),
    "mish: the gate is an output": (
        "mish",
        "(float[N,4] x) => (y, t) { s = Softplus(x)  t = Tanh(s)  y = Mul(t, x) }",
        "escapes",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)


ERF = "a = Div(x, 1.4142135)  e = Erf(a)  u = Add(e, 1.0)  h = Mul(x, u)  y = Mul(h, 0.5)"


@pytest.mark.parametrize(("bias", "expected"), [("[4]", "BiasGelu(v, c)"), ("[1]", "Gelu(Add(v, c))")])
def test_onnxruntime_adds_a_bias_as_long_as_the_last_axis(bias, expected):
    text = f"(float[N,4] v, float{bias} B) => (y) {{ x = Add(v, B)  {ERF} }}"
    fires("gelu_erf bias_gelu", text, expected, 11, target="onnxruntime")


def test_onnxruntime_has_the_tanh_form_at_any_opset():
    fires("gelu_tanh", FIRES["gelu_tanh: as written"][1], "FastGelu(x)", 11, target="onnxruntime")


@pytest.mark.parametrize(
    "owner",
    [
        "z = If<then_branch = a () => (float[N,4] y) { BODY }, else_branch = b () => (float[N,4] n) { n = Neg(x) }>(c)",
        "z = Loop<body = b (int64 i, bool go, float[N,4] x) => (bool o, float[N,4] y) { o = Not(go)  BODY }>(2, c, v)",
        "z = Scan<num_scan_inputs = 1, body = b (float[4] x) => (float[4] y) { BODY }>(v)",
    ],
)
def test_fuses_inside_a_body(owner):
    name = "x" if "If" in owner else "v"
    result = optimised("gelu_erf", f"(float[N,4] {name}, bool c) => (z) {{ {owner.replace('BODY', ERF)} }}")
    assert (oracle.census(result)["Gelu"], oracle.census(result)["Erf"]) == (1, 0)


BIASED = "({0}[N,4] x, {0}{1} B) => (y) {{ a = Add(B, x)  y = Gelu{2}(a) }}"


@pytest.mark.parametrize(
    ("bias", "form", "expected"), [("[4]", "", "BiasGelu(x, c)"), ("[1,4]", '<approximate="tanh">', "FastGelu(x, c)")]
)
def test_onnxruntime_takes_the_bias_into_the_standard_gelu(bias, form, expected):
    fires("bias_gelu", BIASED.format("float", bias, form), expected, target="onnxruntime")
    fires("bias_gelu", BIASED.format("float", bias, form), "Gelu(Add(c, x))")


@pytest.mark.parametrize(("kind", "bias"), [("float", "[1]"), ("float", "[1,1,4]"), ("double", "[4]")])
def test_another_bias_stays_outside_the_standard_gelu(kind, bias):
    holds_back("bias_gelu", BIASED.format(kind, bias, '<approximate="tanh">'), "guard", target="onnxruntime")


def test_onnxruntime_has_swish_at_any_opset():
    fires("swish", "(float[N,4] x) => (y) { g = Sigmoid(x)  y = Mul(x, g) }", "QuickGelu(x)", 13, target="onnxruntime")
