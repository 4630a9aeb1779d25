"""Looks up operator schemas and defaults, and lists the families of operators that passes share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from onnx import AttributeProto, ModelProto, TensorProto, defs, helper, numpy_helper

#: Functions of one element of the first input. Further inputs are scalars.
ACTIVATIONS = frozenset(
    {"Celu", "Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Relu", "Selu", "Shrink"}
    | {"Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "ThresholdedRelu"}
)
#: The activations, and the other functions of one element that keep its type.
UNARY = ACTIVATIONS | (
    {"Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Cos", "Cosh", "Erf", "Exp"}
    | {"Floor", "Log", "Neg", "Not", "Reciprocal", "Round", "Sign", "Sin", "Sinh", "Sqrt", "Tan"}
)
#: Runtimes approximate these, and the last bit of a result may depend on the element's place in its tensor.
APPROXIMATED = (UNARY | {"Pow"}) - (
    {"Abs", "BitwiseNot", "Ceil", "Clip", "Floor", "LeakyRelu", "Neg", "Not", "Relu", "Round", "Sign"}
)
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
#: Functions of one element of each input, which broadcast against each other.
BROADCASTING = COMPARISONS | (
    {"Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Max", "Mean", "Min", "Mod", "Mul"}
    | {"Or", "Pow", "Sub", "Sum", "Where", "Xor"}
)
ELEMENTWISE = UNARY | BROADCASTING | {"Cast", "Identity"}
COMMUTATIVE = frozenset({"Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Xor"})
#: Operators that keep the elements in order and change only the shape.
RESHAPES = frozenset({"Flatten", "Reshape", "Squeeze", "Unsqueeze"})
REDUCTIONS = frozenset(
    {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin"}
    | {"ReduceProd", "ReduceSum", "ReduceSumSquare"}
)
RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
QUANTISERS = frozenset({"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"})

#: Attributes that took another name when they became inputs.
RENAMED = {("Pad", "constant_value"): "value", ("TopK", "K"): "k"}

#: The inputs that decide a size, an index or a branch, although they are not of an integer type alone.
_SIZING_INPUTS = {
    "Compress": ("condition",),
    "If": ("cond",),
    "Loop": ("cond",),
    "NonZero": ("X",),
    "OneHot": ("indices", "depth"),
    "Range": ("start", "limit", "delta"),
    "Resize": ("scales",),
    "Unique": ("X",),
    "Upsample": ("scales",),
}


@dataclass(frozen=True)
class Signature:
    """One version of an operator."""

    schema: defs.OpSchema
    since: int
    inputs: tuple[str, ...]
    #: The type variable, or the fixed type, of each input.
    input_types: tuple[str, ...]
    #: Each attribute's default, or None.
    defaults: dict[str, Any]

    def input_type(self, index: int) -> str:
        return self.input_types[min(index, len(self.input_types) - 1)]

    def attribute_type(self, name: str) -> Any:
        return AttributeProto.AttributeType.Value(str(self.schema.attributes[name].type).rpartition(".")[2])

    def allows(self, index: int, element: int) -> bool:
        kind = self.input_type(index)
        allowed = [c.allowed_type_strs for c in self.schema.type_constraints if c.type_param_str == kind]
        return f"tensor({TensorProto.DataType.Name(element).lower()})" in (allowed[0] if allowed else [kind])

    def sets_sizes(self, index: int) -> bool:
        """Return True if the elements of this input are sizes or indices, or decide a size or a branch."""
        return index in self._sizing_inputs

    @cached_property
    def _sizing_inputs(self) -> frozenset[int]:
        def is_index(index: int) -> bool:
            wide = self.allows(index, TensorProto.INT64) or self.allows(index, TensorProto.INT32)
            return wide and not self.allows(index, TensorProto.FLOAT) and not self.allows(index, TensorProto.INT8)

        named = _SIZING_INPUTS.get(self.schema.name, ())
        return frozenset(index for index, name in enumerate(self.inputs) if name in named or is_index(index))


@cache
def signature(domain: str, op_type: str, opset: int) -> Signature | None:
    """Return the version of an operator that an opset has, or None if it has none."""
    try:
        schema = defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None
    defaults = {
        name: decode(a.default_value) if a.default_value.type else None for name, a in schema.attributes.items()
    }
    names, types = tuple(i.name for i in schema.inputs), tuple(i.type_str for i in schema.inputs)
    return Signature(schema, schema.since_version, names, types, defaults)


def _versions(op: str) -> list[Signature]:
    """Return the versions of a standard operator, the newest first."""
    found: list[Signature] = []
    while version := signature("", op, found[-1].since - 1 if found else defs.onnx_opset_version()):
        found.append(version)
    return found


@cache
def first_signature(op: str) -> Signature | None:
    """Return the oldest version of a standard operator, or None if onnx does not specify the operator.

    onnxruntime runs some operators below that opset too, such as LayerNormalization, with the same defaults.
    """
    return next(reversed(_versions(op)), None)


@cache
def ever_attributes(op: str) -> frozenset[str]:
    """The names that are attributes of a standard operator at some opset, even if they are inputs at others."""
    renamed = {name for owner, name in RENAMED if owner == op}
    return frozenset(name for version in _versions(op) for name in version.defaults) | renamed


def decode(attribute: AttributeProto) -> Any:
    """An attribute as plain Python: numbers, text, tuples of them, or an array."""
    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(item.decode(errors="surrogateescape") if isinstance(item, bytes) else item for item in value)
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def standard(domain: str) -> str:
    """Return the domain, with "ai.onnx" normalised to ""."""
    return "" if domain == "ai.onnx" else domain


def qualified(domain: str, op_type: str) -> str:
    """The name that passes know an operator by. It has its domain in front, unless that is the standard one."""
    return f"{domain}.{op_type}" if standard(domain) else op_type


def sole_element(input_type: str) -> int:
    """The element type of an input that the specification fixes, as in "tensor(float)"; 0 for a type variable."""
    name = input_type.removeprefix("tensor(").removesuffix(")").upper()
    return TensorProto.DataType.Value(name) if input_type.startswith("tensor(") else 0


def opsets(model: ModelProto) -> dict[str, int]:
    """The version that a model imports of each domain."""
    return {standard(entry.domain): entry.version for entry in model.opset_import}
