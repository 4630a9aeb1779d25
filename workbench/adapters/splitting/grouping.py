"""Finds, by running them, the parts that are right only together, such as a scale that moves between two weights."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from workbench.adapters.splitting.parts import Part, joined
from workbench.adapters.splitting.patches import PartPatches
from workbench.check.allowances import model_tolerance
from workbench.check.feeds.maker import FeedMaker
from workbench.check.models.reference import Questions, Reference
from workbench.check.models.search import Names
from workbench.check.regions.between_models import examine_changes
from workbench.check.regions.sides import sides_of
from workbench.check.verdict import Verdict
from workbench.worker.client import Runtime

#: How many groups each of the two tests may be asked about.
_TRIALS = 200
#: A part's partner is looked for among this many later parts that differ too.
_NEIGHBOURS = 6

_Test = Callable[[Sequence[Part]], bool]


def standing_alone(parts: Sequence[Part], patches: PartPatches, runtime: Runtime) -> list[Part]:
    """Return the parts, with those joined that make up for each other's differences. A wrong part stays alone."""
    model = patches.model
    reference = Reference(model, runtime, lambda: FeedMaker(model, ()), Names("the model", "the changed model"))
    tolerance = model_tolerance(model)

    def cancel_nearby(group: Sequence[Part]) -> bool:
        patch = patches.patch(joined(group, False))
        pairs = patch.correspondence if patch else None
        return pairs is not None and not examine_changes(reference.regions, model, pairs, tolerance).doubts

    def keep_the_outputs(group: Sequence[Part]) -> bool:
        # A part that differs by itself is wrong, even where the outputs hide that.
        if len(group) == 1 or not reference.activations.feeds or not (patch := patches.patch(joined(group, False))):
            return False
        with model.unnoticed(), model.trying(patch):
            program = runtime.programs.whole(model)
        return reference.search(program, tolerance, None, Questions()).run().verdict is Verdict.PASS

    try:
        settled, differing = [], []
        for part in parts:
            patch = patches.patch(part)
            if patch is None or not patch.equals:
                settled.append(part)
                continue
            outcome = reference.regions.check(sides_of(patch, part.before, model.header))
            if outcome.check.verdict is Verdict.FAIL and outcome.differs_on_sample:
                differing.append(part)
            else:
                # One that differs only on other inputs may rely on what the nodes above it can give.
                settled.append(replace(part, is_local=outcome.check.verdict is not Verdict.FAIL))
        for test in (cancel_nearby, keep_the_outputs):
            groups, differing = _groups(differing, test)
            settled += [joined(group, False) for group in groups]
    finally:
        reference.release()
    return sorted([*settled, *differing], key=lambda part: part.before[-1].position)


def _groups(parts: Sequence[Part], holds: _Test) -> tuple[list[list[Part]], list[Part]]:
    """Return small groups that pass the test, and the parts that are in none."""
    groups, alone, left, trials = [], [], list(parts), itertools.count()
    while left:
        affordable = itertools.takewhile(lambda _: next(trials) < _TRIALS, _candidates(left))
        group = next(filter(holds, affordable), None)
        if group is None:
            alone.append(left.pop(0))
            continue
        for part in list(group):
            rest = [other for other in group if other is not part]
            group = rest if rest and next(trials) < _TRIALS and holds(rest) else group
        groups.append(group)
        left = [part for part in left if part not in group]
    return groups, alone


def _candidates(parts: list[Part]) -> Iterator[list[Part]]:
    """Yield groups with the first part, the likeliest first: itself, a pair, a run, and a run without one part."""
    first, count = parts[0], len(parts)
    yield [first]
    yield from ([first, other] for other in parts[1 : _NEIGHBOURS + 1])
    yield from (parts[:end] for end in range(3, count + 1) if end <= _NEIGHBOURS or end == count)
    yield from (parts[:end] for end in range(_NEIGHBOURS + 1, count))
    yield from ([*parts[:index], *parts[index + 1 :]] for index in range(1, count) if count > 3)
