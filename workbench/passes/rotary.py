"""The rule that fuses a rotary position embedding into the RotaryEmbedding operator, and its guards."""

from __future__ import annotations

from typing import Any

from workbench.graph.data import sizes
from workbench.graph.data.facts import show
from workbench.graph.nodes import Value
from workbench.passes.rotations import Rotation
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.guards import Guard
from workbench.rules.protocol import Context
from workbench.rules.rewrite import Rewrite, rule
from workbench.rules.terms import ABSENT, Operand, Term, either, op


def tables_and_data_are_not_swapped(pair: Value, **matched: Any) -> bool:
    """The data and the tables in their own places, since a product matches in both orders."""
    rotation = Rotation.among(pair, matched)
    data, table = rotation.data.shape, rotation.cos.shape
    is_smaller = data != table and sizes.fits(data, table)
    if rotation.swap or rotation.a is rotation.b:
        return rotation.head() is not None
    return rotation.head() is not None or not (is_smaller or rotation.swapped.head())


def heads_are_static(pair: Value, **matched: Any) -> Blocker | bool:
    expected = "halves or neighbours of a static size, in a tensor of rank 3 or 4"
    return Rotation.among(pair, matched).is_known or Blocker(
        Kind.SHAPE, pair.producer, expected, show(pair.shape), pair
    )


def pairs_are_from_one_head(pair: Value, a: Value, b: Value, **matched: Any) -> Blocker | bool:
    rotation = Rotation.among(pair, matched, a=a, b=b)
    if not rotation.is_known or rotation.head() is not None:
        return True
    which = "the even and the odd elements" if rotation.is_interleaved else "the first and the second half"
    whole = repr(rotation.x.name) if rotation.x else "one tensor"
    return Blocker(Kind.WIRING, pair.producer, f"{which} of {whole}", f"{a.name!r} and {b.name!r}")


def tables_suit_all_heads(pair: Value, **matched: Any) -> Blocker | bool:
    rotation = Rotation.among(pair, matched)
    for table in (rotation.cos, rotation.sin) if rotation.is_known else ():
        if not rotation.fits(table):
            expected = f"a table that all heads share, and that fits {show(rotation.data.shape)}"
            return Blocker(Kind.SHAPE, table.producer, expected, show(table.shape), table)
    return True


def pairs_share_an_angle(pair: Value, **matched: Any) -> Blocker | bool:
    rotation = Rotation.among(pair, matched)
    for table in (rotation.cos, rotation.sin) if rotation.is_known else ():
        if rotation.fits(table) and not rotation.has_one_number_per_pair(table):
            which = "neighbours" if rotation.is_interleaved else "halves"
            relation = "opposite" if rotation.swap and table is rotation.sin else "equal"
            found = f"no proof of that for {table.name!r}"
            return Blocker(Kind.GUARD, table.producer, f"a table whose {which} are {relation}", found, table)
    return True


_GUARDS: list[Guard] = [heads_are_static, pairs_are_from_one_head, tables_suit_all_heads, pairs_share_an_angle]


def _rewrite(spellings: list[Term], backward: bool = False) -> Rewrite:
    def standard(pair: Value, **matched: Any) -> Operand:
        return Rotation.among(pair, matched).fused(backward, contributed=False)

    def contributed(pair: Value, context: Context, **matched: Any) -> Operand:
        return Rotation.among(pair, matched).fused(backward, contributed=context.model.opset < 23)

    return Rewrite(
        spellings, standard, where=_GUARDS, only=tables_and_data_are_not_swapped, onnxruntime=contributed, opset=23
    )


@rule
def rotary(x: Term, a: Term, b: Term, cos: Term, sin: Term, axis: Term, rest: Term = ABSENT) -> list[Rewrite]:
    """Fuse the rotation of each pair of a head's elements by its position's angle into RotaryEmbedding.

    A pair has one element from each half of the head, or two neighbours, and the end of the head may stay as it is.
    The operator takes one cosine and one sine for each pair. So the rule holds back unless it can prove that a table
    of the full width has the same number in both places, and if the tables differ between heads. Below opset 23,
    `target="onnxruntime"` uses that runtime's own operator.
    """
    # a and b are the halves of x. The guards prove that, whether Slice, Split or Gather takes them.
    textbook = x * cos + op.Concat(-b, a, axis=axis).named("pair") * sin

    def pair(first: Term, second: Term) -> Term:
        """torch.cat, or torch.stack, which makes neighbours of the two."""
        parts = (either(op.Unsqueeze(part), part) for part in (first, second))
        return op.Concat(*parts, axis=axis).named("pair")

    def flattened(stack: Term) -> Term:
        return either(op.Reshape(stack), stack).named("flat")

    def partial(turned: Term, flat: Term) -> Term:
        """GPT-NeoX, GPT-J and Phi rotate only the start of each head."""
        return either(op.Concat(flat, rest, axis=-1), turned)

    def products(first: Term, second: Term) -> list[Term]:
        both = pair(first, second)
        return [partial(both, flattened(both)), op.Concat(first, second, rest, axis=-1).named("pair")]

    # Hugging Face's rotate_half and rotate_every_two.
    turned = x * cos + flattened(pair(either(-b, b * -1), a)) * sin
    # Others keep the minus sign in the table.
    signed = x * cos + flattened(pair(b, a)).named("swap") * sin
    # Meta's Llama and gpt-fast multiply the complex numbers out, and nanoGPT's kin turn the other way.
    forward = products(a * cos - b * sin, b * cos + a * sin)
    backward = products(a * cos + b * sin, either(b * cos - a * sin, b * cos + a * (-sin).shared()))
    return [
        _rewrite([textbook, partial(turned, turned), partial(signed, signed), *forward]),
        _rewrite(backward, backward=True),
    ]
