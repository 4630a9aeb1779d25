"""Defines the sketch: a small graph in a form that is cheap to copy and to change, and that turns into a model."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    checker,
    helper,
    numpy_helper,
    shape_inference,
)

from workbench.graph import operators
from workbench.graph.data.dtypes import Array, element_type, numpy_type
from workbench.graph.data.facts import Fact, to_type
from workbench.graph.from_proto import nested_protos
from workbench.rules.protocol import Target

Shape = tuple[int, ...]


class Misfit(Exception):
    """The parts of a sketch do not make a graph that the specification allows."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """An input or a constant. One that has data and is fed as well is an initializer that callers may override."""

    element: int
    shape: Shape
    data: Array | None = None
    is_fed: bool = True
    #: The name of each dynamic axis, and "" for a static one. `shape` has the sizes of the first feed.
    axes: tuple[str, ...] = ()

    @staticmethod
    def constant(data: Any) -> Leaf:
        data = np.asarray(data)
        return Leaf(element_type(data.dtype), data.shape, data, False)

    @cached_property
    def tensor(self) -> TensorProto:
        assert self.data is not None
        return numpy_helper.from_array(self.data)

    def holding(self, data: Any) -> Leaf:
        """Return this leaf with other data, which is cast to its type."""
        with np.errstate(all="ignore"):
            data = np.asarray(data).astype(numpy_type(self.element))
        return replace(self, shape=data.shape, data=data)

    def as_type(self, element: int) -> Leaf:
        leaf = replace(self, element=element)
        if self.data is None:
            return leaf
        kind = numpy_type(element).kind
        # Away from zero, so that a divisor of 0.5 stays a divisor.
        whole = np.sign(self.data * 1.0) * np.ceil(np.abs(np.clip(self.data * 1.0, -127, 127)))
        return leaf.holding(abs(whole) if kind == "u" else whole if kind == "i" else self.data)


@dataclass(eq=False)
class Line:
    """One node. An omitted input or output is ""."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The opset and the operands that its settings were last fitted to. It is None for a line that has no settings yet.
    fitted: tuple[Any, ...] | None = None
    #: The facts of its inputs and of its outputs at that time.
    given: tuple[Fact, ...] = ()
    results: tuple[Fact, ...] = ()

    def copy(self) -> Line:
        return replace(self, inputs=list(self.inputs), outputs=list(self.outputs), attributes=dict(self.attributes))

    def signature(self, opset: int) -> operators.Signature | None:
        return None if "." in self.op else operators.signature("", self.op, opset)

    @property
    def reads(self) -> list[str]:
        """The inputs, and every name that its bodies use."""
        bodies = [body for body in self.attributes.values() if isinstance(body, GraphProto)]
        inner = [name for body in bodies for node in nested_protos(body.node) for name in node.input]
        return [name for name in (*self.inputs, *inner, *(i.name for body in bodies for i in body.output)) if name]

    def to_proto(self, opset: int) -> NodeProto:
        domain, _, op_type = self.op.rpartition(".")
        node = NodeProto(op_type=op_type, domain=domain or None, input=self.inputs, output=self.outputs)
        spec = self.signature(opset)
        for name, value in sorted(self.attributes.items()):
            is_list = isinstance(value, tuple) and spec is not None and name in spec.defaults
            kind = spec.attribute_type(name) if spec and is_list else None
            setting = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            node.attribute.append(helper.make_attribute(name, setting, attr_type=kind))
        return node


@cache
def _ir_version(opset: int) -> int:
    return max(helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True), 7)


