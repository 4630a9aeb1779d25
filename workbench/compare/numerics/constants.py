"""Finds the constants that float16 cannot hold, and tests whether the numbers in their place change the outputs.

Converters clamp such numbers to the nearest that fit, so no inf and no zero gives them away. Most are harmless, as
tiny weights and masks are. So the true numbers are put back, and the difference is followed until it is gone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Set
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto

from workbench.compare.numerics.distance import form
from workbench.compare.numerics.half import CLOSE, LARGEST, Escape, Search, is_half, narrowed, wrong_elements
from workbench.compare.numerics.runner import Data, NodeRunner, is_random, stored_array
from workbench.graph.data.dtypes import Array
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.worker.process import RunError

_SMALLEST = float(np.finfo(np.float16).smallest_subnormal)
#: Converters clamp to the limits of float16, or to numbers as far inside them as these.
_HIGH_CLAMP, _LOW_CLAMP = 1e4, 2 * _SMALLEST
_UNSEEN = "a constant that does not fit reaches it, and cannot be followed through it"


def unconverted(first: Model, value: Value) -> Array | None:
    """Return the data of the first model's constant of the same name, if this one is its float16 form."""
    original = first.main.values.get(value.name)
    if original is None or (original.element, value.element) != (TensorProto.FLOAT, TensorProto.FLOAT16):
        return None
    data: Array | None = stored_array(original) if original.shape == value.shape and value.is_constant else None
    return data


def is_rounding_of(original: Array, converted: Array) -> bool:
    """Return True if a conversion between float types explains all the difference, with its clamping."""
    x, y = (each.astype(np.float32).clip(-_HIGH_CLAMP, _HIGH_CLAMP) for each in (original, converted))
    return not (np.abs(x - y) > CLOSE * np.abs(x) + _LOW_CLAMP).any()


@dataclass
class _Effect:
    """What comes of putting the true numbers back into some constants."""

    #: An output that changes.
    output: Value | None = None
    #: The nodes that then read or give numbers that float16 cannot hold.
    widened: set[Node] = field(default_factory=set)
    #: The nodes that the difference could not be followed through.
    unseen: set[Node] = field(default_factory=set)


class LostConstants:
    """The second model's float16 constants that have other numbers in place of those that do not fit."""

    def __init__(self, first: Model, runner: NodeRunner) -> None:
        self._runner = runner
        #: The flat indices of the lost elements of each, and their true numbers.
        self._lost: dict[Value, tuple[Array, Array]] = {}
        for value in dict.fromkeys(value for node in runner.nodes for value in node.operands):
            if (data := unconverted(first, value)) is not None:
                sizes = np.abs(data.ravel())
                places = np.flatnonzero(((sizes > LARGEST) & (sizes < np.inf)) | ((sizes < _SMALLEST) & (sizes > 0)))
                held = np.abs(stored_array(value).flat[places].astype(np.float32))
                places = places[np.where(sizes[places] > 1, held >= _HIGH_CLAMP, held <= _LOW_CLAMP)]
                if places.size:
                    self._lost[value] = places, data.flat[places]

    def _restored(self, value: Value) -> Array:
        """Return a constant in float32, with its lost numbers. Any other change to it stays."""
        data: Array = stored_array(value).astype(np.float32)
        places, numbers = self._lost[value]
        data.flat[places] = numbers
        return data

    def restored_by(self, kept: Set[Node]) -> Data:
        """Return the constants that a new conversion leaves in float32 if it keeps these nodes."""
        return {value: self._restored(value) for value in self._lost if _holders(value) <= kept}

    def escapes(self, search: Search) -> Iterator[Escape]:
        """Yield the constants that change an output of this run, and the harmless ones that are too large."""
        values = [value for value in self._lost if value not in search.wide]
        # Two constants may make up for each other, so they are tried together first.
        together = self._effect(search, values)
        search.obstacles |= dict.fromkeys(together.unseen, _UNSEEN)
        effects = {value: self._effect(search, [value]) for value in values} if together.output else {}
        if not any(effect.output for effect in effects.values()):
            effects = dict.fromkeys(values, together)
        for value, effect in effects.items():
            places, numbers = self._lost[value]
            worst = int(np.abs(numbers).argmax())
            magnitude, held = abs(float(numbers[worst])), abs(float(stored_array(value).flat[places[worst]]))
            if effect.output or (magnitude > 1 and not effect.unseen):
                reader = min(value.raw_readers.values(), key=lambda node: node.order)
                nodes = _holders(value) | effect.widened
                harm = (effect.output, "wrong numbers") if effect.output else None
                yield Escape(value, reader, magnitude < 1, magnitude, nodes, harm=harm, stored=held)

    def _effect(self, search: Search, values: Collection[Value]) -> _Effect:
        changed: Data = {}
        wide, effect = set(values), _Effect()
        for node in self._runner.nodes:
            instead = {v: changed[v] for v in node.reads if v in changed}
            instead |= {v: self._restored(v) for v in node.reads if v in values}
            results = _changed_results(search, node, instead) if instead else {}
            if results is None:
                effect.unseen.add(node)
                continue
            changed |= results
            wide.update(
                v for v, data in results.items() if is_half(search.narrow(v)) and _apart(data, narrowed(data)).any()
            )
            if not wide.isdisjoint((*node.reads, *node.results)):
                effect.widened.add(node)
        outputs = (value for value in self._runner.model.main.outputs if value in changed)
        effect.output = next((v for v in outputs if wrong_elements(changed[v], search.data[v]).size), None)
        return effect


def _holders(constant: Value) -> set[Node]:
    """Return the readers of a constant, and its Constant node if it has one."""
    return {*filter(None, [constant.raw_producer]), *constant.raw_readers.values()}


def _changed_results(search: Search, node: Node, instead: Data) -> Data | None:
    """Return the results of a node that change with these inputs, or None if that cannot be found out."""
    if node.bodies or is_random(node) or not all(form(search.data.get(value)) for value in node.results):
        return None
    try:
        before, after = search.in_float32(node), search.in_float32(node, instead)
    except RunError:
        return None
    results = {value: _changed(before[value], after[value], search.data[value]) for value in after}
    return {value: data for value, data in results.items() if data is not None}


def _apart(want: Array, got: Array) -> Array:
    # An epsilon matters in the one row that is tiny, so each element is judged by its own size.
    return np.asarray(~np.isclose(got, want, CLOSE, 0, equal_nan=True) if want.dtype.kind == "f" else got != want)


def _changed(before: Array, after: Array, held: Array) -> Array | None:
    """Return what is held with the elements that have moved from `before` to `after`, or None if none has."""
    if not before.shape == after.shape == held.shape:
        return after
    moved = _apart(after, before)
    return np.where(moved, after, held) if moved.any() else None
