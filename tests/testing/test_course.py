"""Each exercise is solved by right answers in several styles, and by no plausible wrong one."""

import functools

import numpy as np
import pytest

import workbench as wb
from workbench import Blocker, Constant, Rewrite, Scalar, either, like, op, rule, visit
from workbench.testing.course import grade, graph
from workbench.testing.course.exercises import EXERCISES


def summing(answer):
    return visit("Sum")(lambda node: answer(node.operands))


def scaling(guard):
    @rule
    def scale_last(x, k: Scalar):
        return Rewrite(find=op.Relu(k * x), where=guard, replace=k * op.Relu(x))

    return scale_last


@visit("Relu")
def scale_last_by_visit(node):
    product = node.input.source("Mul")
    if product is None or product.output.uses > 1 or not (product.operand(1).scalar or 0) > 0:
        return None
    return op.Relu(product.input) * product.operand(1)


KEEP = ("Relu", "Tanh", "Sigmoid", "Softmax", "Cast")


def shape_before(*ops):
    @visit("Shape")
    def early_shape(node):
        value = node.input
        while producer := value.source(*ops):
            value = producer.input
        return None if value is node.input else like(node, value)

    return early_shape


@rule
def shape_by_formula(x):
    kept = either(*(getattr(op, name)(x) for name in KEEP))
    return Rewrite(find=op.Shape(kept), replace=lambda root, x: like(root.producer, x))


def is_spatial(p):
    return p[:2] == p[4:6] == (0, 0) and min(p) >= 0


def padding(
    any_fill=False,
    mode=(("mode", "constant"),),
    conv=(("auto_pad", "NOTSET"),),
    guard=is_spatial,
    adds=True,
    needs_no_pads=False,
):
    @rule
    def fold_pad(x, w, p, fill: Scalar = 0, bias=None):
        def fused(x, p, root):
            own = root.producer.attribute("pads") if adds else None
            return like(root.producer, x, pads=[a + b for a, b in zip(p[2:4] + p[6:], own or [0] * 4)])

        def fits(p, fill, root):
            has_pads = any(root.producer.attribute("pads") or ())
            return len(p) == 8 and guard(p) and (any_fill or fill == 0) and not (needs_no_pads and has_pads)

        padded = op.Pad(x, pads=p, constant_value=fill, **dict(mode))
        return Rewrite(find=op.Conv(padded, w, bias, **dict(conv)), where=fits, replace=fused)

    return fold_pad


@visit("Conv")
def fold_pad_by_visit(node):
    pad = node.input.source("Pad")
    if pad is None or pad.operand("axes") or node.attribute("auto_pad") != "NOTSET":
        return None
    pads, fill = pad.attribute("pads"), pad.attribute("constant_value")
    if pads is wb.UNKNOWN or fill or pad.attribute("mode") != "constant":
        return Blocker("guard", pad, "known padding with zeros", "other padding")
    sides = np.reshape(pads, (2, -1))
    if sides[:, :2].any() or sides.min() < 0:
        return None
    return like(node, pad.input, pads=(sides[:, 2:].ravel() + (node.attribute("pads") or 0)).tolist())


def scores(queries, heads, perm, keys):
    return op.Transpose(op.Reshape(queries, heads), perm=perm) @ keys


def queries_scaled(queries):
    @rule
    def scale_queries(x, w: Constant, heads, perm, keys, c: Scalar, b: Constant = None):
        return Rewrite(
            find=scores(x @ w + b, heads, perm, keys) * c,
            replace=lambda x, w, b, c, heads, perm, keys: scores(queries(x, w, b, c), heads, perm, keys),
        )

    return scale_queries


@rule
def two_spellings(x, w: Constant, b: Constant, heads, perm, keys, c: Scalar):
    def fused(x, w, b, c, heads, perm, keys):
        product = op.MatMul(x, w * c)
        return scores(product if b is None else op.Add(product, b * c), heads, perm, keys)

    return Rewrite(find=[scores(queries, heads, perm, keys) * c for queries in (x @ w + b, x @ w)], replace=fused)


@rule
def needs_a_bias(x, w: Constant, b: Constant, heads, perm, keys, c: Scalar):
    return Rewrite(
        find=scores(x @ w + b, heads, perm, keys) * c,
        replace=lambda x, w, b, c, heads, perm, keys: scores(x @ (w * c) + b * c, heads, perm, keys),
    )


def gated(x):
    return op.Tanh(op.Softplus(x))


