"""Registers shape rules, and has the functions that they share.

A rule that returns None leaves the node to onnx's inference.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from workbench.graph.data import sizes
from workbench.graph.data.facts import Fact
from workbench.graph.data.sizes import Dim
from workbench.graph.data.tensors import SMALL
from workbench.graph.nodes import Node, Value

Facts = Sequence[Fact]
Rule = Callable[[Node, Facts], Fact | None]
RULES: dict[str, Rule] = {}
#: A rule that gives a fact for each of a node's outputs.
OutputsRule = Callable[[Node, Facts], list[Fact] | None]
OUTPUTS_RULES: dict[str, OutputsRule] = {}


def shape_rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def outputs_rule(*ops: str) -> Callable[[OutputsRule], OutputsRule]:
    def register(rule: OutputsRule) -> OutputsRule:
        OUTPUTS_RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def numbers(node: Node, given: Facts, name: str, default: Any = None) -> Any:
    """Return a list of sizes that is given as an attribute or an input.

    Return None if even its length is unknown, and `default` if it is absent.
    """
    if name in node.attributes:
        return node.attributes[name]
    names = node.signature.inputs if node.signature else ()
    if name not in names or node.operand(name) is None:
        return default
    fact = given[names.index(name)]
    known = sizes.static(fact.shape)
    if fact.content is None and known is not None and len(known) == 1 and known[0] <= SMALL:
        return (None,) * known[0]
    return fact.content


def owner(value: Value) -> str:
    """Return the name that a value's unknown sizes are named after.

    It includes the graph, since different bodies may use the same value names.
    """
    return value.name if value.graph.parent is None else f"{value.name}@{value.graph.id}"


def shaped(node: Node, element: int, shape: Sequence[Dim | None] | None) -> Fact:
    """The fact of the node's output. Each None becomes a size that equals nothing else."""
    if shape is None:
        return Fact(element)
    name = owner(node.output)
    return Fact(element, tuple(sizes.unknown(name, axis) if size is None else size for axis, size in enumerate(shape)))


def known_axes(axes: Any, rank: int) -> list[int] | None:
    """The axes counted from the front, if all are known and valid."""
    if axes is None or not all(isinstance(axis, int) and -rank <= axis < rank for axis in axes):
        return None
    return [axis % rank for axis in axes]
