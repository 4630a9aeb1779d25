"""Rules for the operators that move blocks of pixels into the channels and back, and for a Conv between them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.inference.shapes.slices import FAR
from workbench.graph.nodes import UNKNOWN, Node, Value
from workbench.graph.operands import varies
from workbench.passes.conv_inputs import takes_permuted_channels
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Term, like, op


def _shapes_are(values: Sequence[Value], shapes: Sequence[sizes.Shape]) -> Blocker | bool:
    for value, shape in zip(values, shapes):
        if value.shape != shape:
            return Blocker(Kind.SHAPE, value.producer, f"the shape {show(shape)}", show(value.shape), value)
    return True


def is_image(x: Value, blocks: Value) -> bool:
    """Data of rank 4, which is cut into blocks of rank 6."""
    return x.rank == 4 and blocks.rank == 6 and varies(x)


def _block_size(blocks: Value, axis: int) -> int | Blocker:
    size = (blocks.shape or ())[axis]
    if isinstance(size, int) and size > 0:
        return size
    return Blocker(Kind.SHAPE, blocks.producer, "a static block size", show(blocks.shape), blocks)


@rule
def depth_to_space(x: Term, split: Term, join: Term) -> list[Rewrite]:
    """Fuse the Reshape, Transpose and Reshape of a pixel shuffle into DepthToSpace.

    The formulas are the operator's definition in its two modes: DCR, as in TensorFlow, and CRD, as in PyTorch. The rule
    holds back unless the shapes prove that the blocks are square and that batch, height and width stay apart.
    """
    blocks = op.Reshape(x, split).named("blocks")

    def fused(x: Value, blocks: Value, root: Value, mode: str | None) -> Term | Blocker:
        (n, depth, h, w), b = x.shape or (), _block_size(blocks, 2)
        if isinstance(b, Blocker):
            return b
        c = sizes.quotient(depth, b * b)
        cut = (n, c, b, b, h, w) if mode else (n, b, b, c, h, w)
        fits = _shapes_are([x, blocks, root], [(n, c * b * b, h, w), cut, (n, c, h * b, w * b)])
        return fits if isinstance(fits, Blocker) else op.DepthToSpace(x, blocksize=b, mode=mode)

    dcr = op.Reshape(op.Transpose(blocks, perm=[0, 3, 4, 1, 5, 2]), join)
    crd = op.Reshape(op.Transpose(blocks, perm=[0, 1, 4, 2, 5, 3]), join)
    return [
        Rewrite(dcr, lambda x, blocks, root: fused(x, blocks, root, None), only=is_image, exact=True),
        Rewrite(crd, lambda x, blocks, root: fused(x, blocks, root, "CRD"), only=is_image, exact=True),
    ]


@rule
def space_to_depth(x: Term, split: Term, join: Term) -> list[Rewrite]:
    """Fuse the Reshape, Transpose and Reshape that move blocks of pixels into the channels into SpaceToDepth.

    The first formula is the operator's definition. PyTorch's pixel unshuffle orders the channels differently, which the
    operator can do from opset 28 on. Before a Conv a Gather restores that order at any opset, and `gather_conv` then
    folds it into the weights. The rule holds back unless the shapes prove that square blocks tile the image.
    """
    blocks = op.Reshape(x, split).named("blocks")

    def tile_the_image(x: Value, blocks: Value, root: Value) -> Blocker | bool:
        (n, c, height, width), b = x.shape or (), _block_size(blocks, 3)
        if isinstance(b, Blocker):
            return b
        # If the block size does not divide a size, the Reshape loses elements and fails, as the operator does.
        h, w = sizes.quotient(height, b), sizes.quotient(width, b)
        return _shapes_are([blocks, root], [(n, c, h, b, w, b), (n, c * b * b, h, w)])

    def fused(x: Value, blocks: Value) -> Term:
        return op.SpaceToDepth(x, blocksize=_block_size(blocks, 3))

    def reordered(x: Value, blocks: Value, root: Value) -> Term:
        channels = (x.shape or ())[1]
        if channels == 1:
            return fused(x, blocks)
        if isinstance(channels, int) and isinstance(depth := (root.shape or ())[1], int) and _goes_to_conv(root):
            return op.Gather(fused(x, blocks), np.arange(depth).reshape(-1, channels).T.ravel(), axis=1)
        return op.SpaceToDepth(x, blocksize=_block_size(blocks, 3), mode="CRD")

    textbook = op.Reshape(op.Transpose(blocks, perm=[0, 3, 5, 1, 2, 4]), join)
    pytorch = op.Reshape(op.Transpose(blocks, perm=[0, 1, 3, 5, 2, 4]), join)
    return [
        Rewrite(textbook, fused, only=is_image, where=tile_the_image, exact=True),
        Rewrite(pytorch, reordered, only=is_image, where=tile_the_image, exact=True),
    ]


def _goes_to_conv(value: Value) -> bool:
    return value.uses == 1 and any(conv.input is value and takes_permuted_channels(conv) for conv in value.readers)


def _strided(piece: Value, block: int) -> tuple[Value, int] | None:
    """If the piece is `x[:, :, i::block, j::block]`, in one Slice or two, return x and `i * block + j`."""
    offsets: dict[int, int] = {}
    while len(offsets) < 2 and (node := piece.source("Slice")):
        piece = node.input
        starts, ends, axes, steps = found = [node.attribute(name) for name in ("starts", "ends", "axes", "steps")]
        if UNKNOWN in found or steps is None or piece.shape is None or piece.rank != 4:
            return None
        for start, end, axis, step in zip(starts, ends, axes or range(4), steps):
            size = piece.shape[axis]
            if end < (size if isinstance(size, int) else FAR):
                return None
            if axis >= 2 and axis not in offsets and step == block and 0 <= start < block:
                offsets[axis] = start
            elif (start, step) != (0, 1):
                return None
    return (piece, offsets[2] * block + offsets[3]) if len(offsets) == 2 else None


@rule
def slices_to_depth(pieces: Term) -> Rewrite:
    """Fuse the strided Slices and the Concat that move blocks of pixels into the channels into SpaceToDepth.

    The operator stacks `x[:, :, i::b, j::b]` for each row i and column j of a block. For another order, such as that of
    YOLO's Focus layer, a Gather follows, which `gather_conv` folds into the next Conv. The rule holds back unless each
    place in the block is taken once, from one tensor, and each Slice runs to the end of the image.
    """

    def are_strided(pieces: Sequence[Value]) -> bool:
        """A square number of Slices with steps."""
        slices = (piece.source("Slice") for piece in pieces)
        is_square = len(pieces) > 1 and math.isqrt(len(pieces)) ** 2 == len(pieces)
        return is_square and all(node and node.attribute("steps") not in (None, (1,)) for node in slices)

    def fused(pieces: Sequence[Value]) -> Term | Blocker:
        block, places = math.isqrt(len(pieces)), []
        for piece in pieces:
            if (found := _strided(piece, block)) is None:
                return Blocker(Kind.ATTRIBUTE, piece.producer, f"x[:, :, i::{block}, j::{block}]", "another Slice")
            places.append(found)
        x, order = places[0][0], [place for _, place in places]
        if any(source is not x for source, _ in places) or len(set(order)) < len(order):
            return Blocker(Kind.WIRING, None, "each place in the block once, from one tensor", f"the places {order}")
        stacked, channels = op.SpaceToDepth(x, blocksize=block), (x.shape or ())[1]
        if order == sorted(order):
            return stacked
        if not isinstance(channels, int):
            return Blocker(Kind.SHAPE, None, "a static number of channels, to put them in order", show(x.shape), x)
        return op.Gather(stacked, np.arange(len(order) * channels).reshape(len(order), -1)[order].ravel(), axis=1)

    return Rewrite(find=op.Concat(*pieces, axis=1), only=are_strided, replace=fused, exact=True)


@rule
def dilated_conv(x: Term, w: Term, block: Term, b: Term = ABSENT) -> Rewrite:
    """Turn a Conv between SpaceToDepth and DepthToSpace, as TensorFlow exports a dilated one, into a dilated Conv.

    With batch and channels swapped, SpaceToDepth makes a sample of every `block`-th pixel. Neighbours in that sample
    are `block` apart in the image, which is what a dilation means. Other passes then remove the Transposes, the Pad and
    the Slice around the new Conv. The rule holds back for a Conv with strides, or with a computed `auto_pad`.
    """

    def swapped(t: Term | Value) -> Term:
        return op.Transpose(t, perm=[1, 0, 2, 3])

    def visits_each_pixel(conv: Node) -> Blocker | bool:
        if set(strides := conv.attribute("strides") or [1]) != {1}:
            return Blocker(Kind.ATTRIBUTE, conv, "strides of 1", f"strides={list(strides)}")
        padding = conv.attribute("auto_pad")
        return padding in ("NOTSET", "VALID") or Blocker(Kind.ATTRIBUTE, conv, "explicit pads", f"auto_pad={padding!r}")

    def dilated(x: Value, conv: Node, block: int) -> Term:
        dilations = [block * step for step in conv.attribute("dilations") or (1, 1)]
        pads = [block * pad for pad in conv.attribute("pads") or ()]
        return swapped(like(conv, swapped(x), dilations=dilations, pads=pads or None))

    def same_order(stack: Node, root: Node) -> Blocker | bool:
        first, second = (node.attributes.get("mode", "DCR") for node in (stack, root))
        return first == second or Blocker(Kind.ATTRIBUTE, root, f"mode={first!r}", f"mode={second!r}")

    conv = op.Conv(swapped(op.SpaceToDepth(x, blocksize=block).named("stack")), w, b).named("conv")
    return Rewrite(op.DepthToSpace(swapped(conv), blocksize=block), dilated, where=[visits_each_pixel, same_order])
