"""The course's exercises: for each, the graphs on which an answer must fire, and those that tempt a wrong one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Exercise:
    #: Graphs on which an answer has to fire. They are many and odd, so that a guard cannot get by on listing them.
    family: Sequence[str]
    #: Completes "it should leave ...", and tests the operators that are left.
    goal: str
    is_reached: Callable[[list[str]], bool]
    #: Graphs on which an answer may hold back or fire, but must not be wrong. The search starts from them too.
    traps: Sequence[str] = ()


def _from_x(nodes: str, k: float = 1, kind: str = "float", shape: str = "[N, 8]", more: str = "") -> str:
    stored = f"<{kind} k = {{{k}}}> " * (" k" in nodes or "(k" in nodes)
    return f"({kind}{shape} x{more}) => ({kind}{shape} y) {stored}{{ {nodes} }}"


def _sum(count: int, kind: str = "float") -> str:
    names = [f"x{index}" for index in range(1, count + 1)]
    inputs = ", ".join(f"{kind}{'[N, 3]' if name == 'x1' else '[3]'} {name}" for name in names)
    return f"({inputs}) => ({kind}[N, 3] y) {{ s = Sum({', '.join(names)})  y = Neg(s) }}"


def _shape_after(nodes: str, rank: int = 2) -> str:
    stored = "<int64[2] turned = {3, -1}, int64[1] zero = {0}> " * ("turned" in nodes or "zero" in nodes)
    return f"(float[N, 3] x, float[1, 3] row) => (int64[{rank}] y) {stored}{{ {nodes}  y = Shape(end) }}"


def _weights(name: str, *shape: int) -> str:
    numbers = ", ".join(str((index * 7) % 5 - 1.5) for index in range(math.prod(shape)))
    return f"float{list(shape)} {name} = {{{numbers}}}"


def _padded(pads: str, pad: str = "Pad(x, p)", conv: str = "Conv(q, w)", channels: int = 1) -> str:
    stored = [f"int64[8] p = {{{pads}}}", _weights("w", 2, channels, 2, 2)]
    stored += [_weights("bias", 2)] * ("bias" in conv) + ["float one = {1}"] * ("one" in pad)
    return f"(float[N, 1, 4, 4] x) => (float[N, 2, ?, ?] y) <{', '.join(stored)}> {{ q = {pad}  y = {conv} }}"


def _scores(queries: str, scaling: str = "Div", factor: str = "float c = {2.5}") -> str:
    stored = [_weights("w", 3, 4), *[_weights("b", 4)] * (", b)" in queries or "(b, " in queries), factor]
    return f"""(float[N, 2, 3] x, float[N, 2, 2, 2] keys) => (float[N, 2, 2, 2] y)