@dataclass(eq=False)
class Sketch:
    opset: int
    lines: list[Line] = field(default_factory=list)
    leaves: dict[str, Leaf] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    target: Target = Target.ONNX
    functions: tuple[FunctionProto, ...] = ()
    #: What an example declared for its outputs. It serves where inference finds no rank.
    declared: dict[str, Fact] = field(default_factory=dict)

    def copy(self) -> Sketch:
        lines = [line.copy() for line in self.lines]
        return replace(self, lines=lines, leaves=dict(self.leaves), outputs=list(self.outputs))

    def producer(self, name: str) -> Line | None:
        return next((line for line in self.lines if name in line.outputs), None)

    def readers(self, name: str) -> list[Line]:
        return [line for line in self.lines if name in line.inputs]

    def fact(self, name: str) -> Fact:
        """Return a value's type, and its shape on the first feed."""
        if leaf := self.leaves.get(name):
            return Fact(leaf.element, leaf.shape)
        line = self.producer(name) if name else None
        return dict(zip(line.outputs, line.results)).get(name, Fact()) if line else Fact()

    def fresh_name(self, stem: str, reserved: Iterable[str] = ()) -> str:
        used = {*reserved, *self.leaves, *(name for line in self.lines for name in (*line.inputs, *line.outputs))}
        names = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in used)

    def add(self, stem: str, leaf: Leaf) -> str:
        name = self.fresh_name(stem)
        self.leaves[name] = leaf
        return name

    def rename(self, old: str, new: str) -> None:
        """Let everything that uses one value use another."""
        for line in self.lines:
            line.inputs = [new if name == old else name for name in line.inputs]
        self.outputs = list(dict.fromkeys(new if name == old else name for name in self.outputs))

    def prune(self) -> None:
        """Remove the lines that no output needs."""
        needed, kept = set(self.outputs), []
        for line in reversed(self.lines):
            if needed.intersection(line.outputs):
                needed.update(line.reads)
                kept.append(line)
        self.lines = kept[::-1]

    def is_setting(self, name: str) -> bool:
        """Return True if a node reads the value as sizes, axes or indices."""
        specs = ((line, line.signature(self.opset)) for line in self.readers(name))
        return any(spec and spec.sets_sizes(line.inputs.index(name)) for line, spec in specs)

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each dynamic axis on the first feed."""
        sizes: dict[str, int] = {}
        for leaf in self.leaves.values():
            list(_dimensions(leaf, sizes))
        return sizes

    def to_model(self) -> ModelProto:
        """Return the model. Raise Misfit unless onnx's checker and its strict inference accept it."""
        model, sizes = ModelProto(ir_version=_ir_version(self.opset), functions=self.functions), dict[str, int]()
        graph = model.graph
        graph.name = "g"
        graph.node.extend(line.to_proto(self.opset) for line in self.lines)
        domains = {node.domain for node in nested_protos(graph.node)} - {"", "ai.onnx"}
        model.opset_import.add(domain="", version=self.opset)
        model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))
        for name, leaf in self.leaves.items():
            if leaf.is_fed:
                graph.input.append(helper.make_tensor_value_info(name, leaf.element, list(_dimensions(leaf, sizes))))
            if leaf.data is not None:
                graph.initializer.append(leaf.tensor)
                graph.initializer[-1].name = name
        for name in self.outputs:
            graph.output.add(name=name)
        try:
            inferred = shape_inference.infer_shapes(model, check_type=True, strict_mode=True, data_prop=True).graph
            self._declare_outputs(graph, inferred, sizes)
            checker.check_model(model)
        except (checker.ValidationError, shape_inference.InferenceError, ValueError) as error:
            raise Misfit(str(error)) from None
        return model

    def _declare_outputs(self, graph: GraphProto, inferred: GraphProto, sizes: dict[str, int]) -> None:
        types = {info.name: info.type for info in (*inferred.output, *inferred.value_info) if info.HasField("type")}
        # onnx infers sizes from the data of an initializer, even if callers may override it.
        may_change = any(
            leaf.is_fed and leaf.data is not None and self.is_setting(n) for n, leaf in self.leaves.items()
        )
        for info in graph.output:
            known = types.get(info.name)
            is_inferred = known is not None and known.tensor_type.HasField("shape")
            own = self.fact(info.name)
            own = own if own.shape is not None else self.declared.get(info.name, own)
            info.type.CopyFrom(known if known is not None and is_inferred else to_type(own))
            if known is not None and known.tensor_type.elem_type:
                info.type.tensor_type.elem_type = known.tensor_type.elem_type
            for dim in info.type.tensor_type.shape.dim:
                if may_change or not is_inferred or (dim.dim_param and dim.dim_param not in sizes):
                    dim.Clear()


def _dimensions(leaf: Leaf, sizes: dict[str, int]) -> Iterator[int | str]:
    """Yield what to declare for each axis, and note the sizes of the dynamic ones. One name has one size."""
    for size, name in itertools.zip_longest(leaf.shape, leaf.axes[: len(leaf.shape)] if leaf.data is None else ()):
        if name and sizes.setdefault(name, size) != size:
            name = f"{name}{size}"
            sizes[name] = size
        yield name or size
