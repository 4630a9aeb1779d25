import math

import numpy as np
import pytest

import workbench as wb
from tests.graphs import chain, named
from tests.oracle import assert_stands_in, ops, parse
from workbench import Blocker, Constant, Rewrite, Scalar, either, like, op, rule, visit

X = {"x": np.linspace(-2, 2, 4, dtype=np.float32)}


def graph(body, constants="", opset=18, kind="float[4]"):
    return named(parse(f"g ({kind} x) => ({kind} y) {f'<{constants}>' * bool(constants)} {{ {body} }}", opset))


def rewritten(owner, model):
    session = wb.Session(model, [owner])
    assert {step.check.verdict for step in session.run().steps} <= {"pass"}
    assert_stands_in(model, session.model, X)
    return ops(session.model)


def kinds(owner, model):
    return [blocker.kind for site in wb.Session(model, [owner]).explain() for blocker in site.blockers]


@rule
def half_cube(x):
    return Rewrite(find=op.Sin(0.5 * x**3), replace=op.Identity(op.Sin(op.Pow(x, 3) / 2)))


@pytest.mark.parametrize(
    "body",
    [
        "p = Pow(x, three) a = Mul(p, half)",
        "p = Mul(x, x) q = Mul(x, p) a = Div(q, two)",
        "p = Mul(half, x) q = Pow(x, two) a = Mul(q, p)",
        "p = Div(x, two) q = Div(x, two) r = Mul(x, two) s = Mul(p, q) a = Mul(r, s)",
        "c = CastLike(exact, x) p = Pow(x, c) h = Constant<value_float=0.5>() a = Mul(p, h)",
        "z = Mul(x, two) p = Pow(z, three) a = Mul(p, half)",
    ],
)
def test_a_product_matches_in_any_order_and_grouping(body):
    model = graph(f"{body} y = Sin(a)", "float two = {2}, float three = {3}, float half = {0.5}, int64 exact = {3}")
    assert wb.Session(model, [half_cube]).accept().check.verdict == "pass"


@pytest.mark.parametrize(
    ("power", "factor", "found"), [(3, 0.500001, []), (3, 0.5001, ["constant"]), (3.000001, 0.5, ["constant"])]
)
def test_whole_numbers_match_exactly_and_others_nearly(power, factor, found):
    model = graph("p = Pow(x, n) a = Mul(p, k) y = Sin(a)", f"float n = {{{power}}}, float k = {{{factor}}}")
    assert kinds(half_cube, model) == found


def test_integer_division_is_not_regrouped():
    @rule
    def doubled(x):
        return Rewrite(find=op.Abs(x * 2), replace=op.Abs(x + x))

    model = graph("h = Div(x, two) d = Mul(h, four) y = Abs(d)", "int64 two = {2}, int64 four = {4}", kind="int64[4]")
    session = wb.Session(model, [doubled], check="off")
    session.run()
    assert_stands_in(model, session.model, {"x": np.arange(4)})


def test_scalars_constants_and_defaults():
    @rule
    def leaky(x, slope: Scalar = 1.0):
        return Rewrite(find=op.Max(x, x * slope), where=lambda slope: slope <= 1, replace=op.LeakyRelu(x, alpha=slope))

    @rule
    def negate_weights(x, w: Constant):
        return Rewrite(find=-(x * w), replace=lambda x, w: op.Mul(x, -w))

    assert rewritten(leaky, graph("a = Div(x, k) y = Max(a, x)", "float k = {4}")) == ["LeakyRelu"]
    assert rewritten(leaky, graph("y = Max(x, x)")) == ["LeakyRelu"]
    assert kinds(leaky, graph("a = Mul(x, k) y = Max(a, x)", "float k = {4}")) == ["guard"]
    assert rewritten(negate_weights, graph("a = Mul(w, x) y = Neg(a)", "float[4] w = {1,2,3,4}")) == ["Mul"]
    assert kinds(negate_weights, graph("s = Sin(x) a = Mul(s, x) y = Neg(a)")) == ["not_constant"]


@pytest.mark.parametrize("opset", [11, 13])
def test_attributes_are_read_and_written_as_the_opset_spells_them(opset):
    @rule
    def around(x, axes):
        return Rewrite(
            find=op.Squeeze(op.Neg(op.Unsqueeze(x, axes=axes)), axes=axes),
            replace=op.Squeeze(op.Unsqueeze(op.Neg(x), axes=[0]), axes=[0]),
        )

    def model(second):
        if opset < 13:
            return graph(f"u = Unsqueeze<axes=[1]>(x) n = Neg(u) y = Squeeze<axes=[{second}]>(n)", opset=opset)
        constants = f"int64[1] a = {{1}}, int64[1] b = {{{second}}}"
        return graph("u = Unsqueeze(x, a) n = Neg(u) y = Squeeze(n, b)", constants, opset)

    assert rewritten(around, model(-1)) == ["Neg", "Unsqueeze", "Squeeze"]
    assert kinds(around, model(0)) == ["attribute"]


