"""Makes up ordinary data for one input: valid token ids, masks, positions and normal draws."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

from workbench.check.feeds.inputs import Bound, Input
from workbench.errors import FeedError
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import NATIVE, Array, numpy_type
from workbench.graph.data.facts import from_type, show

#: The most elements that are made up for one input.
MAX_ELEMENTS = 2**28
#: A float input with at most this many elements that goes into a size is taken for a factor, such as a speed.
_FACTORS = 4
_STRINGS = ("One two", "a", "B", "b", "one two")
#: What each sample gives to an input that is a bound of a Range or a Slice, so that the result is not empty.
_BOUNDS = {Bound.START: (1, 0, 2), Bound.END: (6, 4, 5), Bound.STEP: (2, 1, 1)}


def is_size_factor(described: Input, data: Array) -> bool:
    return described.sets_size and data.size <= _FACTORS


def padded_left(mask: Array) -> Array:
    mask = np.ones_like(mask)
    mask[0, ..., : mask.shape[-1] // 2] = 0
    return mask


def padded_right(mask: Array) -> Array:
    return np.ascontiguousarray(padded_left(mask)[..., ::-1])


def sample(described: Input, size_of: Callable[[str], int], number: int, length: int = 4) -> Any:
    """Make up data for an input. `number` is the seed; odd numbers pad masks on the left and clear flags."""
    fact = described.fact
    if fact.container:
        return _container(described, size_of, number, length)
    if not fact.element:
        raise FeedError(f"No feed can be made up for {described.name!r}, whose type is unknown.")
    declared = fact.shape if fact.shape is not None else (2, 3, length)[-1 - number % 3 :]
    shape = tuple(max(sizes.evaluate(size, size_of), 0) for size in declared)
    if math.prod(shape) > MAX_ELEMENTS:
        raise FeedError(
            f"{described.name!r} has shape {show(shape)}, and feeds are made up only to {MAX_ELEMENTS:,} elements."
        )
    dtype = numpy_type(fact.element)
    random = np.random.default_rng([number, *described.name.encode(errors="replace")])
    if fact.content is not None and None not in fact.content:
        return np.array([sizes.evaluate(item or 0, size_of) for item in fact.content], dtype).reshape(shape)
    if fact.element == TensorProto.STRING:
        return np.resize(np.roll(np.array(_STRINGS, object), -number), shape)
    if described.bound and "len" not in described.name.lower():
        return np.full(shape, _BOUNDS[described.bound][number % 3], dtype)
    if described.is_integer and not described.is_mask:
        return np.asarray(_integers(described, shape, random, number, length)).astype(dtype)
    dtype = dtype if fact.element in NATIVE else np.dtype(np.float32)
    if described.is_mask and 0 not in shape:
        return padded_left(np.ones(shape, dtype)) if number % 2 else np.ones(shape, dtype)
    if fact.element == TensorProto.BOOL:
        return np.asarray(random.random(shape) < 0.5 if math.prod(shape) > 1 else np.full(shape, number % 2 == 0))
    draws = np.asarray(random.standard_normal(shape, np.float32))
    if is_size_factor(described, draws):
        return np.full(shape, (1, 1.5, 2)[number % 3], dtype)
    # Where the data decides how long the output is, as in speech, tame values keep the run short.
    return np.asarray(draws * 0.1 if described.sets_size else draws).astype(dtype)


def _container(described: Input, size_of: Callable[[str], int], number: int, length: int) -> Any:
    kind = TypeProto.FromString(described.fact.container or b"")
    is_sequence = kind.HasField("sequence_type")
    if not (is_sequence or kind.HasField("optional_type")):
        raise FeedError(
            f"No feed can be made up for {described.name!r}, which is a {described.fact}. Pass one with feeds=."
        )
    inner = from_type((kind.sequence_type if is_sequence else kind.optional_type).elem_type, "", lambda _: None)
    items = [sample(replace(described, fact=inner), size_of, number + index, length) for index in range(3)]
    return items if is_sequence else items[0]


def _integers(described: Input, shape: tuple[int, ...], random: np.random.Generator, number: int, length: int) -> Any:
    name, limit, dtype = described.name.lower(), described.limit, numpy_type(described.fact.element)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (limit or shape[-1] or 1), shape)
    if limit is not None:
        return random.integers(0, limit or 1, shape)
    if "len" in name:
        return np.full(shape, length)
    if math.prod(shape) == 1:
        return np.full(shape, (3, 2, 1)[number % 3])
    if dtype.itemsize == 1:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.integers(0, 4, shape)
