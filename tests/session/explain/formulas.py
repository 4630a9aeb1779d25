"""Formulas as trees, with algebraic identities that respell them and slips that change them.

A tree is "x", a number, or a tuple of an operator and its operands. "Mean", "Top" and "Total" reduce the last axis.
"""

import math

from tests.graphs import named
from tests.oracle import parse

_REDUCTIONS = {"Mean": "ReduceMean", "Top": "ReduceMax", "Total": "ReduceSum"}


def mul(*factors):
    return factors[0] if len(factors) == 1 else ("Mul", mul(*factors[:-1]), factors[-1])


def add(a, b):
    return ("Add", a, b)


def sub(a, b):
    return ("Sub", a, b)


def div(a, b):
    return ("Div", a, b)


_CENTRED = sub("x", ("Mean", "x"))
_POWERS = ("Exp", sub("x", ("Top", "x")))
TEXTBOOK = {
    "gelu_erf": mul(0.5, "x", add(1.0, ("Erf", div("x", math.sqrt(2))))),
    "gelu_tanh": mul(
        0.5, "x", add(1.0, ("Tanh", mul(math.sqrt(2 / math.pi), add("x", mul(0.044715, ("Pow", "x", 3.0))))))
    ),
    "swish": mul("x", ("Sigmoid", mul(1.702, "x"))),
    "mish": mul("x", ("Tanh", ("Softplus", "x"))),
    "hard_swish": div(mul("x", ("Clip", add("x", 3.0), 0.0, 6.0)), 6.0),
    "layer_norm": div(_CENTRED, ("Sqrt", add(("Mean", ("Pow", _CENTRED, 2.0)), 1e-5))),
    "rms_norm": div("x", ("Sqrt", add(("Mean", ("Pow", "x", 2.0)), 1e-6))),
    "softmax": div(_POWERS, ("Total", _POWERS)),
    "softsign": div("x", add(1.0, ("Abs", "x"))),
}

IDENTITIES = {
    "Add": [lambda a, b: sub(a, ("Neg", b)), lambda a, b: ("Sum", b, a), lambda a, b: mul(("Mean2", a, b), 2.0)],
    "Sub": [lambda a, b: add(a, ("Neg", b)), lambda a, b: ("Neg", sub(b, a)), lambda a, b: add(a, mul(b, -1.0))],
    "Mul": [lambda a, b: mul(("Neg", a), ("Neg", b)), lambda a, b: add(mul(a, 0.25, b), mul(b, 0.75, a))],
    "Div": [lambda a, b: mul(a, ("Pow", b, -1.0)), lambda a, b: div(add(a, a), add(b, b))],
    "Pow": [lambda a, n: mul(("Pow", a, n - 1), a) if n > 1 else ("Pow", a, n)],
    "Sqrt": [lambda a: ("Exp", mul(0.5, ("Log", a))), lambda a: ("Pow", ("Pow", a, 0.25), 2.0)],
    "Tanh": [lambda a: sub(mul(2.0, ("Sigmoid", mul(2.0, a))), 1.0), lambda a: ("Neg", ("Tanh", ("Neg", a)))],
    "Sigmoid": [lambda a: add(0.5, mul(0.5, ("Tanh", mul(0.5, a)))), lambda a: sub(1.0, ("Sigmoid", ("Neg", a)))],
    "Erf": [lambda a: ("Neg", ("Erf", ("Neg", a))), lambda a: mul(("Sign", a), ("Erf", ("Abs", a)))],
    "Softplus": [lambda a: add(("Relu", a), ("Softplus", ("Neg", ("Abs", a))))],
    "Clip": [
        lambda a, low, high: ("Min", ("Max", a, low), high),
        lambda a, low, high: add(low, sub(("Relu", sub(a, low)), ("Relu", sub(a, high)))),
    ],
    "Abs": [lambda a: ("Max", a, ("Neg", a)), lambda a: mul(a, ("Sign", a)), lambda a: ("Sqrt", mul(a, a))],
    "Exp": [lambda a: ("Pow", ("Exp", mul(a, 0.5)), 2.0), lambda a: ("Pow", math.e, a)],
    "Mean": [lambda a: div(("Total", a), 16.0), lambda a: ("Total", mul(a, 1 / 16))],
    "Top": [lambda a: add(("Top", a), 1.0)],
    "Total": [lambda a: mul(("Mean", a), 16.0)],
}
_OTHER_CURVE = {"Erf": "Tanh", "Tanh": "Erf", "Sigmoid": "HardSigmoid", "Softplus": "Relu", "Abs": "Softplus"}


def parts(tree):
    """The distinct subtrees that have an operator, from the leaves up."""
    if not isinstance(tree, tuple):
        return []
    return list(dict.fromkeys([*(part for operand in tree[1:] for part in parts(operand)), tree]))


def replaced(tree, old, new):
    if tree == old:
        return new
    return (tree[0], *(replaced(operand, old, new) for operand in tree[1:])) if isinstance(tree, tuple) else tree


def respelled(tree, random, times):
    for _ in range(times):
        part = random.choice([part for part in parts(tree) if part[0] in IDENTITIES])
        tree = replaced(tree, part, random.choice(IDENTITIES[part[0]])(*part[1:]))
    return tree


def perturbed(tree, random):
    """The formula with one slip inside: a part that is scaled, shifted or capped, or a curve for a similar one."""
    part = random.choice(parts(tree)[:-1])
    slips = [mul(part, 1.02), add(part, 0.02), ("Min", part, 0.9)]
    slips += [(_OTHER_CURVE[part[0]], *part[1:])] if part[0] in _OTHER_CURVE else []
    return replaced(tree, part, random.choice(slips))


def model_of(tree, opset=24):
    """The formula between two layers, as it stands in a model."""
    names, constants, lines = {"x": "x"}, ["int64[1] last = {-1}"], ["x = Sinh(data)"]
    for part in parts(tree):
        for number in (operand for operand in part[1:] if operand not in names):
            names[number] = f"k{len(names)}"
            constants.append(f"float {names[number]} = {{{number!r}}}")
        names[part] = "y" if part == tree else f"v{len(names)}"
        operands = [names[operand] for operand in part[1:]] + ["last"] * (part[0] in _REDUCTIONS)
        lines.append(f"{names[part]} = {_REDUCTIONS.get(part[0], part[0].rstrip('2'))}({', '.join(operands)})")
    lines.append("result = Transpose(y)")
    head = f"g (float[N,16] data) => (float[16,N] result) <{', '.join(constants)}>"
    return named(parse(f"{head} {{ {' '.join(lines)} }}", opset))
