"""Makes the feeds for a whole model: a few samples that it runs on, and probes that look for a difference."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from workbench.check import flow
from workbench.check.feeds import variations
from workbench.check.feeds.constraints import constraints_of
from workbench.check.feeds.given import ready_to_run
from workbench.check.feeds.inputs import Input, describe_inputs
from workbench.check.feeds.limits import LONGEST, changed_limits, size_limits, thresholds
from workbench.check.feeds.samples import is_size_factor, padded_left, padded_right, sample
from workbench.check.feeds.sizing import Sizes, reaching, size_ladder, size_lookup, sizes_in, solve, wished_sizes
from workbench.check.feeds.variations import Feed, Probe
from workbench.check.verdict import Clues, SizeLimit
from workbench.errors import FeedError
from workbench.graph.data import sizes
from workbench.graph.model import Model

#: The batch size and the first length of each sample.
_SAMPLES = ((2, 7), (3, 5), (1, 4))
#: The same where the data decides how long the output is, as in speech, so that a run costs far more than its input.
_SHORT_SAMPLES = ((2, 3), (1, 4), (1, 2))
#: At most this many thresholds, axes or inputs get probes of their own.
_MOST = 6
#: A probe at other sizes is left out if it has more elements than this, and than four times the sample.
_LARGEST_PROBE = 2**20
#: Lengths at which late rows of position tables are read.
_LONG = (33, 130)
#: What fresh draws are multiplied by. Their number is odd, so that each meets draws of both signs and of one.
_FACTORS = (1, 4, -4, 10, -10, 40, -40)


class FeedMaker:
    """Makes feeds for the inputs that a model has now. It does not read the graph again after it is created.

    `rival` is a second model that the feeds are for, and `pinned` has the sizes that it fixes. With `only_given`,
    given feeds are not varied.
    """

    def __init__(
        self,
        model: Model,
        given: Sequence[Feed],
        rival: Model | None = None,
        pinned: Sizes | None = None,
        only_given: bool = False,
    ) -> None:
        self.inputs, self._pinned = describe_inputs(model, rival), pinned or {}
        self._required = [each for each in self.inputs if each.default is None]
        self._only_given = only_given and bool(given)
        values = {value.name: value for value in model.main.inputs}
        self.given = [ready_to_run(feed, model) for feed in given]
        self._flags = [each.key for each in self._required if values[each.name].dtype == bool and not each.is_mask]
        self._constraints = {True: constraints_of(model.main, True)}
        self._constraints[False] = constraints_of(model.main, False) if self._flags else self._constraints[True]
        nodes = [node for each in (model, rival) if each for node in each.nodes.values()]
        conditions = flow.upstream(node.input for node in nodes if node.op == "If")
        self._branching = thresholds(value.raw_producer for value in conditions if value.raw_producer)[:_MOST]
        self._thresholds = thresholds(nodes)[-_MOST:]
        self._limits = changed_limits(size_limits(model), size_limits(rival)) if rival else ()
        is_costly = any(each.sets_size and each.limit for each in self._required)
        self._sample_sizes = _SHORT_SAMPLES if is_costly else _SAMPLES

    def is_given(self, described: Input) -> bool:
        return bool(self.given) and all(described.key in feed for feed in self.given)

    def candidates(self) -> list[Iterator[Feed]]:
        """Return for each sample the feeds to try in turn until the model runs on one."""
        if not self.given:
            unranked = any(each.fact.shape is None for each in self._required)
            return [self._ladder({}, number) for number in range(3 if unranked else 2 if self._required else 1)]
        shorter = self._shortened(self.given[0]) if len(self.given) == 1 and not self._only_given else []
        return [self._ladder(feed, number % 3) for number, feed in enumerate([*self.given, *shorter])]

    def plausible_sizes(self) -> Sizes:
        """Return sizes to suggest for fixing the inputs: those of the first given feed, or else small ones that fit."""
        feed = self.given[0] if self.given else {}
        present = sizes_in(self.inputs, feed)
        wished = wished_sizes(self.inputs, 1, 8, spread=0) | present
        return solve(self._constraints[self._flag(feed, 0)], wished, present, True) or wished

    def _flag(self, feed: Feed, number: int) -> bool:
        """Return the value of the boolean inputs, which decides what branches run and so what sizes fit."""
        return next((bool(np.all(feed[key])) for key in self._flags if key in feed), number % 2 == 0)

    def _made_up(self, chosen: Sizes, number: int, length: int, given: Feed) -> Feed:
        missing, size_of = (each for each in self._required if each.key not in given), size_lookup(chosen, length)
        return {**{each.key: sample(each, size_of, number, length) for each in missing}, **given}

    def _ladder(self, given: Feed, number: int) -> Iterator[Feed]:
        batch, length = self._sample_sizes[number]
        fixed, seen = self._pinned | sizes_in(self.inputs, given), list[Sizes]()
        constraints = self._constraints[self._flag(given, number)]
        for chosen in size_ladder(self.inputs, constraints, fixed, batch, length):
            if chosen not in seen:
                seen.append(chosen)
                yield self._made_up(chosen, number, self._length(chosen, length), given)
        feed = self._made_up(seen[0], number, length, given)
        if counts := [each.key for each in self._required if each.is_integer and not each.is_mask]:
            for fill in (1, 0):
                yield {**variations.filled(feed, counts, fill), **given}
        # Perhaps only one branch runs, such as that for one sample rate.
        for key, threshold in itertools.product(
            [key for key in counts if feed[key].size == 1][:_MOST], self._branching
        ):
            yield {**variations.filled(feed, [key], threshold), **given}

    def _length(self, chosen: Sizes, default: int) -> int:
        """Return what an input of sequence lengths should hold: the shortest dynamic axis after a first one."""
        later = (size for each in self._required for size in (each.fact.shape or ())[1:])
        return min((chosen[name] for size in later for name in sizes.symbols(size)), default=default)

    def _shortened(self, feed: Feed) -> list[Feed]:
        """Return the given feed cut to smaller sizes and with its masks padded on the left, if that changes it."""
        present = sizes_in(self.inputs, feed)
        wished = wished_sizes(self.inputs, 1, 4) | {name: max(size - 1, 1) for name, size in present.items()}
        chosen = solve(self._constraints[self._flag(feed, 1)], wished | self._pinned, self._pinned, False)
        if chosen is None or any(chosen[name] > size for name, size in present.items()):
            chosen = present
        result = dict(feed)
        for each in self._required:
            if isinstance(data := feed.get(each.key), np.ndarray) and each.fact.shape:
                cut = tuple(slice(sizes.evaluate(size, chosen.__getitem__)) for size in each.fact.shape)
                data = np.ascontiguousarray(data[cut])
                result[each.key] = padded_left(data) if _is_binary_mask(each, data) else data
        arrays = (name for name in feed if isinstance(feed[name], np.ndarray))
        return [] if all(np.array_equal(result[name], feed[name]) for name in arrays) else [result]

    def corners(self, samples: Sequence[Feed], limits: Sequence[SizeLimit] = ()) -> Iterator[Probe]:
        """Yield the few feeds that show what a region check cannot, since it gets only the sizes of the samples.

        They have masks padded on the right, axes of 1 and of more than 1, and sizes that pass the `limits`.
        """
        if self._only_given:
            return
        base = samples[0]
        masks = [each.key for each in self._required if _is_binary_mask(each, base.get(each.key))]
        if any(base[key].shape[-1] > 1 for key in masks):
            yield Probe("masks padded on the right", {**base, **{key: padded_right(base[key]) for key in masks}})
        present, *others = (sizes_in(self._required, feed) for feed in samples)
        names = list(present)[:_MOST]
        wishes = [dict.fromkeys(present, 1), *({name: 1} for name in names)]
        wishes += [{name: 2} for name in names if all(each.get(name, 1) <= 1 for each in (present, *others))]
        passing = (wish for limit in (*limits, *self._limits) for wish in reaching(limit, present))
        yield from self._resized(base, [*wishes, *itertools.islice(passing, 2 * _MOST)], others)

    def probes(self, samples: Sequence[Feed], clues: Clues) -> Iterator[Probe]:
        """Yield feeds that go further than the samples. The model may refuse some of them."""
        if self._only_given:
            return
        base = samples[0]
        yield from self._following(base, clues)
        yield from self._other_values(base, clues)
        yield from self._other_branches(samples)
        yield from self._overridden_defaults(base)
        yield from self._other_sizes(base)
        if clues.insistent:
            yield from self._more_of_the_same(samples)

    def _keys(self, chosen: Iterable[Input]) -> list[str]:
        return [each.key for each in chosen if not each.is_mask and not each.fact.container]

    def _following(self, base: Feed, clues: Clues) -> Iterator[Probe]:
        """Read the rows that the clues name: by their numbers, and with a sequence that is long enough."""
        for each in self._required:
            if each.is_integer and each.sets_index and not each.is_mask:
                wanted = [row for row in clues.rows if row < (each.limit or LONGEST)]
                yield from variations.rows(base, each.key, wanted, _MOST)
        lengths = (row + more for row in clues.rows[:2] for more in (1, 3) if row < LONGEST)
        yield from self._resized(base, self._stretched(lengths))

    def _other_values(self, base: Feed, clues: Clues) -> Iterator[Probe]:
        numbers = list(dict.fromkeys([*clues.numbers[:_MOST], *self._thresholds]))
        floats = [each for each in self._required if each.is_float]
        factors = [each for each in floats if is_size_factor(each, base[each.key])]
        integers = [each for each in self._required if each.is_integer]
        free = self._keys(each for each in (*floats, *integers) if _is_data(each))
        yield from variations.non_finite(base, free if clues.non_finite else ())
        yield from variations.moderate(base, self._keys(f for f in floats if f.sets_size and f not in factors))
        yield from variations.usual(base, free, numbers)
        yield from variations.unusual(base, free, numbers)
        for keys, fills in ((self._keys(factors), (0.5, 2, 3, 0)), (self._keys(integers), (0, 1, 5))):
            for fill in fills if keys else ():
                yield Probe(f"{fill} throughout {', '.join(keys[:3])}", variations.filled(base, keys, fill))

    def _other_branches(self, samples: Sequence[Feed]) -> Iterator[Probe]:
        for base in samples[: 2 if self._flags else 0]:
            yield from variations.flags(base, {key: key for key in self._flags})
        for number in self._branching:
            numeric = (each for each in self._required if each.is_float or each.is_integer)
            keys = self._keys(each for each in numeric if abs(number) < 99 or not each.sets_size)
            yield from variations.around(samples[0], keys, [number])
            for key in keys[: _MOST if keys[1:] else 0]:
                yield Probe(f"{number:g} throughout {key}", variations.filled(samples[0], [key], number))

    def _overridden_defaults(self, base: Feed) -> Iterator[Probe]:
        """Feed other data for the initializers that are also inputs: all at once, then the first few alone."""
        others, random = {}, np.random.default_rng(0)
        for each in self.inputs:
            data = each.default.array if each.default else None
            if data is not None and data.dtype.kind == "f":
                others[each.key] = np.asarray(data * 1.25 + random.uniform(0.1, 0.5, data.shape), data.dtype)
            elif data is not None and data.dtype.kind in "biu":
                others[each.key] = np.asarray(~data if data.dtype == np.bool_ else data + 1, data.dtype)
        if len(others) > 1:
            yield Probe("overridden initializers", {**base, **others})
        for key in list(others)[: 2 * _MOST]:
            yield Probe(f"the initializer {key!r} overridden", {**base, key: others[key]})

    def _other_sizes(self, base: Feed) -> Iterator[Probe]:
        present = sizes_in(self._required, base)
        names = list(present)
        edges = [int(n) + more for n in self._branching for more in (0, 1) if 0 < n < LONGEST]
        wishes = [
            *(dict.fromkeys(names, size) for size in (2, 3)),
            {name: 2 + index for index, name in enumerate(names)},
            {name: 1 + len(names) - index for index, name in enumerate(names)},
            *({name: 2 * present[name] + 3} for name in names[:_MOST]),
            *({name: size} for size in edges for name in names[:_MOST]),
        ]
        return self._resized(base, wishes)

    def _more_of_the_same(self, samples: Sequence[Feed]) -> Iterator[Probe]:
        """Try long sequences and large images, and draw fresh data at several scales and of either sign."""
        yield from self._resized(samples[0], [*self._stretched(_LONG), wished_sizes(self._required, 1, 64, spread=0)])
        free = self._keys(each for each in self._required if each.is_float and _is_data(each))
        for number in range(len(_SAMPLES), 4 * _MOST):
            chosen = wished_sizes(self.inputs, 1, 4) | sizes_in(self.inputs, samples[number % len(samples)])
            feed, factor = self._made_up(chosen, number, self._length(chosen, 4), {}), _FACTORS[number % len(_FACTORS)]
            scaled = {key: np.asarray((abs(feed[key]) if number % 2 else feed[key]) * factor) for key in free}
            yield Probe("further random values", {**feed, **scaled})

    def _stretched(self, lengths: Iterable[int]) -> Iterator[Sizes]:
        """Yield wishes with one axis at each of these lengths. First axes, which are usually the batch, come last."""
        is_later = wished_sizes(self._required, 0, 1)
        names = sorted(is_later, key=lambda name: not is_later[name])[:_MOST]
        return ({name: length} for length in dict.fromkeys(lengths) for name in names)

    def _resized(self, base: Feed, wishes: Iterable[Sizes], tried: Sequence[Sizes] = ()) -> Iterator[Probe]:
        """Make up a feed for each wish, at the nearest sizes that the constraints allow, unless those were tried."""
        present = wished_sizes(self.inputs, 1, 4) | sizes_in(self.inputs, base)
        largest = max(_LARGEST_PROBE, 4 * self._elements(present))
        seen = [present, *(present | each for each in tried)]
        # Flags stay as in the base, since the constraints depend on them. So do given settings, such as a sample rate.
        kept = {key: base[key] for key in self._flags if base[key].size == 1}
        settings = (each for each in self._required if self.is_given(each) and each.key in base)
        kept |= {each.key: base[each.key] for each in settings if sizes.static(each.fact.shape) is not None}
        # An odd number pads the masks.
        for number, wish in enumerate(wishes, 2):
            chosen = solve(self._constraints[self._flag(base, 0)], present | wish | self._pinned, self._pinned, False)
            if chosen is None or chosen in seen or self._elements(chosen) > largest:
                continue
            seen.append(chosen)
            try:
                feed = self._made_up(chosen, number, self._length(chosen, 4), kept)
            except FeedError:
                continue
            shapes = [f"{each.name} {list(feed[each.key].shape)}" for each in self._required if each.fact.element]
            yield Probe(f"other sizes ({', '.join(shapes[:3])})", feed)

    def _elements(self, chosen: Sizes) -> int:
        shapes = (each.fact.shape or () for each in self._required)
        return sum(math.prod(sizes.evaluate(size, chosen.__getitem__) for size in shape) for shape in shapes)


def _is_binary_mask(described: Input, data: object) -> bool:
    return described.is_mask and isinstance(data, np.ndarray) and data.size > 0 and bool(np.isin(data, (0, 1)).all())


def _is_data(described: Input) -> bool:
    """Return True if the input can take any value: it goes into no size and, if it is an integer, into no index."""
    return not described.sets_size and (described.is_float or not described.sets_index)
