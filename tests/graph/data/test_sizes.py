"""Symbolic sizes: whatever they claim holds for every value of their symbols."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.graph.data import sizes
from workbench.graph.data.facts import show

N, M = sizes.symbol("N"), sizes.symbol("M")


def _truncated(a, b):
    return abs(a) // b * (1 if a >= 0 else -1)


def _combine(parts):
    """A formula is a symbolic size, and the same computation on plain numbers."""
    (symbolic, plain), a, b = parts
    return symbolic(a[0], b[0]), lambda values: plain(a[1](values), b[1](values))


def _number(value):
    return value, lambda _: value


BINARY = st.sampled_from(
    [(f, f) for f in (operator.add, operator.sub, operator.mul)] + [(sizes.minimum, min), (sizes.maximum, max)]
)
DIVISIONS = st.sampled_from([(sizes.quotient, _truncated), (sizes.floor_quotient, operator.floordiv)])
FORMULAS = st.recursive(
    st.sampled_from([(N, operator.itemgetter("N")), (M, operator.itemgetter("M"))]) | st.integers(-4, 9).map(_number),
    lambda inner: (st.tuples(BINARY, inner, inner) | st.tuples(DIVISIONS, inner, st.integers(1, 5).map(_number))).map(
        _combine
    ),
    max_leaves=8,
)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(FORMULAS, st.integers(0, 40), st.integers(0, 40))
def test_a_size_is_what_its_formula_gives(formula, n, m):
    (size, compute), values = formula, {"N": n, "M": m}
    assert sizes.evaluate(size, values.get) == compute(values)
    assert compute(values) >= 0 or not sizes.non_negative(size)


def test_equal_formulas_are_equal_sizes():
    assert (N + 1) * M - M == M * N
    assert sizes.quotient(N * M * 32, M * 8) == N * 4
    assert sizes.floor_quotient(sizes.floor_quotient(N - 5, 5) - 1, 2) == sizes.quotient(N, 10) - 1


def test_what_may_differ_is_not_equal():
    assert sizes.quotient(N, 2) * 2 != N
    assert sizes.minimum(N, 64) != N
    assert sizes.unknown("x", 0) != sizes.unknown("z", 0)


def test_broadcasting():
    assert sizes.broadcast((N, 1, 4), (M, 1)) == (N, M, 4)
    assert sizes.broadcast((N,), (sizes.minimum(N, 512),)) == (N,)
    assert sizes.broadcast((N,), None) is None
    assert sizes.evaluate(sizes.broadcast_size(N, M), {"N": 0, "M": 1}.get) == 0


def test_fitting_needs_proof():
    assert [sizes.fits(small, (N, 4)) for small in [(4,), (N, 1), (M, 4), (1, 1, 1), None]] == [
        True,
        True,
        False,
        False,
        None,
    ]


def test_a_size_without_a_short_name_is_shown_as_a_question_mark():
    hashed = sizes.maximum(sizes.symbol("N" * 200), M)
    assert len(str(hashed)) < 32
    shape = (3, sizes.maximum(N, M), hashed, hashed + 1, sizes.unknown("y", 0), sizes.symbol("N" * 40))
    assert show(shape) == "[3,max(M,N),?,?,?,?]"
