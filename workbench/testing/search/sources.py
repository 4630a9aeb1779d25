"""Decides which graph a search tries next: a new one from the pattern, or a variation of one that fired."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from workbench.rules.protocol import Pass, Target
from workbench.rules.rewrite import Rule
from workbench.testing.search.changes import (
    Change,
    Edit,
    Topic,
    changes,
    make_axes_dynamic,
    make_sizes_equal,
    replace_size,
    set_numbers,
    set_operator,
)
from workbench.testing.search.draws import OPSETS
from workbench.testing.search.explorer import Case, Explorer
from workbench.testing.search.fitting import move_to_opset
from workbench.testing.search.patterns import improvise, instantiate
from workbench.testing.search.shrinking import USUAL_OPSET
from workbench.testing.search.sketch import Sketch
from workbench.testing.search.trial import Status

#: No change takes a graph past this many nodes.
MAX_NODES = 12
#: The search ends if this many draws in a row give no new graph on which the pass fires.
_PATIENCE = 4000
#: This many graphs stay close to the author's own, since a failure near those is the easiest to understand.
_NEAR = 60
#: An example's sizes above this one are made smaller, if the pass still fires then.
_LARGE = 8
_FOR_RULES = dict.fromkeys((Topic.OPERATORS, Topic.FEEDING, Topic.WIRING), 0.25)
_FOR_VISITORS = {Topic.OPERATORS: 2.5}


def targets_of(owner: Pass) -> list[Target]:
    """Return the targets for which a pass is known to have a replacement of its own."""
    cases = list(owner.cases.values()) if isinstance(owner, Rule) else []
    if all(case.onnxruntime is None for case in cases):
        return [Target.ONNX]
    return [Target.ONNXRUNTIME] if all(case.replace is None for case in cases) else list(Target)


class Sources:
    def __init__(self, explorer: Explorer, examples: Sequence[Sketch]) -> None:
        self.explorer, self.draws, self.owner = explorer, explorer.draws, explorer.bench.owner
        self._examples = list(examples)
        #: The sketches on which the pass fired, and a few on which it held back, for as long as there are none.
        self.fired: list[Sketch] = []
        self._held_back: list[Sketch] = []
        #: Those on which only shapes held it back. It may be wrong one change further on, where they happen to agree.
        self._saved: list[Sketch] = []
        #: The examples on which it fired, in their smallest forms, and the larger forms, which are not varied.
        self._near: list[Sketch] = []
        self._outgrown: set[Sketch] = set()
        self.passed: list[Sketch] = []
        #: What has been varied in a graph on which the pass then fired and was right, and what was varied last.
        self.topics: set[Topic] = set()
        self.last: Topic | None = None
        self._tries, self._hits = Counter[object](), Counter[object]()

    def __iter__(self) -> Iterator[Case]:
        """Yield each valid graph once, after trying the pass on it."""
        idle, mentioned = 0, None
        for sketch in self._examples:
            yield from self._example(sketch)
        while self.explorer.has_time and idle < _PATIENCE:
            count = len(self.fired)
            for first in (self._near or self.fired)[:1]:
                mentioned = mentioned or self._mentioned(first)
                if planned := next(mentioned, None):
                    self.last, edit = planned
                    yield from self._noted(self.explorer.examine(self.explorer.edited(first, edit)))
            share = 0.4 * math.sqrt(self._rate("fresh")) if self.fired else 0.6 if self._held_back or self._saved else 1
            share *= 0.1 if self._examples and 0 < count < _NEAR else 1
            yield from self._fresh() if self.draws.chance(share) else self._varied()
            idle = 0 if len(self.fired) > count else idle + 1

    def _example(self, sketch: Sketch) -> Iterator[Case]:
        """Try an example, at the newest opset if need be, and then with the small sizes that are quick to vary."""
        explorer, first = self.explorer, len(self.fired)
        yield from self._noted(explorer.examine(sketch))
        if len(self.fired) == first:
            yield from self._noted(explorer.examine(explorer.edited(sketch, partial(move_to_opset, opset=OPSETS[-1]))))
        if len(self.fired) == first:
            return
        large = {size for leaf in sketch.leaves.values() for size in leaf.shape if size > _LARGE}
        for size in sorted(large, reverse=True):
            count = len(self.fired)
            for smaller in (4, 6, 2, _LARGE):
                if len(self.fired) == count and explorer.has_time:
                    edit = partial(replace_size, size, smaller)
                    yield from self._noted(explorer.examine(explorer.edited(self.fired[-1], edit)))
        self._near.append(self.fired[-1])
        self._outgrown.update(self.fired[first:-1])

    def _noted(self, case: Case | None, *keys: object) -> Iterator[Case]:
        self._tries.update(keys)
        if case is None or not case.is_new:
            return
        if case.trial.status.fired:
            self._hits.update(keys)
            self.fired.append(case.sketch)
            self.passed += [case.sketch] * (case.trial.status is Status.PASSED)
        elif case.trial.status is Status.HELD_BACK and len(self._held_back) < 200:
            self._held_back.append(case.sketch)
        yield case
        if case.trial.status is Status.HELD_BY_SHAPE and keys:
            # A rule that is wrong is often saved by the guard on shapes, which every rule has.
            self.last = None
            self._saved.append(case.sketch)
            for edit in (make_sizes_equal, make_axes_dynamic):
                yield from self._noted(self.explorer.examine(self.explorer.edited(case.sketch, edit)))

    def _rate(self, key: object) -> float:
        return (self._hits[key] + 1) / (self._tries[key] + 1)

    def _mentioned(self, sketch: Sketch) -> Iterator[tuple[Topic, Edit]]:
        """Yield edits that put each operator and each number that the pass's code mentions where it may belong."""
        hints, edits = self.draws.hints, list[tuple[Topic, Edit]]()
        for index, line in enumerate(sketch.lines):
            if line.op in hints.ops and not isinstance(self.owner, Rule):
                edits += [(Topic.OPERATORS, partial(set_operator, index, op)) for op in hints.ops] * 2
        for name, leaf in sketch.leaves.items():
            if leaf.data is not None and leaf.data.size == 1 and not sketch.is_setting(name):
                edits += [(Topic.CONSTANTS, partial(set_numbers, name, number)) for number in hints.numbers]
        yield from self.draws.sample(edits, min(len(edits), 2 * _NEAR))

    def _fresh(self) -> Iterator[Case]:
        draws, owner = self.draws, self.owner
        draws.start_graph()
        opset = draws.choice((USUAL_OPSET, OPSETS[-1], draws.choice(OPSETS)))
        empty = Sketch(opset, target=draws.choice(targets_of(owner)))
        if isinstance(owner, Rule):
            edit = partial(instantiate, draws.choice(owner.patterns).root)
        else:
            edit = partial(improvise, owner.ops)
        self.last = None
        return self._noted(self.explorer.examine(self.explorer.edited(empty, edit)), "fresh")

    def _varied(self) -> Iterator[Case]:
        draws = self.draws
        parents = [each for each in self.fired if each not in self._outgrown] or self._held_back or self._saved
        is_near = draws.chance(0.8 if len(self.fired) < _NEAR else 0.25)
        parents = (self._near or parents[: len(self._examples) or 3]) if is_near else parents
        sketch: Sketch | None = draws.choice(self._saved if self._saved and draws.chance(0.2) else parents)
        made: list[Change] = []
        for _ in range(draws.choice((1, 1, 1, 1, 2, 2, 3))):
            assert sketch is not None
            draws.start_graph()
            options = list(changes(sketch))
            made += draws.choices(options, [self._worth(change) for change in options])
            limit = max(MAX_NODES, len(sketch.lines))
            if (sketch := self.explorer.edited(sketch, made[-1].edit)) is None or len(sketch.lines) > limit:
                sketch = None
                break
        case, self.last = self.explorer.examine(sketch), made[-1].topic
        if case and case.is_new and case.trial.status is Status.PASSED:
            self.topics.update(change.topic for change in made)
        return self._noted(case, *((change.topic, change.subject) for change in made))

    def _worth(self, change: Change) -> float:
        """Prefer the changes that have seldom been tried, and those after which the pass still fired."""
        key = change.topic, change.subject
        # A pattern says which operators a rule fires on, while a visitor's list of them is a likely place for a slip.
        weights = _FOR_RULES if isinstance(self.owner, Rule) else _FOR_VISITORS
        novelty = 1 + 4 / (1 + self._tries[key])
        return weights.get(change.topic, 1) * change.weight * max(self._rate(key), 0.15) * novelty
