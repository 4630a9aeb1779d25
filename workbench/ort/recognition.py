"""Recognises by their values the regions that compute a GELU, a Swish or a norm, however they are spelled.

That rests on a few inputs. Whatever is made of it is a step, and so has to pass the region check.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from onnx import TensorProto

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import Array
from workbench.graph.nodes import Node, Value
from workbench.rules.protocol import Context
from workbench.worker import execute
from workbench.worker.client import Runtime
from workbench.worker.process import RunError

#: The operators that a region may end in, and those that it may hold.
ROOTS = ("Add", "Div", "Mul", "Neg", "Sub", "Sum", "Where")
_POOLING = operators.REDUCTIONS | {"GlobalAveragePool", "InstanceNormalization", "LpNormalization"}
_INSIDE = operators.ELEMENTWISE | operators.RESHAPES | _POOLING | {"CastLike", "Expand", "Shape", "Transpose"}
#: An activation function needs one of these, as a norm needs one that pools.
_CURVED = {"Erf", "Exp", "Sigmoid", "Softplus", "Tanh"}
_MOST_NODES, _MOST_ELEMENTS = 24, 2**22
#: The tanh approximation of GELU is 5e-4 away from the exact one.
_TOLERANCE = 2e-5

_Run = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Meaning:
    """A function of one value: `pattern` names the shipped rule that fuses it. Norms are over the last axis."""

    pattern: str
    #: A norm's epsilon, or Swish's slope.
    number: float = 0.0
    scale: Array | None = None
    bias: Array | None = None


@dataclass(frozen=True, eq=False)
class Recognised:
    x: Value
    nodes: tuple[Node, ...]
    meaning: Meaning


_known: weakref.WeakKeyDictionary[Runtime, dict[Hashable, Meaning | None]] = weakref.WeakKeyDictionary()


def recognise(root: Node, context: Context) -> Recognised | None:
    """Return the region that ends at a node, unless a reader adds a norm's scale or bias to it."""
    found = _ending_at(root, cast(Runtime, context.runtime))
    if found and found.meaning.scale is not None and root.output.uses == 1:
        larger = (_ending_at(reader, cast(Runtime, context.runtime)) for reader in root.output.readers)
        if any(other and other.x is found.x for other in larger):
            return None
    return found


def _ending_at(root: Node, runtime: Runtime) -> Recognised | None:
    if root.op not in ROOTS or root.output.element != TensorProto.FLOAT or root.output.fact.fixed:
        return None
    known = _known.setdefault(runtime, {})
    # The largest first, since a layer norm ends in an RMS norm.
    for x, nodes in reversed(list(_regions(root))):
        ops = {node.op for node in nodes}
        if x.element == TensorProto.FLOAT and x.shape and x.shape == root.output.shape and ops & (_CURVED | _POOLING):
            key = _key(x, nodes)
            if key not in known:
                known[key] = _meaning(x, nodes, runtime)
            if meaning := known[key]:
                return Recognised(x, nodes, meaning)
    return None


def _regions(root: Node) -> Iterator[tuple[Value, tuple[Node, ...]]]:
    """Yield each value from which the root is computed with constants alone, and the nodes between, nearest first."""
    nodes, unknown = list[Node](), {root.output}
    while unknown and len(nodes) < _MOST_NODES:
        node = max(filter(None, (value.producer for value in unknown)), key=lambda n: n.order, default=None)
        if node is None or node.graph is not root.graph or not (node.op in _INSIDE or node.output.fact.fixed):
            return
        nodes.append(node)
        unknown = unknown - set(node.results) | {value for value in node.operands if not value.is_constant}
        if len(unknown) == 1:
            yield next(iter(unknown)), tuple(reversed(nodes))


def _key(x: Value, nodes: Sequence[Node]) -> Hashable:
    """Return a key that is equal for regions with the same nodes and constants, as layers often have."""
    numbers = {x: -1} | {node.output: index for index, node in enumerate(nodes)}

    def operand(value: Value | None) -> Hashable:
        return value and (value.fact.tensor.identity if value.fact.tensor else numbers.get(value))

    return x.shape, *((node.bare, *map(operand, node.inputs)) for node in nodes)


