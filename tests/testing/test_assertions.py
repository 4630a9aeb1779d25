import pytest

import workbench as wb
from tests.oracle import parse
from workbench import Rewrite, Scalar, op, rule
from workbench.testing import assert_blocked, assert_fires, exercise


def model(body, outputs="float[N, 4] y"):
    return parse(f"g (float[N, 4] x, bool c) => ({outputs}) {{ {body} }}")


@rule
def leaky(x, alpha: Scalar):
    return Rewrite(find=op.Max(x, alpha * x), replace=op.LeakyRelu(x, alpha=alpha), where=lambda alpha: alpha <= 1)


@rule
def careless(x):
    return Rewrite(find=op.Abs(x), replace=x)


LEAKY = "a = Constant <value_float = 0.25> () m = Mul(x, a) [top] y = Max(x, m)"


@pytest.mark.parametrize("gives", [None, ["LeakyRelu"], model("y = LeakyRelu <alpha = 0.25> (x)")])
def test_a_sound_rule_fires_and_a_wrong_one_is_caught(gives):
    assert_fires(leaky, model(LEAKY), gives)
    with pytest.raises(AssertionError, match=r"careless fired at .* changed the results: .* off by"):
        assert_fires(careless, model("a = Abs(x) y = Tanh(a)"), gives)


def test_a_rule_that_does_not_fire_is_explained():
    with pytest.raises(AssertionError, match=r"(?s)leaky did not fire.*guard +top"):
        assert_fires(leaky, model(LEAKY.replace("0.25", "2.0")))


def test_raising_the_opset_does_not_count_as_firing():
    with pytest.raises(AssertionError, match="did not fire"):
        assert_fires("gelu_erf", model("y = Relu(x)"), opset=20)


def test_unchecked_is_not_good_enough():
    with pytest.raises(AssertionError, match="could not be checked: the check is off"):
        assert_fires(leaky, model(LEAKY), check="off")


def test_other_operators_are_listed():
    with pytest.raises(AssertionError, match=r"\['LeakyRelu'\], not \['Relu'\]"):
        assert_fires(leaky, model(LEAKY), ["Relu"])


def test_another_graph_is_shown_as_a_difference():
    with pytest.raises(AssertionError, match=r"- .*alpha=0.5\)\n\+ .*alpha=0.25\)"):
        assert_fires(leaky, model(LEAKY), model("y = LeakyRelu <alpha = 0.5> (x)"))


BEFORE = "k = Constant <value_float = 2.0> () p = Softmax(x) q = Mul(x, k) y = Sum(p, q)"


def test_names_order_defaults_and_storage_do_not_matter():
    gives = "g (float[N, 4] x, bool c) => (float[N, 4] y) <float two = {2}> {%s}"
    assert_fires("sum_to_add", model(BEFORE), parse(gives % "b = Mul(x, two) a = Softmax <axis = 1> (x) y = Add(a, b)"))
    with pytest.raises(AssertionError, match="another graph"):
        assert_fires("sum_to_add", model(BEFORE), parse(gives % "b = Mul(x, two) a = Softmax(b) y = Add(a, b)"))


@pytest.mark.parametrize(("old", "new"), [("2.0", "2.01"), ("(p, q)", "(q, p)"), ("y =", "dead = Relu(x) y =")])
def test_constants_operand_order_and_dead_nodes_matter(old, new):
    with pytest.raises(AssertionError, match="another graph"):
        assert_fires("sum_to_add", model(BEFORE), model(BEFORE.replace("Sum", "Add").replace(old, new)))


def test_bodies_are_compared():
    text = """r = Relu(x) y = If(c) <then_branch = t () => (float[N, 4] a) { a = Sum(r, x) },
                                     else_branch = e () => (float[N, 4] b) { b = Neg(x) }>"""
    assert_fires("sum_to_add", model(text), model(text.replace("Sum", "Add")))
    with pytest.raises(AssertionError, match="another graph"):
        assert_fires("sum_to_add", model(text), model(text.replace("Sum", "Mul")))


def test_blocked_by_kind_and_node():
    steep = model(LEAKY.replace("0.25", "2.0"))
    assert_blocked(leaky, steep, "guard", node="top")
    assert_blocked(leaky, steep, node="y")
    with pytest.raises(AssertionError, match=r"(?s)no blocker of kind 'escapes'.*guard +top"):
        assert_blocked(leaky, steep, "escapes")
    with pytest.raises(AssertionError, match="no blocker of kind 'guard' at m"):
        assert_blocked(leaky, steep, "guard", node="m")


def test_no_site_is_blocked_only_where_no_kind_is_asked_for():
    assert_blocked(leaky, model("y = Relu(x)"))
    with pytest.raises(AssertionError, match="nothing in this graph looks like"):
        assert_blocked(leaky, model("y = Sin(x)"), "operator")


def test_firing_where_it_should_not_reports_the_check():
    with pytest.raises(AssertionError, match=r"careless should hold back, but fired .* The check says fail"):
        assert_blocked(careless, model("a = Abs(x) y = Tanh(a)"))


def test_an_unknown_kind_is_bad_input():
    with pytest.raises(wb.WorkbenchError, match="The kinds are operator, wiring"):
        assert_blocked(leaky, model(LEAKY), "escape")


def test_an_exercise_reports_and_goes_on(capsys):
    with exercise():
        assert_fires(leaky, model(LEAKY))
    with exercise():
        assert_blocked(leaky, model(LEAKY))
    solved, unsolved = capsys.readouterr().out.splitlines()
    assert solved == "Solved."
    assert unsolved.startswith("Not yet. leaky should hold back")
    with pytest.raises(ZeroDivisionError), exercise():
        divmod(1, 0)


def test_a_rule_that_says_it_is_exact_must_be():
    model = (
        '<ir_version: 10, opset_import: ["": 20]> g (float[N,8] x) => (float[N,8] y) <float k = {3}> { y = Div(x, k) }'
    )
    assert_fires(wb.visit("Div")(lambda node: wb.op.Mul(node.input, 1 / 3)), model)
    with pytest.raises(AssertionError, match="says that it is exact"):
        assert_fires(wb.visit("Div", exact=True)(lambda node: wb.op.Mul(node.input, 1 / 3)), model)
