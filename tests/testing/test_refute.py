"""`refute` finds a small graph that breaks each plausible wrong pass, and none for its mended form."""

import json
import math
import os

import numpy as np
import onnx
import pytest
from onnxscript.rewriter import RewriteRule
from onnxscript.rewriter.rules import common

import workbench as wb
from tests import oracle
from tests.passes.cases import graph
from tests.testing.plausible import CASES
from workbench import Constant, Rewrite, Scalar, like, op, rule, visit
from workbench.rules.rewrite import Rule
from workbench.testing import assert_keeps_results, assert_not_refuted

#: Set it to some thousands for a search at length.
GRAPHS = int(os.environ.get("REFUTE_GRAPHS", "0"))


def refute(owner, examples=(), graphs=600, seed=0):
    return wb.refute(owner, examples, seconds=math.inf, graphs=graphs, seed=seed)


def assert_is_a_counterexample(owner, found):
    """Judge it with onnx's checker and with onnxruntime alone."""
    assert found.verdict == "refuted" and len(found.model.graph.node) <= 12, found
    onnx.checker.check_model(found.model, full_check=True)
    before = oracle.run(found.model, found.feeds)
    with wb.Session(found.model, [owner], check="off", target=found.target) as session:
        session.accept()
        changed = session.model
    if not any(node.op_type == "Dropout" for node in found.model.graph.node):
        np.testing.assert_equal(list(found.before.values()), before)
    else:
        before = list(found.before.values())
    if not found.after:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            oracle.run(changed, found.feeds)
        return
    after = oracle.run(changed, found.feeds)
    np.testing.assert_equal(list(found.after.values()), after)
    assert any(a.shape != b.shape or not np.allclose(a, b, 1e-5, 0, equal_nan=True) for a, b in zip(before, after))


#: The first thing that the answer must say about these cases.
CONTRASTS = {
    "scale_after_relu": "right where k >= 0, wrong at k = -",
    "leaky_with_slack": "right where k <= 1, wrong at k = 1.1",
    "gemm_bias": "right where the Gemm has beta = 1, wrong where the Gemm has beta = ",
    "shift_into_conv": "right where the Conv has no pads, wrong where the Conv has pads = ",
    "norm_without_its_attributes": "right where the LayerNormalization has ",
    "cast_and_back": "right where the Cast that gives c has to = ",
    "exp_of_log": "right on positive values",
    "subtraction_flipped_in_place": "right where d has one reader",
}


@pytest.mark.parametrize("name", CASES)
def test_a_plausible_wrong_pass_is_refuted(name):
    case = CASES[name]
    assert_keeps_results(case.wrong, case.example)
    found = refute(case.wrong, [] if isinstance(case.wrong, Rule) else [case.example])
    assert_is_a_counterexample(case.wrong, found)
    assert "".join(found.contrasts).startswith(CONTRASTS.get(name, ""))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.mended])
def test_its_mended_form_is_not(name):
    assert_not_refuted(CASES[name].mended, CASES[name].example, graphs=GRAPHS or 30)


def test_not_refuted_says_what_was_tried_and_claims_no_more():
    found = refute("mish", graphs=60)
    assert (found.verdict, found.fired, found.model, found.feeds) == ("not refuted", 60, None, None)
    for shown in (repr(found), found._repr_html_()):
        assert f"fired on 60 of {found.tried} graphs" in shown and "ranks and sizes (ranks " in shown
        assert "may still break it" in shown and "prove" not in shown
    with pytest.raises(wb.WorkbenchError, match="no counterexample"):
        found.to_test()


def test_a_pass_that_never_fires_is_told_apart():
    found = wb.refute(visit("Relu")(lambda node: None), seconds=0.2)
    assert (found.verdict, found.fired, found.survived) == ("never fired", 0, False)
    assert "Give it an example" in repr(found)


def test_a_seed_gives_the_same_answer_again():
    first, again, other = (refute(CASES["argmax_of_negated"].wrong, seed=seed).to_json() for seed in (3, 3, 4))
    assert json.dumps(first) == json.dumps(again) != json.dumps(other)


@pytest.mark.parametrize("name", ["scale_after_relu", "exp_of_log", "reshape_twice", "subtraction_flipped_in_place"])
def test_the_printed_test_fails_until_the_pass_is_mended(name):
    case = CASES[name]
    namespace = {name: case.wrong}
    exec(refute(case.wrong, case.example).to_test(), namespace)
    with pytest.raises(AssertionError, match="changed the results"):
        namespace[f"test_{name}_keeps_results"]()
    namespace[name] = case.mended
    namespace[f"test_{name}_keeps_results"]()


