"""Makes up inputs: valid token ids, masks and indices, at several sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

from workbench.check.feeds import Feed
from workbench.errors import FeedError
from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import FLOATS, INTEGERS, Array, numpy_type
from workbench.graph.data.facts import Fact, from_type, show
from workbench.graph.data.sizes import Size
from workbench.graph.model import Model
from workbench.graph.nodes import Value

#: The most elements that are made up for one input.
MAX_ELEMENTS = 2**28
#: For each sample: the batch size, and the sizes to try for other axes until the model runs.
_SIZES = ((2, (7, 16, 32, 64, 224)), (3, (5, 24, 48, 96, 256)), (1, (4, 8, 32, 128)))
_PASSES_INDICES = operators.RESHAPES | {"Cast", "Identity", "Slice", "Transpose", "Expand", "Concat"}

Sizing = Callable[[str], int]


def sizing(inputs: Sequence[Value], batch: int, length: int, known: Feed | None = None, spread: int = 1) -> Sizing:
    """A size for each symbol: the one that `known` shows, else `batch` for a first axis, else about `length`."""
    chosen: dict[str, int] = {}
    for value in inputs:
        for size, found in zip(value.shape or (), getattr((known or {}).get(value.name), "shape", ())):
            if isinstance(size, Size):
                chosen[size.text] = found
    others = 0
    for value in sorted(inputs, key=lambda value: value.rank == 1):
        for axis, size in enumerate(value.shape or ()):
            for name in sorted(sizes.symbols(size) - chosen.keys()):
                is_batch = axis == 0 and value.rank != 1
                # Axes with different names get different sizes, or a rule that mixes them up would pass.
                if is_batch or name.startswith("?"):
                    chosen[name] = batch if is_batch else length
                else:
                    chosen[name], others = length + others * spread, others + 1
    return lambda name: chosen.get(name, length)


def _index_limit(value: Value) -> int | None:
    """The length of the shortest axis that this value indexes."""
    limits, todo = [], [value]
    for current in todo:
        if len(todo) >= 64:
            break
        for reader in current.readers:
            if reader.op in ("Gather", "GatherElements") and reader.operand(1) is current and reader.input.shape:
                limits.append(reader.input.shape[reader.attribute("axis")])
            elif reader.op in _PASSES_INDICES and reader.input is current:
                todo.append(reader.output)
    return min((limit for limit in limits if isinstance(limit, int)), default=None)


def is_mask(value: Value) -> bool:
    return "mask" in value.name.lower() and (value.rank or 0) > 1


def _padded_left(mask: Array) -> Array:
    mask = np.ones_like(mask)
    mask[0, ..., : mask.shape[-1] // 2] = 0
    return mask


def sample(value: Value, size_of: Sizing, number: int, length: int = 4, fact: Fact | None = None) -> Any:
    """Made-up data for a value. The sample's `number` seeds it; odd ones pad masks on the left."""
    fact = fact or value.fact
    if fact.container:
        kind = TypeProto.FromString(fact.container)
        if not (kind.HasField("sequence_type") or kind.HasField("optional_type")):
            raise FeedError(f"No feed can be made up for {value.name!r}, which is a {fact}. Pass one with feeds=.")
        inner = from_type(
            (kind.sequence_type if kind.HasField("sequence_type") else kind.optional_type).elem_type,
            value.name,
            lambda _: None,
        )
        items = [sample(value, size_of, number + index, length, inner) for index in range(3)]
        return items if kind.HasField("sequence_type") else items[0]
    if not fact.element:
        raise FeedError(f"No feed can be made up for {value.name!r}, whose type is unknown.")
    declared = fact.shape if fact.shape is not None else (2, 3, length)[-1 - number % 3 :]
    shape = tuple(max(sizes.evaluate(size, size_of), 0) for size in declared)
    if math.prod(shape) > MAX_ELEMENTS:
        raise FeedError(
            f"{value.name!r} has shape {show(shape)}, and feeds are made up only to {MAX_ELEMENTS:,} elements."
        )
    dtype, name = numpy_type(fact.element), value.name.lower()
    random = np.random.default_rng([number, *value.name.encode(errors="replace")])
    if fact.content is not None and None not in fact.content:
        return np.array([sizes.evaluate(item or 0, size_of) for item in fact.content], dtype).reshape(shape)
    if fact.element == TensorProto.STRING:
        return np.array(random.choice(["a", "b", "one two"], shape), object)
    if is_mask(value) and 0 not in shape:
        return _padded_left(np.ones(shape, dtype)) if number % 2 else np.ones(shape, dtype)
    if fact.element == TensorProto.BOOL:
        return np.asarray(random.random(shape) < 0.5 if math.prod(shape) > 1 else np.full(shape, number % 2 == 0))
    if fact.element not in INTEGERS:
        return np.asarray(random.standard_normal(shape, np.float32)).astype(
            dtype if fact.element in FLOATS else np.float32
        )
    limit = _index_limit(value)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (limit or shape[-1] or 1), shape).astype(dtype)
    if limit is None and "len" in name:
        return np.full(shape, length, dtype)
    if limit is None and math.prod(shape) == 1:
        return np.full(shape, (3, 2, 1)[number % 3], dtype)
    if limit is None and dtype.itemsize == 1:
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    return np.asarray(random.integers(0, limit or 4, shape), dtype)


def _completed(required: Sequence[Value], given: Feed, number: int, batch: int, length: int, spread: int) -> Feed:
    size_of = sizing(required, batch, length, given, spread)
    return {
        **{value.name: sample(value, size_of, number, length) for value in required if value.name not in given},
        **given,
    }


def _ladder(required: Sequence[Value], given: Feed, number: int) -> Iterator[Feed]:
    batch, lengths = _SIZES[number]
    missing = [value for value in required if value.name not in given]
    if any(sizes.static(value.shape) is None for value in missing):
        for length, spread in [(lengths[0], 1), *((length, 0) for length in lengths)]:
            yield _completed(required, given, number, batch, length, spread)
    feed = _completed(required, given, number, 1, lengths[0], 0)
    yield feed
    counts = [value.name for value in missing if value.element in INTEGERS and not is_mask(value)]
    if counts:
        for fill in (1, 0):
            yield {**feed, **{name: np.full_like(feed[name], fill) for name in counts}}


def _shortened(feed: Feed, required: Sequence[Value]) -> Feed | None:
    """A given feed at another size, with its masks padded on the left."""
    result = dict(feed)
    for value in required:
        data = feed.get(value.name)
        if isinstance(data, np.ndarray) and value.shape:
            cut = [
                slice(max(n - 1, 1)) if isinstance(size, Size) else slice(None)
                for size, n in zip(value.shape, data.shape)
            ]
            data = np.ascontiguousarray(data[tuple(cut)])
            result[value.name] = (
                _padded_left(data) if is_mask(value) and data.size and np.isin(data, (0, 1)).all() else data
            )
    arrays = (name for name in feed if isinstance(feed[name], np.ndarray))
    return None if all(np.array_equal(result[name], feed[name]) for name in arrays) else result


def candidates(model: Model, given: Sequence[Feed]) -> list[Iterator[Feed]]:
    """For each sample, feeds to try in turn until the model runs on one."""
    required = [value for value in model.main.inputs if value.initializer is None]
    if not given:
        count = 3 if any(value.rank is None for value in required) else 2 if required else 1
        return [_ladder(required, {}, number) for number in range(count)]
    shorter = _shortened(given[0], required) if len(given) == 1 else None
    return [_ladder(required, feed, number % 3) for number, feed in enumerate([*given, shorter] if shorter else given)]