def _meaning(x: Value, nodes: Sequence[Node], runtime: Runtime) -> Meaning | None:
    assert x.shape
    width, pools = x.shape[-1], any(node.op in _POOLING for node in nodes)
    shape = tuple(sizes.evaluate(size, lambda _: 4) for size in x.shape)
    if not 0 < math.prod(shape) <= _MOST_ELEMENTS or (pools and not (isinstance(width, int) and width > 2)):
        return None
    constants = {value: value.fact for node in nodes for value in node.operands if value.is_constant}
    inputs = {x: x.fact} | {value: fact for value, fact in constants.items() if value.producer not in nodes}
    names = {value: f"i{index}" for index, value in enumerate(inputs)}
    output = nodes[-1].output
    program = runtime.programs.part(x.graph.model.header, nodes, names, inputs, [(output, output.fact)])

    def run(data: Array) -> Array:
        """Give the region an array that is repeated to its input's shape, or cut into pieces of that shape."""
        count = math.ceil(data.size / math.prod(shape))
        pieces = np.resize(data, (count, *shape)).astype(np.float32)
        results = [runtime.call(execute.run, program, {"i0": piece})[0] for piece in pieces]
        return np.resize(np.stack(results), data.shape).astype(np.float64)

    try:
        with np.errstate(all="ignore"):
            if not pools:
                return _activation(run)
            norm = _norm(run, shape[-1])
            return norm and _with_own_numbers(norm, [np.asarray(value.constant) for value in constants])
    except RunError:
        return None


def _agree(found: Array, wanted: Array) -> bool:
    return bool(np.allclose(found, wanted, _TOLERANCE, _TOLERANCE * max(np.abs(wanted).mean(), 1e-30)))


def _activation(run: _Run) -> Meaning | None:
    near, far = np.array([1, *np.linspace(-6, 6, 25)]), np.array([10, 30, 300, 1e4])
    x = np.concatenate([near, far, -far])
    y = run(x)
    # Far out, a spelling may overflow although it is the same function.
    counts = np.isfinite(y) | (np.arange(x.size) < near.size)
    slope = float(f"{np.log(y[0] / (1 - y[0])):.5g}")
    gates = {
        Meaning("gelu_erf"): (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
        Meaning("gelu_tanh"): (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        Meaning("swish", slope): 1 / (1 + np.exp(-slope * x)),
    }
    errors = {meaning: np.abs(y - x * gate) / np.maximum(np.abs(x), 1) for meaning, gate in gates.items()}
    return next((meaning for meaning, error in errors.items() if (error[counts] <= _TOLERANCE).all()), None)


def _norm(run: _Run, width: int) -> Meaning | None:
    """Fit the scale and bias on a large row, and epsilon on a small one. Then test the fit on other rows."""
    random = np.random.default_rng(0)
    row = np.resize([1.0, -1.0], width)
    row = (row - row.mean()) / row.std()
    heights = 10.0 ** np.arange(4, -8.5, -0.5)
    above, below = run(np.stack([np.outer(heights, row), np.outer(heights, -row)]))
    bias, gains = (above[0] + below[0]) / 2, (above - below) / (2 * row)
    # A row of height h comes out smaller than a large one by the factor h / sqrt(h**2 + epsilon).
    shares = gains @ gains[0] / (gains[0] @ gains[0])
    index = int(np.argmin(np.abs(np.nan_to_num(shares) - 0.7)))
    epsilon = float(heights[index] ** 2 * (shares[index] ** -2 - 1)) if shares[index] < 0.99 else 0.0
    tests = random.normal(0.5, 1, (4, width)) * np.array([[1], [30], [heights[index]], [heights[index] / 3]])
    found = run(tests)
    for pattern, d in (("layer_norm", tests - tests.mean(-1, keepdims=True)), ("rms_norm", tests)):
        if _agree(found, d / np.sqrt((d**2).mean(-1, keepdims=True) + epsilon) * gains[0] + bias):
            return Meaning(pattern, epsilon, gains[0], bias)
    return None


def _with_own_numbers(fitted: Meaning, constants: Sequence[Array]) -> Meaning:
    """Replace the fitted numbers, which carry rounding errors, by the region's own constants where those agree."""
    assert fitted.scale is not None and fitted.bias is not None
    width, noise = fitted.scale.size, _TOLERANCE * np.abs(fitted.scale).max()
    floats = [data.ravel() for data in constants if data.dtype.kind == "f" and data.size in (1, width)]
    vectors = [np.broadcast_to(data, width) for data in (np.zeros(1), np.ones(1), *floats)]

    def own(vector: Array) -> Array:
        return next((data for data in vectors if np.allclose(data, vector, 0, noise)), vector).astype(np.float32)

    scalars = (data.item() for data in floats if data.size == 1)
    epsilon = next((number for number in scalars if math.isclose(number, fitted.number, rel_tol=1e-3)), fitted.number)
    return replace(fitted, number=epsilon, scale=own(fitted.scale), bias=own(fitted.bias))
