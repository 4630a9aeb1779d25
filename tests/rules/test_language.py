"""Families, runs, any number of inputs, other outputs, several roots, conditions and cases."""

import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import formula, graph
from workbench import Node, Rewrite, like, op, rule, together
from workbench.passes.catalogue import PASSES
from workbench.rules.rewrite import Rule


def result(owner, text, opset=20, **options):
    model, feeds = graph(text, opset)
    session = wb.Session(model, [owner], **options)
    assert all(step.check.verdict == "pass" for step in session.run().steps), session.history
    oracle.assert_stands_in(model, session.model, feeds, 1e-4)
    changed = session.model
    session.goto(0)
    assert session.model == model
    return changed


def blockers(owner, text, at="y"):
    sites = wb.Session(graph(text)[0], [owner]).explain(owner, at=at)
    return [(blocker.kind, blocker.expected) for site in sites for blocker in site.blockers]


@rule
def transpose_first(x):
    chain = op.one_of("Relu", "Clip", "Tanh", called="activation").repeated(x, ...)
    moved = op.Transpose(chain)
    return Rewrite(find=moved, replace=like(chain, like(moved, x)))


def test_a_run_of_a_family_is_rebuilt_with_its_attributes_and_inputs():
    text = "(float[N,4] x) => (y) { s = Sin(x)  a = Clip(s, , 0.5)  b = Tanh(a)  c = Relu(b)  y = Transpose(c) }"
    assert formula(result(transpose_first, text)) == "Relu(Tanh(Clip(Transpose(Sin(x)), _, c)))"


def test_a_run_stops_at_a_value_that_is_read_outside():
    text = "(float[N,4] x) => (y, a) { a = Tanh(x)  b = Relu(a)  y = Transpose(b) }"
    assert formula(result(transpose_first, text)) == "Relu(Transpose(Tanh(x))); Tanh(x)"


def test_a_long_run_is_one_step():
    body = " ".join(f"v{n + 1} = Relu(v{n})" for n in range(1200))
    session = wb.Session(
        graph(f"(float[2,3] v0) => (y) {{ {body}  y = Transpose(v1200) }}")[0], [transpose_first], check="off"
    )
    assert len(session.run().steps) == 1 and oracle.ops(session.model)[0] == "Transpose"


def test_a_family_is_named_in_a_blocker_and_in_an_attempt():
    text = "(float[N,4] x) => (y) { a = Sin(x)  y = Transpose(a) }"
    assert blockers(transpose_first, text) == [("operator", "activation+")]
    session = wb.Session(graph(text)[0], [transpose_first])
    assert not session.explain() and "found Sin" in repr(session.attempt(transpose_first, at="y"))


@rule
def flatten_max(before, inner, after):
    return Rewrite(find=op.Max(*before, op.Max(*inner), *after), replace=op.Max(*before, *inner, *after), exact=True)


def test_a_starred_variable_takes_any_number_of_inputs():
    text = "(float[4] a, float[4] b, float[4] x) => (y) { m = Max(a, b)  n = Max(x)  y = Max(x, m, a, n) }"
    assert formula(result(flatten_max, text)) == "Max(x, a, b, a, x)"


def test_a_starred_variable_that_stands_twice_takes_the_same_inputs():
    @rule
    def same_sums(terms):
        return Rewrite(op.Sub(op.Sum(*terms), op.Sum(*terms)), lambda terms: op.Sum(*terms) * 0.0)

    text = "(float[4] a, float[4] b) => (y) {{ p = Sum(a, b)  q = Sum({}) y = Sub(p, q) }}"
    assert formula(result(same_sums, text.format("a, b"))) == "Mul(Sum(a, b), c)"
    assert formula(result(same_sums, text.format("a, a"))).startswith("Sub")