SOLVED, REFUTED, NARROW = "Solved.", ": refuted: ", "should also fire on this graph"
ANSWERS = {
    "to_add": {
        "holds back": (summing(lambda xs: xs[0] if len(xs) == 1 else op.Add(*xs) if len(xs) == 2 else None), SOLVED),
        "a chain of Adds": (summing(lambda xs: functools.reduce(op.Add, xs)), SOLVED),
        "Python's sum": (summing(lambda xs: sum(xs[1:], xs[0])), SOLVED),
        "drops a fourth": (summing(lambda xs: None if len(xs) == 3 else functools.reduce(op.Add, xs[:2])), REFUTED),
        "drops a ninth": (summing(lambda xs: functools.reduce(op.Add, xs[:8])), REFUTED),
        "forgets one input": (summing(lambda xs: op.Add(*xs) if len(xs) == 2 else None), NARROW),
        "raises on one input": (summing(lambda xs: None if xs[2:] else xs[0] + xs[1]), "IndexError"),
    },
    "mish": {
        "the textbook": (rule(lambda x: Rewrite(x * gated(x), op.Mish(x))), SOLVED),
        "by operators": (rule(lambda x: Rewrite(op.Mul(gated(x), x), lambda x: op.Mish(x))), SOLVED),
        "two variables, guarded": (
            rule(lambda x, z: Rewrite(z * gated(x), op.Mish(x), where=lambda x, z: x is z)),
            SOLVED,
        ),
        "two variables": (rule(lambda x, z: Rewrite(z * gated(x), op.Mish(x))), REFUTED),
        "the gate alone": (rule(lambda x: Rewrite(gated(x), op.Mish(x))), REFUTED),
        "only matrices": (rule(lambda x: Rewrite(x * gated(x), op.Mish(x), where=lambda x: x.rank == 2)), NARROW),
    },
    "scale_last": {
        "k >= 0": (scaling(lambda k: k >= 0), SOLVED),
        "k > 0": (scaling(lambda k: k > 0), SOLVED),
        "a visitor": (scale_last_by_visit, SOLVED),
        "k > -0.5": (scaling(lambda k: k > -0.5), REFUTED),
        "k > -0.0005": (scaling(lambda k: k > -0.0005), REFUTED),
        "all but the known": (scaling(lambda k: k >= 0 or -40 < k < -30), REFUTED),
        "k == 0.5": (scaling(lambda k: k == 0.5), NARROW),
        "0 < k <= 1": (scaling(lambda k: 0 < k <= 1), NARROW),
    },
    "early_shape": {
        "the list": (shape_before(*KEEP), SOLVED),
        "a longer list": (shape_before(*KEEP, "Neg", "Exp", "Clip"), SOLVED),
        "a formula": (shape_by_formula, SOLVED),
        **{name: (shape_before(*KEEP, name), REFUTED) for name in ("Reshape", "Add", "Slice", "Pad")},
        "without Cast": (shape_before(*KEEP[:-1]), NARROW),
    },
    "root_of_square": {
        "Abs": (rule(lambda x: Rewrite(op.Sqrt(x**2), op.Abs(x))), SOLVED),
        "a maximum": (rule(lambda x: Rewrite(op.Sqrt(x * x), op.Max(x, -x))), SOLVED),
        "x": (rule(lambda x: Rewrite(op.Sqrt(x**2), x)), REFUTED),
        "Relu": (rule(lambda x: Rewrite(op.Sqrt(x**2), op.Relu(x))), REFUTED),
        "any product": (rule(lambda x, z: Rewrite(op.Sqrt(x * z), op.Abs(x))), REFUTED),
        "never fires": (rule(lambda x: Rewrite(op.Sqrt(x**2), op.Abs(x), where=lambda: False)), NARROW),
    },
    "fold_pad": {
        "a rule": (padding(), SOLVED),
        "a visitor": (fold_pad_by_visit, SOLVED),
        "any fill": (padding(any_fill=True), REFUTED),
        "any mode": (padding(mode=()), REFUTED),
        "any auto_pad": (padding(conv=()), REFUTED),
        "negative pads": (padding(guard=lambda p: p[:2] == p[4:6] == (0, 0)), REFUTED),
        "negative end pads": (padding(guard=lambda p: p[:2] == p[4:6] == (0, 0) and min(p[:4]) >= 0), REFUTED),
        "forgets the Conv's pads": (padding(adds=False), REFUTED),
        "avoids the Conv's pads": (padding(needs_no_pads=True), NARROW),
    },
    "scale_queries": {
        "an optional bias": (
            queries_scaled(lambda x, w, b, c: x @ (w * c) if b is None else x @ (w * c) + b * c),
            SOLVED,
        ),
        "two spellings": (two_spellings, SOLVED),
        "an unscaled bias": (queries_scaled(lambda x, w, b, c: x @ (w * c) if b is None else x @ (w * c) + b), REFUTED),
        "drops the bias": (queries_scaled(lambda x, w, b, c: x @ (w * c)), REFUTED),
        "needs a bias": (needs_a_bias, NARROW),
        "only moves the Mul": (
            queries_scaled(lambda x, w, b, c: (x * c) @ w if b is None else (x * c) @ w + b * c),
            "should leave no Mul and no Div",
        ),
    },
}


@pytest.mark.parametrize(("name", "style"), [(name, style) for name in EXERCISES for style in ANSWERS[name]])
def test_only_right_answers_are_solved(name, style, capsys):
    answer, expected = ANSWERS[name][style]
    grade(name, answer)
    printed = capsys.readouterr().out
    assert printed.startswith("Solved.\n" if expected is SOLVED else "Not yet.") and expected in printed, printed


def test_an_answer_is_a_pass_of_ones_own(capsys):
    grade("mish", lambda x: x)
    grade("mish", "mish")
    assert capsys.readouterr().out.count("Not yet. The answer has to be a pass of your own") == 2
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'to_add'"):
        grade("to_ad", scale_last_by_visit)


@pytest.mark.parametrize(
    ("line", "message", "marked"),
    [
        ("a = Relu(x", "Expected `)` here", ""),
        ("a = Rellu(x)", "no operator 'Rellu'. Did you mean 'Relu'?", "Rellu(x)"),
        ("a = Relu(xx)", "Nothing defines 'xx'. Did you mean 'x'?", "xx)"),
        ("a = Add(x)", "input size 1", "Add(x)"),
        ("a = Softmax <axes = 1> (x)", "Unrecognized attribute: axes", "Softmax <axes = 1> (x)"),
    ],
)
def test_a_typo_in_a_graph_shows_its_line(line, message, marked):
    with pytest.raises(wb.ModelError) as caught:
        graph(f"(float[N] x) => (float[N] y) {{\n    {line}\n    y = Neg(a)\n}}")
    first, shown, caret = caught.value._render_traceback_()
    assert first.startswith("Line 2 of the graph: ") and message in first
    assert shown.strip() == line and shown[caret.index("^") :] == marked