def test_either_named_like_and_shared():
    @rule
    def even(x):
        inner = either(op.Neg(x), op.Abs(x)).shared()
        return Rewrite(find=op.Cos(inner).named("outer"), replace=lambda x, outer: like(outer.producer, x))

    assert rewritten(even, graph("a = Abs(x) y = Cos(a)")) == ["Cos"]
    assert rewritten(even, graph("a = Neg(x) c = Cos(a) y = Add(a, c)")) == ["Neg", "Cos", "Add"]


def test_a_guard_says_what_it_expects_and_may_not_know():
    def wide(x):
        """A last axis of at least 8."""
        return x.shape[-1] >= 8 if isinstance(x.shape[-1], int) else None

    @rule
    def guarded(x):
        return Rewrite(find=op.Neg(op.Neg(x)), where=wide, replace=x)

    messages = [
        wb.Session(chain("Neg", "Neg", kind=k), [guarded]).explain()[0].blockers[0].message
        for k in ("float[4]", "float[N]")
    ]
    assert messages == [
        "Neg_y: expected a last axis of at least 8, found x: float32[4].",
        "Neg_y: expected a last axis of at least 8, found no proof of it for x: float32[N].",
    ]


def test_a_lambda_guard_is_quoted():
    ranked = rule(lambda x: Rewrite(find=op.Neg(op.Neg(x)), where=lambda x: x.rank == 3, replace=x))
    assert wb.Session(chain("Neg", "Neg"), [ranked]).explain()[0].blockers[0].expected == "x.rank == 3"


def test_a_pass_without_a_pattern():
    @visit("Max")
    def same_twice(node):
        a, b = node.inputs
        return a if a is b else Blocker("wiring", node, "one value twice", f"{a.name} and {b.name}")

    assert rewritten(same_twice, graph("m = Max(x, x) y = Sin(m)")) == ["Sin"]
    assert kinds(same_twice, graph("s = Sin(x) y = Max(x, s)")) == ["wiring"]


def test_mistakes_are_reported_where_the_rule_is_defined():
    with pytest.raises(wb.RuleError, match="uses 'y', which `find` does not bind"):
        rule(lambda x, y: Rewrite(find=op.Relu(x), replace=op.Relu(y)))
    with pytest.raises(wb.RuleError, match="Did you mean 'Relu'"):
        rule(lambda x: Rewrite(find=op.ReLu(x), replace=x))
    with pytest.raises(wb.RuleError, match="Did you mean 'axis'"):
        rule(lambda x: Rewrite(find=op.Softmax(x, axes=-1), replace=x))
    with pytest.raises(wb.RuleError, match="must return a Rewrite"):
        rule(lambda x: op.Relu(x))
    with pytest.raises(wb.RuleError, match="guard"):
        rule(lambda x: Rewrite(find=op.Relu(x) if x else op.Abs(x), replace=x))


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: op.Relu(x, x), "no version of Relu"),
        (lambda x: op.Relu(x, alpha=1.0), "no version of Relu"),
        (lambda x: op.Cast(x), "not a valid Cast"),
        (lambda root: op.Neg(root), "does not exist yet"),
        (lambda x: None, "no formula"),
    ],
)
def test_a_broken_rule_is_named_with_its_site_and_changes_nothing(replace, message):
    @rule
    def broken(x):
        return Rewrite(find=op.Relu(x), replace=replace)

    model = chain("Sin", "Relu")
    session = wb.Session(model, [broken])
    with pytest.raises(wb.RuleError, match=f"'broken' failed at node 'Relu_y'.*{message}"):
        session.run()
    assert session.model == model
    session.passes = ["dead_code"]
    assert session.run().check.verdict == "pass"


def integers(body):
    return graph(body, "int64 two = {2}, int64 three = {3}", kind="int64[4]")


def test_an_integer_division_is_no_product():
    @rule
    def scale_last(x, k: Scalar):
        return Rewrite(find=op.Abs(x * k), where=lambda k: k > 0, replace=op.Abs(x) * k)

    assert wb.Session(integers("a = Div(x, two) y = Abs(a)"), [scale_last]).propose() is None
    assert wb.Session(integers("a = Mul(two, x) y = Abs(a)"), [scale_last]).accept().check.verdict == "pass"