def test_a_part_that_stands_twice_is_one_node():
    @rule
    def max_of_twins(x):
        clipped = op.Clip(x, ...)
        return Rewrite(op.Max(clipped, clipped), like(clipped, x))

    text = "(float[4] x) => (y) {{ a = Clip(x, 0.0)  b = Clip(x, 1.0)  y = Max(a, {}) }}"
    assert "Max" in oracle.ops(result(max_of_twins, text.format("b")))
    assert "Max" not in oracle.ops(result(max_of_twins, text.format("a")))


def test_a_keyword_matches_under_its_older_name_and_at_its_default():
    top = rule(lambda x: Rewrite(op.TopK(x, k=1, axis=-1, largest=1)[1], op.ArgMax(x, axis=-1)))
    assert formula(result(top, "(float[N,5] x) => (y) { v, y = TopK(x, [1]) }")) == "ArgMax(x)"
    padded = rule(lambda x, p: Rewrite(op.Pad(op.Relu(x), p, constant_value=0), op.Relu(op.Pad(x, p))))
    assert formula(result(padded, "(float[4] x) => (y) { r = Relu(x)  y = Pad(r, [1, 1]) }")) == "Relu(Pad(x, c))"


def test_a_guard_may_rely_on_those_before_it():
    owner = rule(lambda x: Rewrite(op.Relu(x), x, where=[lambda x: x.rank == 2, lambda x: x.shape[1] == 1]))
    session = wb.Session(graph("(float[4] x) => (y) { y = Relu(x) }")[0], [owner])
    assert len(session.explain()[0].blockers) == len(session.attempt(owner, at="y").blockers) == 1


def test_another_output_is_matched():
    @rule
    def top_index(x):
        return Rewrite(find=op.TopK(x, K=[1], axis=-1, largest=1)[1], replace=op.ArgMax(x, axis=-1))

    text = "(float[N,5] x) => ({}) {{ v, y = TopK(x, [1]) }}"
    assert formula(result(top_index, text.format("y"))) == "ArgMax(x)"
    assert [kind for kind, _ in blockers(top_index, text.format("y, v"))] == ["escapes"]


def test_another_output_is_built():
    @rule
    def by_top_k(x):
        return Rewrite(find=op.ArgMax(x, axis=-1, keepdims=1), replace=op.TopK(x, K=[1], axis=-1)[1])

    assert oracle.ops(result(by_top_k, "(float[N,5] x) => (y) { y = ArgMax<axis=1>(x) }")) == ["TopK"]


@rule
def halves(x):
    parts = op.Split(x, split=[2, 2], axis=1)
    left, right = (op.Slice(x, starts=[n], ends=[n + 2], axes=[1]) for n in (0, 2))
    return Rewrite(together(left, right), together(parts[0], parts[1]), where=lambda x: x.shape[1] == 4, exact=True)


@pytest.mark.parametrize("order", [1, -1])
def test_several_roots_become_the_outputs_of_one_node(order):
    parts = ["a = Slice(x, [0], [2], [1])  s = Sin(a)", "b = Slice(x, [2], [4], [1])  t = Cos(b)"][::order]
    changed = result(halves, f"(float[N,4] x) => (y, b) {{ {' '.join(parts)}  y = Sub(s, t) }}")
    assert sorted(oracle.ops(changed)) == ["Cos", "Sin", "Split", "Sub"]


def test_an_inner_value_can_be_a_root_too():
    @rule
    def skip_norm(x, skip, scale):
        total = x + skip
        fused = op["com.microsoft"].SkipLayerNormalization(x, skip, scale, epsilon=1e-5)
        return Rewrite(together(op.LayerNormalization(total, scale), total), together(fused[0], fused[3]))

    text = """(float[N,S,8] x, float[N,S,8] z, float[8] W) => (y)
        { t = Add(x, z)  n = LayerNormalization(t, W)  y = Mul(n, t) }"""
    changed = result(skip_norm, text)
    assert [bool(name) for name in changed.graph.node[0].output] == [True, False, False, True]