def test_a_counterexample_is_drawn_and_its_names_stay_text():
    model = graph("(float[3] a, float[3] b) => (y) { d = Sub(a, b)  y = Neg(d) }")[0]
    model.graph.input[0].name = model.graph.node[0].input[0] = hostile = '<img src=x>"""\\'
    wrong = visit("Sub")(lambda node: node.input + node.operand(1))
    found = refute(wrong, model)
    shown = found._repr_html_()
    assert hostile in found.feeds and shown.count("data:image/svg+xml") == 2 and "<img src=x>" not in shown
    exec(found.to_test(), namespace := {"_lambda_": wrong})
    with pytest.raises(AssertionError, match="changed the results"):
        namespace["test__lambda__keeps_results"]()


def test_an_adapted_onnxscript_rule_needs_no_example():
    wrong = wb.from_onnxscript(RewriteRule(lambda op, x: op.Abs(op.Neg(x)), lambda op, x: op.Relu(x)))
    assert_is_a_counterexample(wrong, refute(wrong))
    assert_not_refuted(wb.from_onnxscript(common.successive_relu_rule), graphs=20)


def test_a_site_is_cut_out_of_a_large_example():
    @visit("Softmax")
    def forgets_the_axis(node):
        return op.Softmax(node.input) if node.attributes and node.input.source("Add", "Where") else None

    found = refute(forgets_the_axis, wb.examples.tiny_gpt())
    assert_is_a_counterexample(forgets_the_axis, found)
    assert all(name.isidentifier() and len(name) < 9 for node in found.model.graph.node for name in node.output)


def test_a_site_that_only_the_opset_blocks_serves_too():
    @visit("Tanh")
    def nearly(node):
        scaled = node.input.source("Mul")
        total = scaled and (scaled.input.source("Add") or scaled.operand(1).source("Add"))
        return total and op.Mish(node.input)

    assert not wb.Session(wb.examples.tiny_gpt(), [nearly], check="off").proposals()
    assert_is_a_counterexample(nearly, refute(nearly, wb.examples.tiny_gpt()))


def test_the_contrast_tries_the_numbers_in_the_code():
    found = refute(rule(lambda x: Rewrite(op.LeakyRelu(x), lambda x: op.Max(x, x * 0.37))))
    assert found.contrasts[0].startswith("right where the LeakyRelu has alpha = 0.37, wrong")


def test_an_exception_in_a_pass_is_reported_with_its_line_and_its_graph():
    @visit("Sum")
    def two_at_least(node):
        return None if node.operands[2:] else node.operands[0] + node.operands[1]

    found = refute(two_at_least, graphs=40)
    assert (found.verdict, found.survived) == ("not refuted", False)
    assert "IndexError" in found.raised.message and "node.operands[1]" in found.raised.message
    assert [len(node.input) for node in found.raised.model.graph.node if node.op_type == "Sum"] == [1]


def test_a_false_claim_to_be_exact_is_reported():
    @rule
    def third(x):
        return Rewrite(find=x / 3, replace=x * (1 / 3), exact=True)

    with pytest.raises(AssertionError, match="says that it is exact, but was not"):
        assert_not_refuted(third, graphs=10)


def test_a_crash_of_the_runtime_costs_only_that_graph():
    text = "(int32[1] x) => (int32[1] y) <int32[1] a = {-2147483648}, int32[1] b = {-1}>"
    crashing = oracle.parse(f"g {text} {{ q = Div(a, b)  n = Neg(x)  m = Neg(n)  y = Add(m, q) }}")
    found = refute(rule(lambda x: Rewrite(op.Neg(op.Neg(x)), x)), crashing, graphs=5)
    assert (found.verdict, found.fired, found.survived) == ("not refuted", 5, True)
    assert found.crashed and "which the search left out" in repr(found)


def test_no_rule_is_blamed_for_what_the_specification_leaves_open():
    """A float that an integer type cannot hold has no defined Cast, and a NaN no place in an order."""

    @rule
    def through_int64(x):
        direct = op.Cast(x, to=6)
        return Rewrite(direct, op.Cast(op.Cast(x, to=7), to=6), where=lambda x: x.dtype == np.float32)

    @rule
    def swapped(x, k: Scalar):
        return Rewrite(op.Max(op.Sqrt(x).named("r").shared(), k), lambda r, k: op.Max(k, r))

    for owner in (through_int64, swapped):
        assert_not_refuted(owner, graphs=25)


