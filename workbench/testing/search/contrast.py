"""Says what sets a failing graph apart from the nearest ones that pass."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from workbench.check.feeds.variations import SAMPLE
from workbench.graph.data.dtypes import numpy_type
from workbench.rules.terms import formula
from workbench.testing.search.changes import Change, Topic, changes, set_numbers
from workbench.testing.search.descriptions import say_numbers
from workbench.testing.search.draws import OPSETS
from workbench.testing.search.explorer import Case, Explorer
from workbench.testing.search.fitting import move_to_opset
from workbench.testing.search.rounds import Played
from workbench.testing.search.sketch import Sketch
from workbench.testing.search.trial import Status

_TRIES = 8
_MOST = 3
#: How many of the numbers from the pass's code are tried in one place.
_MOST_NUMBERS = 24
#: These are described by a whole line of the graph, which would repeat what other topics say.
_WHOLE_LINES = (Topic.OPERATORS, Topic.WIRING)


class _Contrast(NamedTuple):
    text: str
    #: How much it explains: the share of the other choices that pass, less for each further thing that had to change.
    worth: float


def contrasts(case: Case, explorer: Explorer, blamed: Topic | None, passed: Sequence[Sketch]) -> list[str]:
    """Return the best few sentences.

    `blamed` is what the search had varied last when the failure appeared, and `passed` has its graphs that passed.
    """
    found: dict[str, float] = {}
    topics, sketch = list(Topic), case.sketch
    for change in sorted(changes(sketch), key=lambda c: (c.topic is not blamed, topics.index(c.topic))):
        if contrast := _contrast(sketch, change, explorer):
            # Nearly any rule is right on a tensor of one element, or with its operands wired in another way.
            is_weak = change.topic in (Topic.SHAPES, Topic.DYNAMIC, Topic.WIRING)
            # A setting that the smallest graph does without is seldom the cause.
            is_weak |= change.topic is Topic.SETTINGS and change.omit is None
            worth = contrast.worth * (1.5 if change.topic is blamed else 1) * (0.4 if is_weak else 1)
            if change.topic in (Topic.DYNAMIC, Topic.WIRING) and found:
                continue
            found[contrast.text] = max(worth, found.get(contrast.text, 0))
    best = sorted(found, key=found.__getitem__, reverse=True)
    # One sentence for each thing that is wrong.
    distinct = {text.partition(", wrong ")[2]: text for text in reversed(best)}.values()
    chosen = [text for text in best if text in distinct and found[text] >= found[best[0]] / 2][:_MOST]
    return chosen or _nearest(sketch, passed)


def input_contrast(played: Played) -> list[str]:
    """Return a sentence if the failing graph is right on a whole kind of input."""
    assert played.probe
    label, agreed = played.probe.label, set(played.agreed)
    if SAMPLE in agreed and (label.startswith("other sizes") or {"random values", "wider values"} <= agreed):
        return [f"right on ordinary inputs, wrong on {label}"]
    signs = agreed & {"positive values", "negative values"}
    return [f"right on {sign}, wrong on the input shown" for sign in signs if len(signs) == 1]


def _contrast(sketch: Sketch, change: Change, explorer: Explorer) -> _Contrast | None:
    leaf = sketch.leaves.get(change.subject)
    if change.topic is Topic.OPSET:
        return _opsets(sketch, explorer)
    if change.topic is Topic.CONSTANTS and leaf and leaf.data is not None and leaf.data.size == 1:
        return _numbers(sketch, change.subject, explorer)
    return _omitted(sketch, change, explorer) or _neighbours(sketch, change, explorer)


def _omitted(sketch: Sketch, change: Change, explorer: Explorer) -> _Contrast | None:
    """A setting that the smallest graph cannot do without is most likely one that the pass has overlooked."""
    other = explorer.edited(sketch, change.omit) if change.omit else None
    if other is None or change.describe is None or _distance(sketch, other) > 1:
        return None
    right, wrong = change.describe(other), change.describe(sketch)
    is_telling = right != wrong and _status(other, explorer) is Status.PASSED
    return _Contrast(f"right where {right}, wrong where {wrong}", 2.1) if is_telling else None


def _status(sketch: Sketch | None, explorer: Explorer) -> Status | None:
    case = explorer.examine(sketch) if explorer.has_time else None
    return case and case.trial.status


def _neighbours(sketch: Sketch, change: Change, explorer: Explorer) -> _Contrast | None:
    if change.describe is None:
        return None
    wrong, passed, failed = change.describe(sketch), dict[str, int](), set[str]()
    edits = [change.edit] * _TRIES * (2 if change.topic is Topic.TYPES else 1)
    if change.choose:
        edits += [partial(change.choose, number) for number in explorer.draws.hints.numbers[:_MOST_NUMBERS]]
    for edit in edits:
        if (other := explorer.edited(sketch, edit)) and (text := change.describe(other)) != wrong:
            status = _status(other, explorer)
            if status is Status.PASSED:
                passed[text] = min(_distance(sketch, other), passed.get(text, 99))
            elif status is Status.FAILED:
                failed.add(text)
    # The wide tolerance of float16 hides small faults.
    if not (right := [text for text in passed if text not in failed and not text.endswith("is float16")]):
        return None
    nearest = min(right, key=lambda text: (not text.endswith("float32"), passed[text], len(text), text))
    alone = change.topic in (Topic.TYPES, Topic.READERS) or passed[nearest] <= 1
    if change.topic is Topic.WIRING and not alone and len(nearest) > len(wrong):
        return None
    text = f"right where {nearest}{'' if alone else ' (and the rest fits that)'}, wrong where {wrong}"
    return _Contrast(text, len(right) / (len(right) + len(failed)) * (1 if alone else 0.7))


def _nearest(sketch: Sketch, passed: Sequence[Sketch]) -> list[str]:
    """Where no single change helps, name all that differs from the most similar graph that passed."""
    sayings = [change.describe for change in changes(sketch) if change.describe and change.topic not in _WHOLE_LINES]
    alike = (other for other in passed if [n.outputs for n in other.lines] == [n.outputs for n in sketch.lines])
    alike = (other for other in alike if _kinds(other) == _kinds(sketch))
    differing = ({say(other): say(sketch) for say in sayings if say(other) != say(sketch)} for other in alike)
    pairs = min(filter(None, differing), key=len, default={})
    right, wrong = (" and ".join(dict.fromkeys(side)) for side in (pairs, pairs.values()))
    return [f"right where {right}, wrong where {wrong}"] if 0 < len(pairs) <= 4 else []


def _kinds(sketch: Sketch) -> dict[str, tuple[int, bool]]:
    return {name: (leaf.element, leaf.data is None) for name, leaf in sketch.leaves.items()}


def _opsets(sketch: Sketch, explorer: Explorer) -> _Contrast | None:
    moved = {n: explorer.edited(sketch, partial(move_to_opset, opset=n)) for n in OPSETS}
    # Where an opset lacks a setting, the graph that passes there is another one.
    statuses = {n: _status(other, explorer) for n, other in moved.items() if other and _data(other) == _data(sketch)}
    right, wrong = ([n for n in statuses if statuses[n] is status] for status in (Status.PASSED, Status.FAILED))
    if not right:
        return None
    wrong.append(sketch.opset)
    if min(right) > max(wrong):
        return _Contrast(f"right from opset {min(right)} on, wrong at opset {sketch.opset}", 1)
    nearest = min(right, key=lambda n: abs(n - sketch.opset))
    return _Contrast(f"right at opset {nearest}, wrong at opset {sketch.opset}", 1)


def _data(sketch: Sketch) -> list[str]:
    """Return the shapes of the inputs and all that is stored, whether in an attribute or in a constant."""
    stored = [value for line in sketch.lines for value in line.attributes.values()]
    stored += [leaf.shape if leaf.data is None else leaf.data for leaf in sketch.leaves.values()]
    return sorted(formula(np.ravel(value).tolist()) for value in stored)


def _distance(a: Sketch, b: Sketch) -> int:
    """Count the leaves and attributes that differ."""

    def parts(sketch: Sketch) -> dict[str, str]:
        leaves = {name: f"{leaf.shape}{leaf.axes}{leaf.data!r}{leaf.is_fed}" for name, leaf in sketch.leaves.items()}
        return leaves | {f"{n.outputs[0]}.{k}": repr(v) for n in sketch.lines for k, v in n.attributes.items()}

    ours, theirs = parts(a), parts(b)
    return sum(ours.get(key) != theirs.get(key) for key in {*ours, *theirs})


def _numbers(sketch: Sketch, name: str, explorer: Explorer) -> _Contrast | None:
    """Try a constant of one element at each awkward number, and look for a bound between right and wrong."""
    draws = explorer.draws
    leaf = sketch.leaves[name]
    assert leaf.data is not None
    hinted = draws.hints.numbers[:_MOST_NUMBERS] if numpy_type(leaf.element).kind == "f" else ()
    right, wrong = [], [leaf.data.item()]
    for number in sorted({*draws.numbers(leaf.element), *hinted}):
        other = explorer.edited(sketch, partial(set_numbers, name, number))
        is_kept = other is not None and name in other.leaves and other.leaves[name].data == leaf.holding(number).data
        status = _status(other, explorer) if is_kept else None
        right += [number] * (status is Status.PASSED)
        wrong += [number] * (status is Status.FAILED)
    # Nearly any rule is right where a factor is 0.
    if not right or (right == [0] and any(line.op == "Mul" for line in sketch.readers(name))):
        return None
    tried = f"{len({*right, *wrong})} values tried"
    if len(right) > 2 and (min(right) > max(wrong) or max(right) < min(wrong)):
        bound = f">= {formula(min(right))}" if min(right) > max(wrong) else f"<= {formula(max(right))}"
        text = f"right where {name} {bound}, wrong at {say_numbers(name, sketch)} ({tried})"
    else:
        some = ", ".join(map(formula, sorted(sorted(right, key=lambda n: (len(formula(n)), n))[:5])))
        text = f"right at {name} = {some}{', …' * (len(right) > 5)}, wrong at {say_numbers(name, sketch)} ({tried})"
    return _Contrast(text, min(2 * len(right) / (len(right) + len(wrong)), 1))
