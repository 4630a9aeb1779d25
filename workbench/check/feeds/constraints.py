"""Collects what a graph demands of the sizes of its inputs, such as two axes that must broadcast."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.sizes import Dim, Shape, Size
from workbench.graph.nodes import Graph, Node

_WINDOWS = frozenset({"AveragePool", "Conv", "ConvInteger", "ConvTranspose", "LpPool", "MaxPool"})

#: Operators whose second input has an entry for each channel along its first axis.
_PER_CHANNEL = frozenset({"BatchNormalization", "ConvTranspose", "InstanceNormalization"})
#: Convolutions, and the input that holds their weights.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}
#: Operators whose weights are broadcast to the shape of their first input.
_SCALING = frozenset({"LayerNormalization", "PRelu", "RMSNormalization"})


@dataclass(frozen=True)
class Constraint:
    """`left == right`, or `left >= right`."""

    left: Dim
    right: Dim
    at_least: bool = False
    #: Whether the model also runs without it, but shows less. An axis of 1 broadcasts, and has no order to get wrong.
    #: It is then enough that one side is 1.
    preferred: bool = False

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset(sizes.symbols(self.left) | sizes.symbols(self.right))

    def holds(self, chosen: Mapping[str, int], strictly: bool) -> bool:
        left, right = (sizes.evaluate(side, chosen.__getitem__) for side in (self.left, self.right))
        if self.preferred and not strictly and (left == 1 or (right == 1 and not self.at_least)):
            return True
        return left >= right if self.at_least else left == right


def constraints_of(graph: Graph, flag: bool) -> list[Constraint]:
    """Return the constraints on the input sizes alone, where every boolean input of one element is `flag`."""
    axes = (size for value in graph.inputs for size in value.raw_fact.shape or ())
    symbols = {name for size in axes for name in sizes.symbols(size)}
    found = dict.fromkeys(each for node in _running(graph, flag) for each in _demands(node)) if symbols else {}
    return [each for each in found if each.left != each.right and each.symbols and each.symbols <= symbols]


def _running(graph: Graph, flag: bool) -> Iterator[Node]:
    """Yield the nodes that are sure to run: those of the graph, and of the branches that the flags choose."""
    for node in graph.ordered():
        yield node
        if node.op == "If" and (taken := _condition(node, flag)) is not None:
            yield from _running(node.bodies[node.body_names.index("then_branch" if taken else "else_branch")], flag)


def _condition(node: Node, flag: bool) -> bool | None:
    value = node.input
    while (above := value.raw_producer) and above.op in {*operators.RESHAPES, "Cast", "Identity", "Not"}:
        value, flag = above.input, flag != (above.op == "Not")
    return flag if value.is_input and value.graph.parent is None and value.dtype == bool else None


def _demands(node: Node) -> Iterator[Constraint]:
    shapes = [value.raw_fact.shape for value in node.operands]
    result = node.output.raw_fact.shape if node.results else None
    if not shapes or (first := shapes[0]) is None:
        return
    op, known = node.op, [shape for shape in shapes if shape is not None]
    second = shapes[1] if shapes[1:] else None
    yield from _fitting_weights(node, first)
    if op in operators.BROADCASTING:
        yield from _broadcasting(known)
    elif op == "Expand" and (target := node.operands[1].raw_fact.content) is not None:
        yield from _broadcasting([first, tuple(1 if size is None else size for size in target)])
    elif op == "Concat":
        axis = node.attribute("axis")
        yield from (Constraint(a, b) for shape in known for i, (a, b) in enumerate(zip(first, shape)) if i != axis)
    elif op == "MatMul" and first and second:
        yield Constraint(first[-1], second[-2:][0])
        yield from _broadcasting([first[:-2], second[:-2]])
    elif op == "Gemm" and second and len(first) == len(second) == 2:
        rows, inner = first[::-1] if node.attribute("transA") else first
        depth, columns = second[::-1] if node.attribute("transB") else second
        yield Constraint(inner, depth)
        yield from _broadcast_to((rows, columns), shapes[2] if shapes[2:] else None)
    elif op == "STFT" and first[1:]:
        window, frame = node.operand(2), node.operand(3)
        lengths = (window and window.raw_fact.shape) or (frame and frame.raw_fact.content) or ()
        yield from (Constraint(first[1], length, at_least=True) for length in lengths if length is not None)
    elif op == "Gather" and first and (picked := node.operands[1].raw_fact.content):
        needed = max(index + 1 if index >= 0 else -index for index in [0, *picked] if isinstance(index, int))
        yield Constraint(first[node.attribute("axis") % len(first)], needed, at_least=True)
    elif op == "Split" and node.operand("split") is None and "split" not in node.attributes and first:
        size, parts = first[node.attribute("axis") % len(first)], len(node.outputs)
        yield Constraint(size, sizes.quotient(size, parts) * parts)
    elif op == "SpaceToDepth":
        block = node.attribute("blocksize")
        yield from (Constraint(size, sizes.quotient(size, block) * block) for size in first[2:] if block)
    elif op in _WINDOWS and result:
        yield from (Constraint(size, 2, at_least=True, preferred=True) for size in result[2:])
    elif op in ("Reshape", "Squeeze") and result is not None:
        yield Constraint(sizes.product(first), sizes.product(result))


def _fitting_weights(node: Node, data: Shape) -> Iterator[Constraint]:
    """Yield what a node's weights demand of the channels or the features of its data."""
    op, operand = node.op, node.operand(_CONVOLUTIONS.get(node.op, 1))
    if not (weights := operand.raw_fact.shape if operand else None):
        return
    if op in _SCALING:
        yield from _broadcast_to(data, weights)
    elif op in _PER_CHANNEL and data[1:]:
        yield Constraint(data[1], weights[0])
    elif op in _CONVOLUTIONS and data[1:] and weights[1:]:
        yield Constraint(data[1], weights[1] * node.attribute("group"))
    elif op in ("GRU", "LSTM", "RNN") and data:
        yield Constraint(data[-1], weights[-1])
    elif op == "GroupNormalization" and data[1:]:
        groups = node.attribute("num_groups")
        yield Constraint(data[1], sizes.quotient(data[1], groups) * groups if weights[0] == groups else weights[0])


def _broadcast_to(target: Shape, shape: Shape | None) -> Iterator[Constraint]:
    return (Constraint(wanted, size) for wanted, size in zip(target[::-1], (shape or ())[::-1]) if size != 1)


def _broadcasting(shapes: list[Shape]) -> Iterator[Constraint]:
    rank = max(map(len, shapes))
    for column in zip(*(sizes.padded(shape, rank) for shape in shapes)):
        head, *rest = [size for size in dict.fromkeys(column) if size != 1] or [1]
        yield from (Constraint(head, size, preferred=True) for size in rest if Size in (type(head), type(size)))
