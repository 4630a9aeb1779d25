"""The view that a recipe has of one node: its operands and settings, each of which it may keep or draw afresh."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, defs

from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import numpy_type
from workbench.rules.terms import Role
from workbench.testing.search.draws import ELEMENTS, Draws
from workbench.testing.search.sketch import Leaf, Line, Misfit, Shape, Sketch

#: Stands for every slot of a node, among those to draw afresh.
ALL = "*"


class Computed(Exception):
    """A shape or a setting that a recipe needs is known only at run time. The node then stays as it is."""


@dataclass(frozen=True)
class Tie:
    """An attribute that a variable stands for. It has one value wherever that variable appears."""

    variable: str


@dataclass
class Draft:
    """A sketch that is being made or changed, and what the recipes may do to it."""

    sketch: Sketch
    draws: Draws
    #: The slots to draw afresh, and those that a pattern prescribes.
    redrawn: set[tuple[Line, str]] = field(default_factory=set)
    prescribed: set[tuple[Line, str]] = field(default_factory=set)
    #: The leaves that stay as they are, because a change has just set them or an earlier node relies on them.
    settled: set[str] = field(default_factory=set)
    #: What a pattern demands of the operands that have no leaf yet.
    roles: dict[str, Role] = field(default_factory=dict)
    ties: dict[str, Any] = field(default_factory=dict)
    #: For a setting that has been drawn afresh: its name and old value, and the new one. Later nodes may follow it.
    followed: dict[tuple[str, str], Any] = field(default_factory=dict)


class Slots:
    """A recipe names a slot as the specification does, whether this opset has it as an attribute or as an input."""

    def __init__(self, draft: Draft, line: Line, spec: operators.Signature) -> None:
        self.draft, self.line, self.spec = draft, line, spec
        self.sketch, self.draws, self.op = draft.sketch, draft.draws, line.op
        self.opset, self.is_new = draft.sketch.opset, line.fitted is None
        #: The slots that the recipe has dealt with, and those of them that got another value.
        self.visited: set[str] = set()
        self.changed: set[str] = set()

    def has(self, name: str) -> bool:
        return name in self.spec.inputs or self._attribute(name) in self.spec.defaults

    def redraws(self, name: str) -> bool:
        return not {(self.line, name), (self.line, ALL)}.isdisjoint(self.draft.redrawn)

    def redraw(self, *names: str) -> None:
        self.draft.redrawn.update((self.line, name) for name in names)

    def is_prescribed(self, name: str) -> bool:
        return (self.line, name) in self.draft.prescribed

    # Operands

    def operand(self, index: int) -> str:
        return self.line.inputs[index] if index < len(self.line.inputs) else ""

    def is_settled(self, index: int) -> bool:
        name = self.operand(index)
        return name in self.draft.settled or (bool(name) and self.sketch.producer(name) is not None)

    def shape(self, index: int) -> Shape:
        shape = sizes.static(self.sketch.fact(self.operand(index)).shape)
        if shape is None:
            raise Computed
        return tuple(shape)

    def in_order(self) -> list[int]:
        """Return the positions of the operands: those that cannot change first, then those that are data."""

        def freedom(index: int) -> tuple[bool, bool]:
            name = self.operand(index)
            leaf = self.sketch.leaves.get(name)
            is_data = leaf.data is None if leaf else self.draft.roles.get(name, Role.ANY) is Role.ANY
            return not self.is_settled(index), not is_data

        return sorted(range(len(self.line.inputs)), key=freedom)

    def element(self, index: int) -> int:
        """Return the type that an operand must have, or else one that it may have."""
        kind = self.spec.input_type(index)
        peers = (i for i in self.in_order() if self.spec.input_type(i) == kind)
        known = next(filter(None, (self.sketch.fact(self.operand(i)).element for i in peers)), 0)
        wished = (TensorProto.INT64,) if self.spec.sets_sizes(index) else (self.draws.element,)
        if self.spec.inputs[min(index, len(self.spec.inputs) - 1)].endswith("zero_point") or "Dequantize" in self.op:
            wished = (self.draws.choice((TensorProto.UINT8, TensorProto.INT8)),)
        allowed = (element for element in (*wished, *ELEMENTS) if self.spec.allows(index, element))
        if not (element := known or next(allowed, 0)):
            raise Misfit
        return element

    def data(self, ranks: Sequence[int] = range(7), index: int = 0) -> Shape:
        """Return the shape of an operand that may have any sizes."""
        known = [leaf.shape for leaf in self.sketch.leaves.values() if leaf.data is None and len(leaf.shape) in ranks]

        def draw() -> Shape:
            return self.draws.choice(known) if known and self.draws.chance(0.5) else self.draws.shape(ranks)

        shape = self.tensor(index, draw, lambda shape: len(shape) in ranks, is_data=True)
        assert shape is not None
        return shape

    def tensor(
        self,
        index: int,
        wanted: Shape | Callable[[], Shape],
        fits: Callable[[Shape], bool] | None = None,
        *,
        is_data: bool = False,
        positive: bool = False,
    ) -> Shape | None:
        """Give an operand a shape that fits, unless it has one. Return it, or None if the operand is left out."""
        slot = self.spec.inputs[min(index, len(self.spec.inputs) - 1)]
        self.visited.add(slot)
        again = self.redraws(slot) and not is_data
        if self._is_optional(index) and not self.is_prescribed(slot):
            absent = not self.operand(index)
            if absent != (self.draws.chance(0.7 if absent else 0.3) and (again or (absent and self.is_new))):
                self._wire(index, "")
                return None
        elif self._is_optional(index) and not self.operand(index):
            return None
        if not self.operand(index):
            self._wire(index, self.sketch.fresh_name(slot.lower()))
        name = self.operand(index)
        leaf = self.sketch.leaves.get(name)
        if leaf or self.is_settled(index):
            shape = self.shape(index)
            does_fit = fits(shape) if fits else shape == wanted
            if self.is_settled(index) and not does_fit:
                raise Misfit
            if self.is_settled(index) or (does_fit and not again):
                return self._kept(name, positive)
        shape = wanted() if callable(wanted) else wanted
        if self.draft.roles.get(name) is Role.SCALAR:
            shape = () if (fits(()) if fits else not shape) else tuple(1 for _ in shape)
        if leaf:
            self.sketch.leaves[name] = resized(leaf, shape, self.draws)
        else:
            role, element = self.draft.roles.get(name), self.element(index)
            stored = role in (Role.CONSTANT, Role.SCALAR) or positive or (not is_data and self.draws.chance(0.5))
            self.sketch.leaves[name] = (
                Leaf.constant(self.draws.data(element, shape)) if stored else Leaf(element, shape)
            )
        return self._kept(name, positive)

    def _kept(self, name: str, positive: bool) -> Shape:
        leaf = self.sketch.leaves.get(name)
        if positive and leaf and leaf.data is not None and not (leaf.data > 0).all():
            self.sketch.leaves[name] = leaf.holding(np.where(leaf.data == 0, 1, abs(leaf.data)))
        return self.shape(self.line.inputs.index(name))

    def _is_optional(self, index: int) -> bool:
        inputs = self.spec.schema.inputs
        return index < len(inputs) and inputs[index].option == defs.OpSchema.FormalParameterOption.Optional

    def _wire(self, index: int, name: str) -> None:
        inputs = self.line.inputs
        inputs += [""] * (index + 1 - len(inputs))
        inputs[index] = name
        while inputs and not inputs[-1]:
            inputs.pop()

    # Settings

    def _attribute(self, name: str) -> str:
        return name if name in self.spec.defaults else operators.RENAMED.get((self.op, name), name)

    def written(self, name: str) -> Any:
        """Return a setting as a number, a string or a tuple, or None if it is not written."""
        if name not in self.spec.inputs:
            value = self.line.attributes.get(self._attribute(name))
            return self.draft.ties.get(value.variable) if isinstance(value, Tie) else value
        operand = self.operand(self.spec.inputs.index(name))
        leaf = self.sketch.leaves.get(operand)
        if (leaf and leaf.data is None) or (operand and self.sketch.producer(operand)):
            raise Computed
        if leaf is None or leaf.data is None:
            return None
        return tuple(leaf.data.ravel().tolist()) if leaf.data.ndim else leaf.data.item()

    def write(self, name: str, value: Any) -> None:
        if name not in self.spec.inputs:
            name = self._attribute(name)
            self.line.attributes.pop(name, None)
            if value is not None:
                is_float = self.spec.attribute_type(name) == AttributeProto.FLOAT
                self.line.attributes[name] = float(value) if is_float else value
            return
        index = self.spec.inputs.index(name)
        if value is None:
            self._wire(index, "")
            return
        leaf = Leaf(self.element(index), ())
        if numpy_type(leaf.element).kind != "f" and not np.array_equal(leaf.holding(value).data, value):  # type: ignore[arg-type]
            raise Misfit
        if not self.operand(index) or self.is_settled(index) or self.line.inputs.count(self.operand(index)) > 1:
            self._wire(index, self.sketch.fresh_name(name.lower()))
        self.sketch.leaves[self.operand(index)] = replace(leaf.holding(value), is_fed=False)

    def setting(
        self, name: str, draw: Callable[[], Any], fits: Callable[[Any], bool], required: bool | None = None
    ) -> Any:
        """Give a setting a value that fits, unless it has one. Return the value, or the default if it is left out."""
        if not self.has(name):
            return None
        self.visited |= {name, self._attribute(name)}
        old, default = self.written(name), self.spec.defaults.get(self._attribute(name))
        tie = self.line.attributes.get(self._attribute(name))
        is_input = name in self.spec.inputs
        index = self.spec.inputs.index(name) if is_input else 0
        if required is None:
            required = not self._is_optional(index) if is_input else self._is_required(name)
            required |= is_input and old is None and bool(self.operand(index))

        def is_allowed(value: Any) -> bool:
            try:
                return fits(value) if value is not None else not required and (default is None or fits(default))
            except (TypeError, IndexError):
                return False

        is_open = old is None and (not is_input or bool(self.operand(index)) or not self.is_prescribed(name))
        if isinstance(tie, Tie):
            is_fixed = tie.variable in self.draft.ties
        else:
            is_fixed = (self.is_prescribed(name) and not is_open) or (
                is_input and self.is_new and self.is_settled(index)
            )
        value = old if is_fixed else self.draft.followed.get((name, repr(old)), old)
        if is_fixed and not is_allowed(value):
            raise Misfit
        if not is_fixed and (self.redraws(name) or (self.is_new and is_open) or not is_allowed(value)):
            tries = (None if self.draws.chance(0.4 if self.is_new else 0.2) else draw() for _ in range(8))
            allowed = [value for value in tries if is_allowed(value)]
            if not allowed:
                raise Misfit
            value = allowed[0] if self.is_new else next((other for other in allowed if other != old), old)
            if not self.is_new and self.draws.chance(0.5):
                self.draft.followed[name, repr(old)] = value
        if isinstance(tie, Tie):
            self.draft.ties[tie.variable] = value
        if value != old or isinstance(tie, Tie):
            self.changed.add(name)
            self.write(name, value)
        return default if value is None else value

    def _is_required(self, name: str) -> bool:
        return bool(self.spec.schema.attributes[self._attribute(name)].required)

    def one_of(self, name: str, options: Collection[Any], required: bool | None = None) -> Any:
        if not options:
            raise Misfit
        return self.setting(name, lambda: self.draws.choice(list(options)), options.__contains__, required)

    def numbers(self, name: str, count: int, options: Sequence[int], least: int) -> tuple[int, ...]:
        """Fit a list of `count` integers, none below `least`, which is also what a missing list stands for."""
        found = self.setting(
            name,
            lambda: tuple(self.draws.choices(options, k=count) if self.draws.chance(0.6) else [options[-1]] * count),
            lambda given: len(given) == count and min(given, default=least) >= least,
        )
        return tuple(found or [least] * count)

    def axis_range(self, rank: int) -> range:
        """Axes count from the back only from opset 11 on."""
        return range(-rank if self.opset >= 11 else 0, rank)

    def axis(self, rank: int, name: str = "axis") -> int:
        allowed = self.axis_range(rank)
        if self.written(name) is None and self.spec.defaults.get(name) == -1:
            allowed = range(min(allowed.start, -1), rank)
        return int(self.one_of(name, allowed if rank else ()) or 0) % rank

    def spelled(self, axes: Sequence[int], rank: int) -> tuple[int, ...]:
        """Return these axes, sometimes counted from the back."""
        backwards = self.opset >= 11 and self.draws.chance(0.4)
        return tuple(axis - rank if backwards and self.draws.chance(0.8) else axis for axis in axes)

    def are_axes(self, axes: Sequence[int], rank: int) -> bool:
        return all(axis in self.axis_range(rank) for axis in axes) and len({a % rank for a in axes}) == len(axes)

    def axes(self, rank: int, among: Sequence[int] | None = None, required: bool | None = None) -> list[int] | None:
        """Fit `axes` to distinct axes of a tensor, and return them counted from the front."""
        options = range(rank) if among is None else among
        found = self.setting(
            "axes",
            lambda: self.spelled(self.draws.subset(options) if self.draws.chance(0.75) else options[-1:], rank),
            lambda axes: bool(axes) and self.are_axes(axes, rank) and all(axis % rank in options for axis in axes),
            required,
        )
        return None if found is None else [axis % rank for axis in found]

    def output_count(self, count: int) -> None:
        outputs = self.line.outputs
        if any(self.sketch.readers(name) for name in outputs[count:]):
            raise Misfit
        self.sketch.outputs = [name for name in self.sketch.outputs if name not in outputs[count:]]
        del outputs[count:]
        while len(outputs) < count:
            outputs.append(self.sketch.fresh_name(f"{outputs[0]}_"))


def resized(leaf: Leaf, shape: Shape, draws: Draws) -> Leaf:
    """Return a leaf in another shape. A constant of one number throughout keeps it, and so does a positive one."""
    if leaf.data is None:
        return replace(leaf, shape=shape, axes=leaf.axes if len(shape) == len(leaf.shape) else ())
    numbers = np.unique(leaf.data)
    if len(numbers) == 1 and (leaf.data.size > 1 or np.prod(shape) == 1 or draws.chance(0.3)):
        return leaf.holding(np.full(shape, numbers[0]))
    data = draws.data(leaf.element, shape)
    return leaf.holding(np.where(data == 0, 1, abs(data)) if (numbers > 0).all() else data)
