"""The rule that takes a Softmax out of the Flatten and Reshape that onnx's version converter puts around it."""

from __future__ import annotations

from workbench.graph.nodes import Value
from workbench.graph.operands import maker
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import Term, either, like, op


@rule
def unflatten_softmax(x: Term, rows_shape: Term, shape: Term) -> Rewrite:
    """Remove the Flatten before a Softmax or LogSoftmax over rows, and the Reshape that restores the shape after it.

    Each row of the flattened matrix is one run of the last axis, so the operator can take that axis itself. The rule
    holds back if a row spans several axes, or if the Reshape gives another shape than the input had.
    """

    def last_axis_only(x: Value, rows: Value, soft: Value, root: Value) -> bool:
        """Rows that are the last axis, and a Reshape back to the first shape."""
        if not x.shape or rows.rank != 2 or not rows.shape:
            return False
        return rows.shape[1] == x.shape[-1] and maker(soft).attribute("axis") == 1 and root.shape == x.shape

    def unflattened(x: Value, soft: Value) -> Term:
        return like(maker(soft), x, axis=(x.rank or 0) - 1)

    rows = either(op.Flatten(x), op.Reshape(x, rows_shape)).named("rows")
    spellings = [op.Reshape(kind(rows).named("soft"), shape) for kind in (op.Softmax, op.LogSoftmax)]
    return Rewrite(find=spellings, only=last_axis_only, replace=unflattened, exact=True)