def test_an_integer_division_matches_as_it_is_written():
    @rule
    def remainder(x, k):
        return Rewrite(find=x - x / k * k, replace=op.Mod(x, k, fmod=1))

    session = wb.Session(integers("a = Div(x, three) b = Mul(three, a) y = Sub(x, b)"), [remainder])
    assert session.accept().check.verdict == "pass" and ops(session.model) == ["Mod"]
    assert wb.Session(integers("a = Mul(x, three) b = Div(a, three) y = Sub(x, b)"), [remainder]).propose() is None


def test_a_number_that_the_type_cannot_hold_blocks_the_site():
    halves = rule(lambda x: Rewrite(find=op.Neg(x), replace=(x * -0.5) * 2))
    assert kinds(halves, integers("y = Neg(x)")) == ["dtype"]
    assert rewritten(halves, graph("y = Neg(x)")) == ["Mul", "Mul"]


def test_lists_and_numpy_numbers_take_the_type_of_their_place():
    @rule
    def resize_last(x, scales):
        return Rewrite(
            find=op.Relu(op.Resize(x, scales=scales)), replace=op.Resize(op.Max(x, np.int64(0)), scales=scales)
        )

    model = parse('g (float[4] x) => (float[6] y) <float[1] s = {1.5}> { r = Resize(x, "", s) y = Relu(r) }')
    assert rewritten(resize_last, model) == ["Max", "Resize"]


def test_a_constant_may_become_an_attribute():
    leaky = rule(lambda x, k: Rewrite(find=op.PRelu(x, k), replace=op.LeakyRelu(x, alpha=k)))
    assert rewritten(leaky, graph("y = PRelu(x, k)", "float[1] k = {0.25}")) == ["LeakyRelu"]
    assert kinds(leaky, graph("y = PRelu(x, k)", "float[4] k = {1, 2, 3, 4}")) == ["shape"]
    assert kinds(leaky, graph("k = Sin(x) y = PRelu(x, k)")) == ["not_constant"]


def test_a_copy_of_an_if_has_its_branches_as_they_are_now():
    @visit("If")
    def skip_double_not(node):
        outer = node.input.source("Not")
        inner = outer and outer.input.source("Not")
        return like(node, inner.input) if inner else None

    model = graph("""m = ReduceSum<keepdims=0>(x) z = ReduceMax<keepdims=0>(x) c = Less(m, z) n = Not(c) k = Not(n)
        o = Identity(x)
        y = If<then_branch = a () => (float[4] t) { t = Relu(o) },
               else_branch = b () => (float[4] t) { t = Neg(o) }>(k)""")
    session = wb.Session(model, ["remove_identity", skip_double_not])
    assert [step.check.verdict for step in session.run().steps] == ["pass", "pass"]
    assert_stands_in(model, session.model, X)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: rule(lambda x: Rewrite(op.Where(x == 0, 0, x), x)), r"Write op.Equal"),
        (lambda: rule(lambda x, k: Rewrite(x * k, x if k > 1 else -x)), "Put the condition in a guard"),
        (lambda: rule(lambda x, a: Rewrite(op.Squeeze(x, axes=[a]), x)), "one variable for all of it"),
        (lambda: visit("ReLU"), "Did you mean 'Relu'"),
    ],
)
def test_what_would_never_match_as_meant_is_refused(define, message):
    with pytest.raises(wb.RuleError, match=message):
        define()


@pytest.mark.parametrize(
    ("owner", "message"),
    [
        (rule(lambda x: Rewrite(op.Relu(x), x, where=lambda x: "too large")), "must answer True, False"),
        (rule(lambda x: Rewrite(op.Relu(x), op.LeakyRelu(x, alpha=x * 2))), "make `replace` a function"),
        (visit("Relu")(lambda node: Blocker("guard", node.output, "a", "b")), "not at a Value"),
        (visit("Relu")(lambda node: Blocker("gaurd", node, "a", "b")), "no blocker kind 'gaurd'"),
    ],
)
def test_an_answer_of_the_wrong_kind_is_named(owner, message):
    with pytest.raises(wb.RuleError, match=message):
        wb.Session(chain("Relu"), [owner]).propose()


def test_a_blocker_takes_anything_printable():
    ranked = visit("Relu")(lambda node: Blocker("shape", node, 4, node.input.rank))
    assert "Relu_y  4         2" in repr(wb.Session(chain("Relu"), [ranked]).explain())


def test_comparisons_and_powers_of_a_number_are_formulas():
    @rule
    def exponential(x):
        return Rewrite(find=op.Where(x > 0, 2**x, 1), replace=op.Exp(op.Relu(x) * math.log(2)))

    model = graph(
        "c = Greater(x, o) p = Pow(two, x) y = Where(c, p, one)", "float o = {0}, float one = {1}, float two = {2}"
    )
    assert rewritten(exponential, model) == ["Relu", "Mul", "Exp"]