def test_no_rule_is_blamed_for_an_overflow_that_onnxruntime_hides():
    """It runs these three nodes in float32, but not once the Unsqueeze stands between them."""
    model = oracle.parse(
        """g (float16 b, float[2] x) => (float[2, 1] y) <int64[1] one = {1}> {
        h = Cast <to = 10> (x)  t = Add(h, b)  c = Cast <to = 1> (t)  y = Unsqueeze(c, one) }"""
    )
    assert_keeps_results("move_cast", model, feeds={"b": np.array(1, np.float16), "x": np.float32([3, 111271])})


def test_no_rule_is_blamed_for_rounding_that_a_later_node_magnifies():
    model = oracle.parse(
        """g (float[N] x) => (float[N] y) <float k = {3}> { d = Div(x, k)  e = Div(x, k)  s = Sub(d, e)  y = Log(s) }"""
    )
    third = rule(lambda x: Rewrite(x / 3, x * (1 / 3)))
    assert refute(third, model, graphs=10).verdict == "not refuted"


def test_no_rule_is_blamed_for_chance():
    model = oracle.parse(
        """g (float[1] x) => (float[1] y) <float ratio = {0.15}, bool training = {1}> {
        d = Dropout(x, ratio, training)  i = Identity(d)  y = Neg(i) }"""
    )
    for _ in range(10):
        assert_keeps_results("remove_identity", model)


def test_nan_for_an_infinity_is_no_counterexample():
    model = oracle.parse("g (float[N] x) => (float[N] y) { z = Sub(x, x)  y = Log(z) }")
    to_nan = rule(lambda x: Rewrite(op.Log(x - x), (x - x) / (x - x)))
    with pytest.raises(AssertionError, match="could not be checked"):
        assert_keeps_results(to_nan, model)


def test_float16_is_not_held_against_a_claim_to_be_exact():
    text = "g (float16[8] x) => (float16[8] y) <float16 k = {21463}> { r = Sqrt(k)  s = Reciprocal(r)  y = Mul(x, s) }"
    assert_not_refuted("fold_constants", oracle.parse(text), graphs=1)


def test_attention_gets_keys_of_the_batch_size_of_its_queries():
    batches = []

    @visit("Attention")
    def watch(node):
        batches.append({value.shape[0] for value in node.operands[:3] if value.shape})
        return like(node, node.input)

    assert refute(watch, graphs=60).fired == 60
    assert all(len({size for size in sizes if isinstance(size, int)}) < 2 for sizes in batches)


def test_no_window_of_a_pool_holds_only_padding():
    seen = []

    @visit("MaxPool")
    def watch(node):
        seen.extend(zip(node.attribute("dilations") or (), node.input.shape[2:] if node.input.shape else ()))
        return like(node, node.input)

    refute(watch, graphs=100)
    known = [(step, size) for step, size in seen if isinstance(size, int)]
    assert max(known)[0] > 1 and all(step <= size for step, size in known)


def test_an_invalid_example_is_refused():
    invalid = oracle.parse("g (float[2, 3] x) => (float[2, 3] y) { y = Softmax <axis = 5> (x) }")
    with pytest.raises(wb.ModelError, match="Example 1 is not valid ONNX"):
        wb.refute("softmax", invalid)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["msh"], {}, "Did you mean 'mish'"),
        ([["mish"]], {}, "Expected one pass"),
        ([lambda x: x], {}, "is not a pass"),
        (["mish"], {"seconds": 0}, "above 0"),
        (["mish"], {"seconds": math.inf}, "finite unless"),
        (["mish"], {"seed": "a"}, "integer"),
        (["mish", "missing.onnx"], {}, "missing.onnx"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.refute(*arguments, **options)


def test_keeping_results_needs_a_comparison():
    @rule
    def zeros(x, z: Constant):
        return Rewrite(x + z, x)

    empty = oracle.parse("g (float[N] x) => (float[N] y) <float z = {nan}> { l = Add(x, z)  y = Mul(l, z) }")
    with pytest.raises(AssertionError, match="could not be checked"):
        assert_keeps_results(zeros, empty)
