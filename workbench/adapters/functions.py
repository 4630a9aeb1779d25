"""Wraps a function from a ModelProto to a ModelProto as a pass, whose result is one checked step or several."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias, cast

from onnx import ModelProto

from workbench.adapters.splitting.grouping import standing_alone
from workbench.adapters.splitting.local_functions import changed_functions, with_functions_apart
from workbench.adapters.splitting.parts import Part, can_be_split, find_parts
from workbench.adapters.splitting.patches import PartPatches
from workbench.adapters.watching.recorder import Watched, watched_code
from workbench.adapters.watching.watcher import Watcher
from workbench.adapters.whole_result import interface_blockers, whole_patch
from workbench.compare.operator_counts import count_operators, exchange
from workbench.compare.pairing import Pairing
from workbench.errors import ModelError, RuleError
from workbench.graph.io.load import load
from workbench.graph.io.save import to_proto
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.rules.blockers import Blocker
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Context, Pass
from workbench.worker.client import Runtime

_Optimizer: TypeAlias = Callable[[ModelProto], ModelProto | None]

#: Why-not tries steps and takes them back, so the results for a few states of the model are kept.
_KEPT_RESULTS = 4
_FINISHING = "the tool's names, constants and declarations"


def _result(function: _Optimizer, model: Model, watcher: Watcher | None = None) -> Model:
    given = to_proto(model)
    answer = watcher.run(lambda: function(given)) if watcher else function(given)
    if answer is not None and not isinstance(answer, ModelProto):
        raise RuleError(f"it returned {type(answer).__name__}, and must return an onnx.ModelProto")
    try:
        return load(given if answer is None else answer)
    except ModelError as error:
        raise RuleError(f"its result is not a valid model: {error}") from None


def _offer(name: str, anchor: Node | None, patch: Patch, model: Model, note: str = "") -> Finding:
    changed = exchange(count_operators(patch.deleted), count_operators(patch.created))
    if patch.header and not note:
        # A step that fails for one of these must not read as if it changed only its nodes.
        functions = (f"another body for {name}" for _, name, _ in sorted(changed_functions(*patch.header)))
        changed = "; ".join(filter(None, (changed, *functions)))
    note = note or changed or "the same operators, written differently"
    nodes = tuple(old for old in patch.deleted if old.op != "Constant")
    nodes += (anchor,) if anchor and anchor not in nodes else ()
    return Finding(name, anchor, nodes, Proposal(name, anchor, nodes, patch, False, note=note, state=model.state))


class _OneStep(Pass):
    whole_model = True

    def __init__(self, function: _Optimizer, name: str) -> None:
        super().__init__(function, False, name)
        self.doc = f"Apply {name} to the whole model, as one step."
        self._patches: weakref.WeakSet[Patch] = weakref.WeakSet()

    def look(self, node: Node | None, context: Context) -> Finding | None:
        model = context.model
        # Most tools change their own result again, so the function is applied only once, or a run would never end.
        if any(patch in self._patches for patch in model.patches):
            return None
        with self.blamed(None):
            result = _result(self.function, model)
            if blockers := interface_blockers(model, result):
                return Finding(self.name, None, (), blockers=blockers)
            patch = whole_patch(model, result)
        if patch is None:
            return None
        self._patches.add(patch)
        return _offer(self.name, None, patch, model)


@dataclass(eq=False)
class _Outcome:
    """What one run of the function gave, for the model as it stood then."""

    result: Model
    #: The model's state, and how many patches it had.
    state: object
    depth: int
    #: The sites where the watched functions gave up, by the first output of their anchors.
    refusals: dict[Value, Finding] = field(default_factory=dict)
    blockers: tuple[Blocker, ...] = ()
    #: The parts by the first output of their anchors, and what makes their patches.
    parts: dict[Value, Part] = field(default_factory=dict)
    patches: PartPatches | None = None
    #: Whether there is anything to propose.
    is_offered: bool = True


@dataclass(frozen=True)
class _Situation:
    """Where one state of the model stands with the function."""

    state: object
    outcome: _Outcome
    applied: frozenset[Part | None]
    #: The node at which the result as a whole is offered or blocked, if it is due.
    host: Node | None


class _AtNodes(Pass):
    """A function whose findings are at nodes: the parts of its result, and the places where its matchers gave up."""

    #: A step anywhere may change what the function does at any node.
    restless = True

    def __init__(self, function: _Optimizer, name: str, split: bool, watch: Watched | None) -> None:
        super().__init__(function, False, name)
        self.doc = f"Apply {name} to the whole model, {'one changed region at a time' if split else 'as one step'}."
        self._split, self._watched = split, None if watch is None else watched_code(watch)
        #: The outcome and the part of each patch that was offered. The part is None for the result as a whole.
        self._offered: weakref.WeakKeyDictionary[Patch, tuple[_Outcome, Part | None]] = weakref.WeakKeyDictionary()
        self._outcomes: deque[_Outcome] = deque(maxlen=_KEPT_RESULTS)
        self._latest: _Situation | None = None

    def look(self, node: Node | None, context: Context) -> Finding | None:
        assert node is not None
        model = context.model
        with self.blamed(None):
            if (now := self._latest) is None or now.state is not model.state:
                now = self._latest = self._situation(context)
            outcome, part = now.outcome, now.outcome.parts.get(node.output)
            if node is now.host and (finding := self._whole(outcome, node, model)):
                return finding
            if part and part not in now.applied and outcome.patches and (patch := outcome.patches.patch(part)):
                self._offered[patch] = outcome, part
                return _offer(self.name, node, patch, model, part.summary)
        refusal = outcome.refusals.get(node.output)
        if refusal is None or not all(other.id in model.nodes for other in refusal.nodes):
            return None
        nodes = tuple(model.nodes[other.id] for other in refusal.nodes)
        return Finding(self.name, node, nodes, blockers=refusal.blockers, evidence=refusal.evidence)

    def _whole(self, outcome: _Outcome, node: Node, model: Model) -> Finding | None:
        if outcome.blockers:
            return Finding(self.name, node, (node,), blockers=outcome.blockers)
        if (patch := whole_patch(model, outcome.result)) is None:
            return None
        self._offered[patch] = outcome, None
        return _offer(self.name, node, patch, model, _FINISHING if outcome.parts else "")

    def _situation(self, context: Context) -> _Situation:
        model, patches = context.model, context.model.patches
        own = [self._offered[patch] for patch in patches if patch in self._offered]
        # Most tools change their own result again, so once a step of it is taken, the function is not run anew.
        # A watched one is after another pass's step, which may have been made to get past its matcher.
        if own and (self._watched is None or patches[-1] in self._offered):
            outcome = own[-1][0]
        else:
            known = next((outcome for outcome in self._outcomes if outcome.state is model.state), None)
            outcome = known or self._run(context, again=bool(own))
        applied = frozenset(part for source, part in own if source is outcome)
        is_complete = applied == set(outcome.parts.values()) and len(patches) == outcome.depth + len(applied)
        return _Situation(model.state, outcome, applied, _host(model, outcome) if is_complete else None)

    def _run(self, context: Context, again: bool) -> _Outcome:
        model = context.model
        watcher = Watcher(model, self._watched) if self._watched else None
        outcome = _Outcome(_result(self.function, model, watcher), model.state, len(model.patches))
        if watcher:
            seen = watcher.refusals(self.name, outcome.result)
            outcome.refusals = {node.output: finding for node, finding in seen.sites.items()}
            # A finding needs a node, so what belongs to none is listed at the first that is free.
            free = (node for node in model.main.ordered() if node.results and node not in seen.sites)
            if seen.unplaced and not again and (spare := next(free, None)):
                outcome.refusals[spare.output] = Finding(self.name, spare, (spare,), blockers=seen.unplaced)
            # A tool whose matchers all gave up may still have added an opset, which is not worth a step.
            outcome.is_offered = seen.any_rewrote or (not again and any(Pairing(model, outcome.result).changed))
        outcome.blockers = interface_blockers(model, outcome.result)
        if self._split and outcome.is_offered and not outcome.blockers and can_be_split(model, outcome.result):
            pairing = Pairing(model, with_functions_apart(model, outcome.result), looks_past_changes=True)
            outcome.patches = PartPatches(model, pairing)
            parts = standing_alone(find_parts(model, pairing), outcome.patches, cast(Runtime, context.runtime))
            outcome.parts = {part.before[-1].output: part for part in parts}
        self._outcomes.append(outcome)
        return outcome


def _host(model: Model, outcome: _Outcome) -> Node | None:
    """Return the node at which to offer a result as a whole: the last that it changes, or else the last of all."""
    if not outcome.is_offered:
        return None
    nodes = [node for node in model.main.ordered() if node.results]
    nodes = [node for node in nodes if node.output not in outcome.refusals] or nodes
    # The agenda looks again at the nodes that the latest step has added or rewired.
    latest = model.patches[-1].added if outcome.parts else Pairing(model, outcome.result).changed[0]
    return next((node for node in reversed(nodes) if node in latest), nodes[-1] if nodes else None)


def from_function(
    function: _Optimizer, name: str | None = None, *, split: bool = False, watch: Watched | None = None
) -> Pass:
    """Make a pass of a function that optimises a whole model, such as `onnxslim.slim`.

    The function gets a copy, and returns a model or changes the copy. Its result is one step, which is drawn, checked
    and undone like any other. It is blocked where the result has other inputs or outputs.

    split: make a proposal of each changed region. Regions that are right only together share one.
    watch: the functions, methods or classes that decide at one node, which they get as an argument. Each node at
        which they give up is a blocked site, with the line that refused and the reason.
    """
    if not callable(function):
        raise RuleError(
            f"Expected a function that takes and returns an onnx.ModelProto, not {type(function).__name__}."
        )
    own = getattr(getattr(function, "func", function), "__name__", "")
    name = name or (own if own.isidentifier() else "function")
    return _AtNodes(function, name, split, watch) if split or watch is not None else _OneStep(function, name)
