"""Defines the fact, which is what is known about a value without running the model."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import NamedTuple

from onnx import TensorProto, TypeProto

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import INTEGERS, type_name
from workbench.graph.data.sizes import Dim, Shape, Size
from workbench.graph.data.tensors import SMALL, Tensor

#: The types whose elements are followed through the graph.
COUNTING = INTEGERS | {TensorProto.BOOL}
_NO_NAME = frozenset({"", "?", "*", "-1", "None", "unk", "unknown", "dynamic"})


class Fact(NamedTuple):
    """A value's type, shape and known elements. Each field holds for every input on which the model runs."""

    element: int = 0
    shape: Shape | None = None
    #: The elements of a small integer tensor, in order; None stands for one that is not known.
    content: tuple[Dim | None, ...] | None = None
    #: The data, where the value is a constant.
    tensor: Tensor | None = None
    #: The serialised type of a sequence, map or optional.
    container: bytes | None = None
    #: Whether it is computed from constants alone, by operators that may be folded.
    fixed: bool = False

    @property
    def is_symbolic(self) -> bool:
        """Whether every element is known, and some depend on run-time sizes."""
        return self.content is not None and None not in self.content and Size in map(type, self.content)

    def __str__(self) -> str:
        if self.container:
            return str(TypeProto.FromString(self.container).WhichOneof("value")).removesuffix("_type")
        return (type_name(self.element) if self.element else "?") + ("" if self.shape is None else show(self.shape))


def show(shape: Shape | None) -> str:
    """A shape for people to read, with a question mark for each size that has no short name."""
    if shape is None:
        return "an unknown shape"
    return "[" + ",".join(str(size) if sizes.has_short_name(size) else "?" for size in shape) + "]"


def constant_fact(tensor: Tensor) -> Fact:
    followed = tensor.element in COUNTING and tensor.size <= SMALL
    return Fact(
        tensor.element, tensor.shape, tuple(map(int, tensor.array.flat)) if followed else None, tensor, None, True
    )


def from_type(declared: TypeProto, owner: str, named: Callable[[str], Dim | None]) -> Fact:
    """Return the fact that a declared type states.

    `named` gives the size for an axis name. Other axes get unknown sizes that are named after `owner`.
    """
    kind = declared.WhichOneof("value")
    if kind != "tensor_type":
        return Fact(container=declared.SerializeToString() if kind else None)
    tensor = declared.tensor_type
    if not tensor.HasField("shape"):
        return Fact(tensor.elem_type)
    shape: list[Dim] = []
    for axis, dim in enumerate(tensor.shape.dim):
        size = dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else named(dim.dim_param)
        shape.append(sizes.unknown(owner, axis) if size is None else size)
    return Fact(tensor.elem_type, tuple(shape))


def input_fact(declared: TypeProto, name: str, unrelated: Container[str] = ()) -> Fact:
    """The fact of a model input. Axes of one name have one size, as the specification has it."""
    return from_type(declared, name, lambda axis: None if axis in _NO_NAME or axis in unrelated else sizes.symbol(axis))


def to_type(fact: Fact, with_shape: bool = True) -> TypeProto:
    if fact.container:
        return TypeProto.FromString(fact.container)
    result = TypeProto()
    if fact.element:
        result.tensor_type.elem_type = fact.element
    if fact.element and with_shape and fact.shape is not None:
        result.tensor_type.shape.SetInParent()
        for size in fact.shape:
            if isinstance(size, Size):
                result.tensor_type.shape.dim.add(dim_param=size.text)
            else:
                result.tensor_type.shape.dim.add(dim_value=size)
    return result


def merged(a: Fact, b: Fact, owner: str) -> Fact:
    """Return the fact of a value that may be either of two, such as an output of an If."""
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(x if x == y else sizes.unknown(owner, axis) for axis, (x, y) in enumerate(zip(a.shape, b.shape)))
    container = a.container if a.container == b.container else shapeless(a.container or b.container)
    return Fact(a.element or b.element, shape, container=container)


def shapeless(container: bytes | None) -> bytes | None:
    """Return the type of a sequence, map or optional without the shape of the tensors in it."""
    if container is None:
        return None
    outer = inner = TypeProto.FromString(container)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        inner = inner.map_type.value_type if kind == "map_type" else getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return outer.SerializeToString()