@pytest.mark.parametrize("mode", [{"edge", "reflect"}, lambda mode: mode != "constant"])
def test_a_condition_on_an_attribute(mode):
    @rule
    def pad_first(x):
        padded = op.Pad(op.Exp(x), ..., mode=mode)
        return Rewrite(find=padded, replace=op.Exp(like(padded, x)))

    text = '(float[N,4] x) => (y) {{ e = Exp(x)  y = Pad<mode="{}">(e, [0, 1, 0, 1]) }}'
    assert formula(result(pad_first, text.format("edge"))) == "Exp(Pad(x, c))"
    assert [kind for kind, _ in blockers(pad_first, text.format("constant"))] == ["attribute"]


def test_a_test_on_a_part_hides_the_site_unless_asked_at_it():
    def is_positive(node: Node):
        """A result of Exp or Sigmoid."""
        return node is not None and node.output.source("Exp", "Sigmoid")

    @rule
    def drop_abs(x):
        return Rewrite(find=op.Abs(x.where(is_positive)), replace=x, exact=True)

    text = "(float[N,4] x) => (y) {{ e = {}(x)  y = Abs(e) }}"
    assert formula(result(drop_abs, text.format("Sigmoid"))) == "Sigmoid(x)"
    assert not wb.Session(graph(text.format("Sin"))[0], [drop_abs]).explain(drop_abs)
    assert blockers(drop_abs, text.format("Sin")) == [("guard", "a result of Exp or Sigmoid")]


def test_each_case_has_its_own_replacement_and_exactness():
    @rule
    def inverses(x):
        return [Rewrite(-op.Neg(x), x, exact=True), Rewrite(op.Asinh(op.Sinh(x)), x, where=lambda x: x.rank == 1)]

    text = "(float[4] x) => (y) { a = Neg(x)  b = Neg(a)  c = Sinh(b)  d = Asinh(c)  y = Sin(d) }"
    session = wb.Session(graph(text)[0], [inverses], check="off")
    assert [step.proposal.exact for step in session.run().steps] == [True, False] and not inverses.exact


def test_matched_values_have_arithmetic():
    @rule
    def spelled_out(a, b):
        return Rewrite(find=op.Mean(a, b), replace=lambda a, b: (a + b) / 2)

    assert formula(result(spelled_out, "(float[4] a, float[4] b) => (y) { y = Mean(a, b) }")) == "Div(Add(a, b), c)"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: Rewrite(op.one_of("Rellu")(x), x), "Did you mean 'Relu'"),
        (lambda x: Rewrite(op.one_of(["Relu"])(x), x), "names of operators"),
        (lambda x: Rewrite(op.Relu(x[0]), x), "picks an output"),
        (lambda x: Rewrite(op.Sum(*op.Split(x)), x), "cannot be unpacked"),
        (lambda x: Rewrite(op.Relu(x), like(op.Tanh(x), x)), "does not bind"),
        (lambda x: Rewrite(op.Relu(x), like(x, x)), "copies an operator"),
        (lambda x: Rewrite(op.Relu(together(-x, abs(x))), x), "whole of a pattern"),
        (lambda x: Rewrite(op.Relu(x).where(lambda y, z: True), x), "then any of: x"),
        (lambda x: Rewrite(x.where(lambda y: True), x), "with an operator in it"),
        (lambda *terms: Rewrite(op.Sum(*terms), terms), "without a star"),
        (lambda x: Rewrite(op.Clip(x, ...), op.Clip(x, ...)), "use `like`"),
        (lambda x: [Rewrite(op.Relu(x), x), 3], "must return a Rewrite"),
    ],
)
def test_a_slip_is_named_where_the_rule_is_defined(function, message):
    with pytest.raises(wb.RuleError, match=message):
        rule(function)


@pytest.mark.parametrize("owner", [*PASSES, halves, flatten_max, transpose_first], ids=lambda owner: owner.name)
def test_a_pass_is_a_rule_that_can_be_drawn_or_says_why_it_is_a_visitor(owner):
    if isinstance(owner, Rule):
        assert "<svg" in owner.to_svg() and owner._repr_html_()
    else:
        assert "It is a visitor because" in " ".join(owner.doc.split())
