"""Says what to write where a formula has Python or numpy code in the place of an ONNX operator."""

from __future__ import annotations

from functools import cache

from onnx import defs

from workbench.graph import operators

NO_VALUE_YET = (
    "A pattern variable has no value until it is matched. Put the condition in a guard: `where=`. "
    "For max(x, 0) or a choice between elements, write op.Max(x, 0) or op.Where."
)
NO_DATA = (
    "A matched value has no numbers until the model runs, so comparing it gives a formula and not True or False. "
    "To get a constant's numbers, annotate its variable with `Scalar` or `Constant`."
)
#: The functions of numpy and math whose operator has another name.
_OPERATOR_FOR = {
    "absolute": "Abs",
    "fabs": "Abs",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
    "mean": "ReduceMean",
    "sum": "ReduceSum",
    "max": "ReduceMax",
    "min": "ReduceMin",
    "prod": "ReduceProd",
    "concatenate": "Concat",
    "dot": "MatMul",
    "T": "Transpose",
    "astype": "Cast",
    "expand_dims": "Unsqueeze",
}


def advice(function: str, operand: str) -> str:
    """Return a sentence that names the operator to write for a function of numpy or math."""
    spelled = {name.lower(): name for name in standard_operators()}
    name = _OPERATOR_FOR.get(function) or spelled.get(function.replace("arc", "a"))
    if name is None:
        return "Write it with ONNX's operators, such as op.Tanh(x), and with + - * / and **."
    spec = operators.signature("", name, defs.onnx_opset_version())
    more = spec is not None and (spec.schema.max_input > 1 or name == "Cast")
    return f"Write op.{name}({operand}{', ...' if more else ''})."


@cache
def standard_operators() -> frozenset[str]:
    return frozenset(schema.name for schema in defs.get_all_schemas() if not schema.domain)