<{", ".join(stored)}, int64[4] heads = {{0, 0, 2, 2}}> {{
    {queries}  r = Reshape(q, heads)  t = Transpose <perm = [0, 2, 1, 3]> (r)  s = MatMul(t, keys)  y = {scaling}(s, c)
}}"""


_MISH = "s = Softplus(x)  t = Tanh(s)  y = Mul(t, x)"
_SCALED = "m = Mul(x, k)  y = Relu(m)"
_ROOT = "square = Mul(x, x)  y = Sqrt(square)"
_AROUND = "0, 0, 1, 1, 0, 0, 1, 1"
_PLAIN, _BIASED = "q = MatMul(x, w)", "m = MatMul(x, w)  q = Add(m, b)"

EXERCISES = {
    "to_add": Exercise(
        [_sum(2), _sum(1), _sum(2, "double")],
        "no Sum",
        lambda ops: "Sum" not in ops,
        [_sum(count) for count in (3, 4, 5, 6, 9, 17)],
    ),
    "mish": Exercise(
        [_from_x(_MISH), _from_x(_MISH.replace("t, x", "x, t"), shape="[5]"), _from_x(_MISH, shape="[2, N, 3, 1]")],
        "one Mish",
        lambda ops: ops == ["Mish"],
        [
            _from_x(_MISH.replace("t, x", "t, z"), more=", float[N, 8] z"),
            *(_from_x(_MISH.replace(*swap)) for swap in [("Tanh", "Sigmoid"), ("Softplus", "Relu"), ("Mul", "Add")]),
        ],
    ),
    "scale_last": Exercise(
        [*(_from_x(_SCALED, k) for k in (0.5, 2, 0.37, 7.3, 1, 1e-6, 25000)), _from_x(_SCALED, 3.1, "double", "[5]")],
        "a Relu and then a Mul",
        lambda ops: ops == ["Relu", "Mul"],
        [_from_x(_SCALED, k) for k in (-0.5, -2, -1, -0.25, -0.01, -0.001, -300, 0)],
    ),
    "early_shape": Exercise(
        [
            *(_shape_after(f"end = {op}(x)") for op in ("Relu", "Tanh", "Sigmoid", "Softmax", "Cast <to = 7> ")),
            _shape_after("r = Relu(x)  p = Softmax(r)  t = Tanh(p)  end = Cast <to = 6> (t)"),
        ],
        "only the Shape",
        lambda ops: ops == ["Shape"],
        [
            *(_shape_after(f"end = {op}(row, x)") for op in ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum")),
            *(_shape_after(f"end = {call}") for call in ("Transpose(x)", "Reshape(x, turned)", "ReduceSum(x, zero)")),
            *(_shape_after(f"end = {call}") for call in ("Flatten <axis = 0> (x)", "Concat <axis = 0> (x, row)")),
        ],
    ),
    "root_of_square": Exercise(
        [_from_x(_ROOT), _from_x("square = Pow(x, k)  y = Sqrt(square)", 2), _from_x(_ROOT, 1, "double", "[3]")],
        "no Sqrt",
        lambda ops: "Sqrt" not in ops,
        [_from_x("p = Pow(x, k)  y = Sqrt(p)", 4), _from_x(_ROOT.replace("x, x", "x, z"), more=", float[N, 8] z")],
    ),
    "fold_pad": Exercise(
        [
            _padded(_AROUND),
            _padded("0, 0, 2, 0, 0, 0, 1, 3", conv="Conv <strides = [2, 1]> (q, w, bias)"),
            _padded("0, 0, 0, 1, 0, 0, 5, 0", 'Pad <mode = "constant"> (x, p)', "Conv <dilations = [2, 2]> (q, w)"),
            _padded("0, 0, 1, 0, 0, 0, 0, 2", conv="Conv <pads = [1, 2, 0, 1]> (q, w)"),
            _padded(_AROUND, conv="Conv <group = 2> (q, w)").replace("[N, 1, 4", "[N, 2, 4"),
        ],
        "one Conv",
        lambda ops: ops == ["Conv"],
        [
            *(_padded(_AROUND, f'Pad <mode = "{mode}"> (x, p)') for mode in ("reflect", "edge", "wrap")),
            _padded(_AROUND, "Pad(x, p, one)"),
            _padded("0, 1, 1, 1, 0, 0, 1, 1", channels=2),
            _padded("0, 0, 1, 1, 0, 1, 1, 1", channels=2),
            *(
                _padded(pads).replace("[N, 2, ?", "[?, 2, ?")
                for pads in ("1, 0, 1, 1, 0, 0, 1, 1", "0, 0, 1, 1, 1, 0, 1, 1")
            ),
            *(_padded(", ".join("-1" if n == place else "0" for n in range(8))) for place in (2, 3, 6, 7)),
            _padded("0, 0, -1, 0, 0, 0, 0, 0", conv="Conv <pads = [1, 1, 1, 1]> (q, w)"),
            *(
                _padded(_AROUND, conv=f'Conv <auto_pad = "{mode}"> (q, w)')
                for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")
            ),
        ],
    ),
    "scale_queries": Exercise(
        [
            _scores(_BIASED),
            _scores(_PLAIN),
            _scores(_PLAIN, "Mul", "float c = {0.173}"),
            _scores(_BIASED.replace("m, b", "b, m"), "Mul", "float c = {-3}"),
        ],
        "no Mul and no Div",
        lambda ops: not {"Mul", "Div"} & set(ops),
        [_scores(queries, "Mul", _weights("c", *shape)) for queries in (_PLAIN, _BIASED) for shape in ([2], [2, 1, 1])],
    ),
}
