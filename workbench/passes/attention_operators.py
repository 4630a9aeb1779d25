"""The operators that the attention passes look for, and whether a model may use one."""

from __future__ import annotations

from workbench.graph import operators
from workbench.rules.protocol import Context, Target

ATTENTIONS = ("Attention", "com.microsoft.MultiHeadAttention")
ROTARIES = ("RotaryEmbedding", "com.microsoft.RotaryEmbedding")
#: The operators with which exporters repeat attention heads.
REPEATING = ("Expand", "Tile", *operators.RESHAPES)


def has_attention(context: Context) -> bool:
    """Return True if the opset or the target has an attention operator."""
    return context.model.opset >= 23 or context.target is Target.ONNXRUNTIME
