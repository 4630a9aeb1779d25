"""The work of a run grows gently with the nesting of bodies and the width of nodes. Work is counted, never timed."""

import sys

import numpy as np
import pytest

import workbench as wb
from tests import oracle
from workbench.graph.io.load import load
from workbench.graph.model import Model
from workbench.session.session import engine_of


def each(template, count, separator=" "):
    return separator.join(template.replace("#", str(index)) for index in range(count))


def joined(count, operator="Concat<axis=0>", branch="y# = Identity(r#)", shape="2,4"):
    inputs, operands = each(f"float[{shape}] x#", count, ", "), each("y#", count, ", ")
    nodes = each(f"r# = Relu(x#) {branch}", count)
    return (
        f"g ({inputs}) => (float[?,4] y) <float one = {{1}}> {{ {nodes} all = {operator}({operands}) y = Tanh(all) }}"
    )


def fanned_out(count, first, branch):
    outputs = each("float[?,4] y#", count, ", ")
    return f"g (float[{count},4] x) => ({outputs}) {{ {first} {each(branch, count)} }}"


WIDE = {
    "Concat": joined,
    "Concat of unknown sizes": lambda n: joined(n, shape="?,4"),
    "Concat after a late pass": lambda n: joined(n, branch="y# = Mul(r#, one)"),
    "Concat after two passes in turn": lambda n: joined(n, branch="t# = Transpose(r#) y# = Transpose(t#)"),
    "Sum": lambda n: joined(n, "Sum"),
    "Split": lambda n: fanned_out(n, f"{each('s#', n, ', ')} = Split<num_outputs={n}>(x)", "y# = Identity(s#)"),
    "readers": lambda n: fanned_out(n, "r = Relu(x)", "i# = Identity(r) y# = LeakyRelu<alpha=#.5>(i#)"),
}
NESTED = {
    "Loop": "o{k} = Loop(one, , v{k}) <body = b (int64 i{k}, bool c{k}, float[?,4] v{n}) => (d{k}, float[?,4] o{n})"
    " {{ d{k} = Identity(c{k}) {inner} }}>",
    "Scan": "o{k} = Scan(v{k}, s) <num_scan_inputs = 1, body = b (float[?,4] v{n}, float e{k}) => (float[?,4] o{n})"
    " {{ {inner} }}>",
    "If": "o{k} = If(c) <then_branch = t () => (float[?,4] o{n}) {{ v{n} = Neg(v{k}) {inner} }},"
    " else_branch = e () => (float[?,4] a{k}) {{ a{k} = Abs(v{k}) }}>",
}


def nested(operator, depth):
    text = f"w = Identity(v{depth}) o{depth} = Concat<axis=0>(w, w)"
    for level in reversed(range(depth)):
        text = NESTED[operator].format(k=level, n=level + 1, inner=text)
    return f"g (float[2,4] v0, float[1] s, bool c) => (float[?,4] o0) <int64 one = {{1}}> {{ {text} }}"


def calls(text):
    """How many Python functions and generator turns it takes to load and optimise a graph."""
    model, count = oracle.parse(text), 0

    def note(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(note)
    try:
        with wb.Session(model, check="off") as session:
            session.run(progress=False)
    finally:
        sys.setprofile(None)
    assert session.history
    return count


@pytest.mark.parametrize("kind", WIDE)
def test_four_times_the_width_takes_about_four_times_the_calls(kind):
    assert calls(WIDE[kind](400)) < 5 * calls(WIDE[kind](100))


@pytest.mark.parametrize("operator", NESTED)
def test_twice_the_depth_takes_at_most_eight_times_the_calls(operator):
    assert calls(nested(operator, 16)) < 8 * calls(nested(operator, 8))


@pytest.mark.parametrize("operator", NESTED)
def test_the_deepest_nesting_keeps_the_sizes_that_do_not_vary(operator):
    rows, columns = load(oracle.parse(nested(operator, 24))).main.outputs[0].shape
    assert (isinstance(rows, int), columns) == (False, 4)


def indexes(model: Model):
    values = [value for node in model.ordered() for value in (*node.operands, *node.results)]
    assert all(node.alive for value in values for node in filter(None, [value.producer, *value.readers]))
    return {v.name: (str(v.fact), repr(v.producer), sorted(node.output.name for node in v.readers)) for v in values}


@pytest.mark.parametrize("kind", WIDE)
def test_a_wide_run_leaves_nothing_behind_and_can_be_undone(kind):
    model = oracle.parse(WIDE[kind](70))
    feed = {i.name: np.ones([d.dim_value or 2 for d in i.type.tensor_type.shape.dim], "f") for i in model.graph.input}
    with wb.Session(model, check="off") as session:
        session.run(progress=False)
        assert not {"Identity", "Mul", "Transpose"} & set(oracle.ops(session.model))
        oracle.assert_stands_in(model, session.model, feed)
        assert indexes(engine_of(session).model) == indexes(load(session.model))
        session.goto(0)
        assert session.model == model
        assert indexes(engine_of(session).model) == indexes(load(model))


def test_a_postponed_site_at_a_wide_node_is_still_found():
    operands = each("y#", 70, ", ")
    text = f"""g (float[70,4] x) => (float[70,4] y) {{
        {each("s#", 70, ", ")} = Split<num_outputs=70>(x)  {each("y# = Identity(s#)", 70)}
        c = Concat<axis=0>({operands})  y = Relu(c) }}"""
    with wb.Session(oracle.parse(text), ["split_concat", "remove_identity"], check="off") as session:
        session.run(progress=False)
        assert oracle.ops(session.model) == ["Relu"]
