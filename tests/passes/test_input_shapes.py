"""The steps that run only when asked for."""

import pytest

import workbench as wb
from tests import oracle
from tests.passes.cases import formula, graph

TWO_INPUTS = "(float[N,4] x, float[N,3] z) => (y) { y = Shape(z) }"
GELU = "a = Div(x, root)  e = Erf(a)  u = Add(e, 1.0)  h = Mul(x, u)  y = Mul(h, 0.5)"


def test_a_pinned_axis_is_pinned_in_every_input():
    session = wb.Session(graph(TWO_INPUTS)[0], shapes={"x": (5, 4)})
    session.run()
    assert formula(session.model) == "c"
    assert [dim.dim_value for dim in session.model.graph.input[1].type.tensor_type.shape.dim] == [5, 3]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"w": (1,)}, "no tensor input"),
        ({"x": (1, 5)}, "does not fit"),
        ({"x": (-1, 4)}, "whole numbers"),
        ({"x": (1, 4), "z": (2, 3)}, "cannot be both"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Session(graph(TWO_INPUTS)[0], shapes=shapes)


def remedied(text):
    model, feeds = graph(text)
    session = wb.Session(model, ["gelu_erf"])
    (site,) = session.explain().sites
    session.apply_remedy(site)
    session.run()
    return model, session.model, feeds


def test_freezing_takes_an_initializer_out_of_the_inputs():
    _, result, _ = remedied(f"(float[N] x, float root) => (y) <float root = {{1.4142135}}> {{ {GELU} }}")
    assert (formula(result), [info.name for info in result.graph.input]) == ("Gelu(x)", ["x"])


def test_an_outside_reader_gets_its_own_copy():
    model, result, feeds = remedied(f"(float[N] x) => (y, e) <float root = {{1.4142135}}> {{ {GELU} }}")
    assert formula(result) == "Gelu(x); Erf(Div(x, c))"
    oracle.assert_stands_in(model, result, feeds)
