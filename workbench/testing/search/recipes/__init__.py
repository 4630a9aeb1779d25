"""For each operator, the operands and settings that the specification allows, and how to draw some.

A recipe keeps what fits and draws the rest, so it serves both to make a node and to repair one. An operator without a
recipe gets operands of one shape, and only those attributes whose range is known from their name or type.
"""

from __future__ import annotations

from onnx import AttributeProto

from workbench.testing.search.recipes import elementwise, layers, layout
from workbench.testing.search.slots import Slots

RECIPES = {**elementwise.RECIPES, **layout.RECIPES, **layers.RECIPES}

_FLAGS = frozenset(
    {"allowzero", "ceil_mode", "count_include_pad", "detect_negative", "detect_positive", "exclusive", "is_causal"}
    | {"keepdims", "largest", "noop_with_empty_axes", "reverse", "select_last_index", "upper"}
)
#: The float attributes that may be negative. The others stay positive.
_SIGNED = frozenset({"Elu", "Gemm", "HardSigmoid", "LeakyRelu", "Swish", "ThresholdedRelu"})
_LEFT_ALONE = frozenset({"high", "low", "max", "min", "momentum", "ratio", "seed", "value", "extrapolation_value"})


def apply_recipe(slots: Slots) -> None:
    _plain_attributes(slots)
    if slots.op in RECIPES:
        RECIPES[slots.op](slots)
    elif slots.is_new and slots.spec.schema.min_input:
        shape = slots.data()
        for index in range(1, max(slots.spec.schema.min_input, len(slots.line.inputs))):
            slots.tensor(index, shape, lambda _: True)


def _plain_attributes(slots: Slots) -> None:
    draws = slots.draws
    for name in slots.spec.defaults:
        if name in _FLAGS:
            slots.one_of(name, (0, 1))
        elif slots.spec.attribute_type(name) == AttributeProto.FLOAT and name not in _LEFT_ALONE:
            if name == "epsilon":
                slots.setting(name, lambda: draws.choice((1e-6, 1e-3, 0.1, 0.5)), lambda value: value >= 0)
            else:
                slots.setting(name, lambda: draws.number(1), lambda value: value > 0 or slots.op in _SIGNED)
