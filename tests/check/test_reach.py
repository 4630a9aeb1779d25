"""The feeds reach the values and sizes at which a step goes wrong, and a sound step stays clear of blame."""

import numpy as np
import pytest

import workbench as wb
from tests.check.test_evidence import assert_fail, checks, graph, normal
from tests.oracle import parse
from workbench import Rewrite, op, rule


def rule_verdict(model, pattern, **options):
    """The verdict of a whole run, which checks a step on its region alone."""
    run = wb.Session(model, [rule(pattern)], **options).run()
    (step,) = run.steps
    return "fail" if run.check.verdict == "fail" else step.check.verdict


def test_a_far_bound_in_a_vector_is_reached():
    model = graph("t = Min(x, top) y = Neg(t)", top=np.arange(5000, 5008, dtype=np.float32))
    assert rule_verdict(model, lambda x, top: Rewrite(op.Neg(op.Min(x, top)), op.Neg(x))) == "fail"


def test_a_far_bound_in_an_attribute_is_reached():
    model = parse("g (float[N,8] x) => (float[N,8] y) { t = Clip<max=7000.0>(x) y = Neg(t) }", 10)
    assert rule_verdict(model, lambda x: Rewrite(op.Neg(op.Clip(x, max=7000.0)), op.Neg(x))) == "fail"


@pytest.mark.parametrize("narrow", [3, 5, 6])
def test_a_round_trip_through_a_narrow_integer_is_no_identity(narrow):
    model = graph(f"n = Cast<to={narrow}>(x) w = Cast<to=7>(n) y = Neg(w)", "int64[N,8] x", "int64[N,8] y")
    assert rule_verdict(model, lambda x: Rewrite(op.Neg(op.Cast(op.Cast(x, to=narrow), to=7)), op.Neg(x))) == "fail"


def test_integers_are_varied_outside_elementwise_regions():
    model = graph("a = Abs(x) y = ReduceMax<keepdims=0>(a)", "int64[N,8] x", "int64 y")
    wrong = lambda x: Rewrite(op.ReduceMax(op.Abs(x), keepdims=0), op.ReduceMax(x, keepdims=0))  # noqa: E731
    assert rule_verdict(model, wrong) == "fail"


def test_an_axis_of_one_is_tried():
    model = graph("s = Squeeze(x, one) y = Neg(s)", "float[N,1,8] x", "float[N,8] y", "int64[1] one = {1}")
    assert rule_verdict(model, lambda x, axes: Rewrite(op.Squeeze(x, axes), op.Squeeze(x))) == "fail"


def test_a_round_trip_through_float16_is_seen():
    model = graph("y = Tanh(x)")
    assert rule_verdict(model, lambda x: Rewrite(op.Tanh(x), op.Cast(op.Tanh(op.Cast(x, to=10)), to=1))) == "fail"


@pytest.mark.parametrize("test", ["IsNaN", "IsInf"])
def test_a_test_for_nan_or_infinity_is_given_some(test):
    model = graph(f"c = {test}(x) w = Where(c, zero, x) y = Neg(w)", constants="float zero = {0}")
    assert rule_verdict(model, lambda x: Rewrite(op.Where(getattr(op, test)(x), 0.0, x), x)) == "fail"
    assert all(check.verdict == "fail" for check in checks(model, graph("y = Neg(x)")))


def test_a_size_that_the_graph_names_is_passed():
    bounds = "int64[1] start = {0}, int64[1] end = {64}, int64[1] axis = {1}"
    cut = graph("t = Slice(x, start, end, axis) y = Neg(t)", "float[N,S] x", "float[N,K] y", bounds)
    assert_fail(cut, graph("y = Neg(x)", "float[N,S] x", "float[N,K] y"))
    assert rule_verdict(cut, lambda x, a, b, c: Rewrite(op.Slice(x, a, b, c), x)) == "fail"


def test_a_far_diagonal_is_passed():
    banded = graph("t = Trilu<upper=0>(x, k) y = Neg(t)", "float[S,S] x", "float[S,S] y", "int64 k = {40}")
    assert_fail(banded, graph("y = Neg(x)", "float[S,S] x", "float[S,S] y"))


def test_masks_are_also_padded_on_the_right():
    """Reading the last token in place of the last one that counts is right only with padding on the left."""
    inputs, constants = "float[N,S] x, int64[N,S] mask", "int64[1] axis = {1}, int64 last = {-1}"
    head = "m = Cast<to=1>(mask) k = Mul(x, m) "
    first = graph(head + "y = Gather<axis=1>(k, last)", inputs, "float[N] y", constants)
    assert_fail(first, graph("y = Gather<axis=1>(x, last)", inputs, "float[N] y", constants))


def noisy(factor):
    body = "n = RandomNormalLike(x) a = Add(x, n) y = Mul(a, k)"
    return graph(body, "float[N,64] x", "float[N,64] y", f"float k = {{{factor}}}")


@pytest.mark.parametrize("factor", [0, 10])
def test_a_random_output_that_is_muted_or_far_louder_fails(factor):
    assert wb.diff(noisy(1), noisy(factor)).check.verdict == "fail"


def test_a_random_output_that_is_unchanged_does_not_fail():
    check = wb.diff(noisy(1), noisy(1)).check
    assert check.verdict == "unchecked" and "differs from run to run" in check.reason


WEIGHTS = {"s": normal(6), "b": normal(6, seed=1), "v": np.ones(6, np.float32), "w": normal(6, 2, 3)}


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("y = BatchNormalization(x, s, b, b, v)", "float[N,C,L] x"),
        ("y = InstanceNormalization(x, s, b)", "float[N,C,L] x"),
        ("y = LayerNormalization(x, s, b)", "float[N,L,C] x"),
        ("y = ConvTranspose(x, w)", "float[N,C,L] x"),
        (
            "r = Range(start, end, step) c = Cast<to=1>(r) y = Mul(x, c)",
            "float[N,L,1] x, int64 start, int64 end, int64 step",
        ),
        ("y = Slice(x, start, end)", "float[N,L,C] x, int64[1] start, int64[1] end"),
    ],
)
def test_sizes_and_bounds_come_from_what_the_nodes_require(body, inputs):
    used = {name: data for name, data in WEIGHTS.items() if f" {name}," in body or f" {name})" in body}
    assert wb.Session(graph(body, inputs, "float[?,?,?] y", **used)).check().verdict == "pass"


def test_a_signal_is_made_as_long_as_a_frame():
    model = graph("y = STFT(x, hop, w)", "float[N,L,1] x", "float[?,?,?,?] y", "int64 hop = {160}", w=normal(400))
    assert wb.Session(model).check().verdict == "pass"


def test_an_output_that_is_infinite_by_design_counts():
    body = "s = Shape(x) y = ConstantOfShape<value = float[1] {-inf}>(s)"
    assert wb.Session(graph(body)).check().verdict == "pass"
