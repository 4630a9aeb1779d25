"""Passes that fuse Adds, Transposes, Reshapes, Expands and scales into a MatMul or Gemm."""

from __future__ import annotations

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, Array, type_name
from workbench.graph.data.facts import show
from workbench.graph.nodes import Node, Value
from workbench.graph.operands import maker
from workbench.passes.cast_weights import cast_weights
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Constant, Term, either, like, op


@rule
def matmul_add(a: Term, b: Term, c: Term) -> Rewrite:
    """Fuse a product of two matrices and an Add into Gemm.

    Gemm computes `A @ B + C`. The product may also be a Gemm that has no C yet. The rule holds back for integers, and
    if the addend would broadcast the product to a larger shape, which Gemm cannot do.
    """

    def matrices(a: Value, b: Value) -> bool:
        """Two matrices, since Gemm takes no other rank."""
        return a.rank == b.rank == 2

    def addend_fits(product: Value, c: Value) -> Blocker | bool:
        if product.element not in FLOATS:
            return Blocker(Kind.DTYPE, product.producer, "floats", type_name(product.element))
        if not sizes.fits(c.shape, product.shape):
            return Blocker(Kind.SHAPE, None, f"an addend that broadcasts to {show(product.shape)}", show(c.shape), c)
        return True

    def fused(a: Value, b: Value, c: Value, product: Value) -> Term:
        gemm = product.source("Gemm")
        return like(gemm, a, b, c, beta=None) if gemm else op.Gemm(a, b, c)

    spellings = [kind(a, b).named("product") + c for kind in (op.MatMul, op.Gemm)]
    return Rewrite(find=spellings, only=matrices, where=addend_fits, replace=fused)


@rule
def transpose_gemm(a: Term, b: Term) -> Rewrite:
    """Fold the Transpose of a matrix into the Gemm that reads it. A MatMul of two matrices becomes a Gemm for that.

    `transA` and `transB` swap the two axes, as the Transpose did. Operands of another rank, and integers, are left
    alone.
    """

    def folded(a: Value, b: Value, root: Node) -> Term:
        turned = {"transA": root.operands[0] is not a, "transB": root.operands[1] is not b}
        flags = {name: int(not root.attribute(name)) for name in turned if turned[name]}
        return like(root, a, b, **flags) if root.op == "Gemm" else op.Gemm(a, b, **flags)

    product, (at, bt) = op.one_of("Gemm", "MatMul"), (op.Transpose(t, perm=[1, 0]).shared() for t in (a, b))
    spellings = either(product(at, either(bt, b), ...), product(a, bt, ...))
    return Rewrite(spellings.where(lambda y, a, b: a.rank == b.rank == 2 and y.element in FLOATS), folded)


@rule
def unflatten_matmul(x: Term, w: Term, flat: Term, shape: Term, c: Term = ABSENT) -> Rewrite:
    """Remove the Reshapes that flatten the leading axes before a matrix product and restore them after it.

    MatMul handles leading axes itself. The rule holds back unless the first Reshape keeps the last axis and the second
    restores the others.
    """

    def restores(x: Value, w: Value, c: Value | None, rows: Value, root: Value) -> bool:
        """A first Reshape that keeps the last axis, and a second that restores the others."""
        if not (x.shape and w.shape and rows.shape and root.shape) or (rows.rank, w.rank) != (2, 2):
            return False
        return (
            rows.shape[1] == x.shape[-1]
            and root.shape == (*x.shape[:-1], w.shape[1])
            and (c is None or c.shape == w.shape[1:])
        )

    def unflattened(x: Value, w: Value, c: Value | None) -> Term:
        return op.MatMul(x, w) if c is None else op.MatMul(x, w) + c

    rows = op.Reshape(x, flat).shared().named("rows")
    product = either(op.Gemm(rows, w, c, transA=0, transB=0, alpha=1.0, beta=1.0), op.MatMul(rows, w))
    return Rewrite(find=op.Reshape(product, shape), only=restores, replace=unflattened)


@rule
def scale_matmul(x: Term, w: Constant, k: Constant, b: Constant = ABSENT) -> Rewrite:
    """Fold a Mul by a per-column constant into the weights and bias of the MatMul before it.

    Each column of the product is linear in its own weights. It holds back where other nodes share the weights, which
    would then be stored twice.
    """

    def each_column(product: Value, w: Array, k: Array, b: Array | None) -> Blocker | bool:
        odd = [part for part in (k, b) if part is not None and not sizes.fits(part.shape, w.shape[-1:])]
        if w.ndim != 2 or odd:
            return Blocker(Kind.SHAPE, None, "a weight matrix, and one number per column", show([*odd, w][0].shape))
        weights = maker(product).operands[1]
        return weights.uses == 1 or Blocker(
            Kind.GUARD, None, "weights that no other node reads", "shared ones", weights
        )

    def fold(x: Value, w: Array, k: Array, b: Array | None) -> Term | Blocker:
        factor = k.astype(np.float64)
        with np.errstate(all="ignore"):
            folded = cast_weights(w * factor, None if b is None else b * factor, x.element, None)
        if isinstance(folded, Blocker):
            return folded
        return op.MatMul(x, folded[0]) if b is None else op.MatMul(x, folded[0]) + folded[1]

    return Rewrite(find=(op.MatMul(x, w).named("product") + b) * k, where=each_column, replace=fold)


@rule
def matmul_broadcast(x: Term, other: Term) -> list[Rewrite]:
    """Skip an Expand that repeats a matrix for a MatMul, which broadcasts over the leading axes by itself.

    Hugging Face models repeat the frequencies of a rotary embedding in that way. The rule holds back unless the other
    operand gives the result its full shape.
    """

    def is_needless(y: Value, wide: Value, x: Value, other: Value) -> bool:
        """Matrices that are only repeated, as often as the other operand has one."""
        if not (x.shape and wide.shape and other.shape and y.shape) or min(len(x.shape), len(other.shape)) < 2:
            return False
        return x.shape[-2:] == wide.shape[-2:] and sizes.broadcast(x.shape[:-2], other.shape[:-2]) == y.shape[:-2]

    wide = op.Expand(x, ...).shared().named("wide")
    return [
        Rewrite((wide @ other).where(is_needless), x @ other),
        Rewrite((other @ wide).where(is_needless), other @ x),
    ]
