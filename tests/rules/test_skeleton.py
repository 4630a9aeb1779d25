"""The shortcuts that spare a run most of its looking never hide a site."""

from pathlib import Path

import pytest

import workbench as wb
from tests.graphs import gelu
from tests.oracle import parse
from workbench.graph.io.load import load
from workbench.passes import catalogue
from workbench.passes.examples import examples
from workbench.rules.pattern import Pattern
from workbench.rules.rewrite import Rule
from workbench.rules.root_search import alignments
from workbench.rules.skeleton import Screen
from workbench.rules.terms import Variable, either, op
from workbench.session.session import engine_of

EXPORTS = sorted((Path(__file__).parents[1] / "data" / "models").glob("*.onnx"))
x, y = Variable("x"), Variable("y")


def screened(pattern, anchor):
    screen = Screen(anchor)
    return list(alignments(pattern, anchor, 0, screen=screen)) if screen.fits_anchor(pattern.anchor_skeleton) else []


def places(found):
    return [(root, alignment.nodes, alignment.placed) for root, alignment in found]


def assert_same_matches(model):
    """Return the number of matches."""
    total = 0
    for pattern in (p for owner in catalogue.PASSES if isinstance(owner, Rule) for p in owner.patterns):
        for anchor in (node for name in pattern.anchor_ops for node in model.by_op[name].values()):
            found = places(alignments(pattern, anchor, 0))
            assert places(screened(pattern, anchor)) == found, f"{pattern.root} at {anchor}"
            total += len(found)
    return total


def test_the_screen_keeps_every_match_of_the_shipped_rules():
    for owner in catalogue.PASSES:
        if isinstance(owner, Rule):
            assert assert_same_matches(load(examples()[owner.name].text)), owner.name
    assert sum(assert_same_matches(load(path)) for path in EXPORTS) > 500


@pytest.mark.parametrize(
    ("find", "nodes", "fits"),
    [
        (op.Relu(op.Neg(x)), "n = Neg(a) y = Relu(n)", True),
        (op.Relu(op.Neg(x)), "n = Abs(a) y = Relu(n)", False),
        (op.Sub(x, op.Neg(y)), "n = Neg(a) y = Sub(n, a)", False),
        (op.Max(x, op.Neg(y)), "n = Neg(a) y = Max(n, a)", True),
        (op.Concat(..., op.Neg(y)), "n = Neg(a) y = Concat<axis = 0>(a, a, n)", True),
        (op.Relu(either(op.Neg(x), op.Abs(x))), "n = Abs(a) y = Relu(n)", True),
        (2 * x * op.Neg(y), "n = Neg(a) m = Mul(n, two) y = Mul(a, m)", True),
        (2 * x * op.Neg(y), "n = Neg(a) m = Mul(n, a) y = Mul(a, m)", False),
        (2 * x * op.Neg(y), "n = Neg(a) m = Add(n, two) y = Mul(a, m)", False),
    ],
)
def test_a_skeleton_fits_where_the_operators_are_in_place(find, nodes, fits):
    model, pattern = load(parse(f"g (float[2] a) => (float[N] y) <float two = {{2}}> {{ {nodes} }}")), Pattern(find)
    (anchor,) = [node for node in model.ordered() if node.op in pattern.anchor_ops and pattern.key] or model.ordered()[
        -1:
    ]
    assert Screen(anchor).fits(pattern.root_skeleton, model.main.outputs[0]) is fits


def test_a_sum_that_is_too_long_for_the_screen_is_left_to_the_matcher():
    sums = " ".join(f"s{n + 1} = Add(s{n}, s0)" for n in range(40))
    model = load(parse(f"g (float[2] s0) => (float[2] y) {{ {sums} n = Neg(s0) y = Add(s40, n) }}"))
    assert len(screened(Pattern(x + op.Neg(y)), model.ordered()[-2])) == 1


def test_a_pass_has_no_site_at_the_nodes_that_it_rules_out():
    narrowed, ruled_out = [owner for owner in catalogue.PASSES if owner.may_have_site], set()
    for source in (gelu(), *EXPORTS[::3], *(examples()[owner.name].text for owner in narrowed)):
        with wb.Session(source, check="off") as session:
            context = engine_of(session).agenda.context
            for owner in narrowed:
                for node in (node for node in context.model.ordered() if not owner.may_have_site(node)):
                    assert owner.look(node, context) is None, f"{owner.name} at {node}"
                    ruled_out.add(owner)
    assert ruled_out == set(narrowed)
