"""Runs a function with its matchers watched, and makes a blocked site of each node at which they gave up."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType
from typing import TypeVar

from workbench.adapters.watching.decisions import Decision, Reader
from workbench.adapters.watching.foreign_nodes import Directory, Shape, shapes_among, shapes_in
from workbench.adapters.watching.recorder import Call, Recorder
from workbench.adapters.watching.source import is_failure
from workbench.adapters.watching.wording import Wording, expected
from workbench.errors import RuleError
from workbench.graph.model import Model
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding
from workbench.words import some

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class _Attempt:
    """What is kept of one call. It is worded at once, since the matcher goes on to change its graph."""

    node: Shape
    #: The model's node, or None where the tool's node cannot be traced back to one.
    anchor: Node | None
    reached: tuple[Shape, ...]
    #: The model's nodes for those that it reached, and for all that it or its helpers handled.
    nodes: frozenset[Node]
    handled: frozenset[Node]
    made: tuple[Shape, ...]
    #: Whether it was seen to change the graph, and did not answer that it had failed.
    edited: bool
    #: Whether it answered with a failure, a condition is seen to have caused that, and no rewrite can have come first.
    gave_up: bool
    blocker: Blocker
    progress: tuple[int, ...]


@dataclass(frozen=True)
class Refusals:
    """What watching one run has shown."""

    #: The closest attempt at each node where none rewrote.
    sites: dict[Node, Finding]
    #: What there is to say that belongs to no node of the model.
    unplaced: tuple[Blocker, ...]
    any_rewrote: bool


class Watcher:
    """Watches one run of a function on a copy of the model."""

    def __init__(self, model: Model, watched: Collection[CodeType]) -> None:
        self._watched, self._directory, self._reader = watched, Directory(model), Reader()
        self._attempts: list[_Attempt] = []

    def run(self, function: Callable[[], T]) -> T:
        recorder = Recorder(self._watched, self._note)
        answer = recorder.run(function)
        # A class's other methods run without a node even where the graph has none for its matcher.
        if recorder.nodeless and not self._attempts and len(recorder.nodeless) == len(self._watched):
            names = ", ".join(sorted(recorder.nodeless))
            raise RuleError(f"{names} was never given a node. Watch the function that decides at one node")
        return answer

    def _note(self, call: Call) -> None:
        assert call.node is not None
        reading, name = self._reader.read(call), call.code.co_name
        failed = call.error is not None or is_failure(call.result)
        decision = reading.decision() if reading and failed else None
        reached = [call.node, *shapes_among(v for line in (call.lines or [])[-1:] for v in line.variables.values())]
        reached += [*shapes_among([call.result]), *(reading.nodes if reading else ())]
        if decision:
            reached += [node for link in decision.chain() for node in link.reading.nodes if node.op != "Constant"]
        directory = self._directory.among({*reached, *call.seen.nodes})
        anchor = directory.find(call.node)
        if decision and not decision.doubts:
            wording = Wording(directory)
            culprit = wording.culprit(decision)
            at = (culprit and directory.find(culprit)) or anchor
            blocker = Blocker(Kind.GUARD, at, expected(decision), wording.found(decision), source=_line(decision))
        else:
            why = "no condition that stopped it" if reading else "no source in which to look for the cause"
            why = _undecided(decision) if decision else why
            found = f"that it did not, and {why}" if failed else "that it reported a match, and the nodes stayed"
            blocker = Blocker(Kind.GUARD, anchor, f"{name} to rewrite this node", found, source=None)
        denies = call.error is not None or (failed and call.result is not None)
        gave_up = decision is not None and (
            denies or decision.is_firm or not (call.made or (reading and reading.has_acted()))
        )
        nodes, handled = (frozenset(filter(None, map(directory.find, s))) for s in (reached, call.seen.nodes))
        edited = not denies and call.seen.any_edited(call.made)
        progress = decision.progress if decision else ()
        self._attempts.append(
            _Attempt(
                call.node, anchor, tuple(reached), nodes, handled, tuple(call.made), edited, gave_up, blocker, progress
            )
        )

    def refusals(self, pass_name: str, result: Model) -> Refusals:
        left = {(shape.key, shape.inputs) for shape in shapes_in(result)}
        kept = {key for key, _ in left}
        by_node: dict[Node | Shape, list[_Attempt]] = {}
        for attempt in self._attempts:
            by_node.setdefault(attempt.anchor or attempt.node, []).append(attempt)
        rewrites = {attempt for attempt in self._attempts if _rewrote(attempt, left, kept, self._directory)}
        done = {attempt.anchor or attempt.node for attempt in rewrites}
        spent = done | {node for attempt in rewrites for node in _may_have_replaced(attempt)}
        sites, unplaced = {}, [] if self._attempts else [self._never_called()]
        for place, attempts in by_node.items():
            # A node may also have gone with a match that began at another.
            is_gone = not any(attempt.node.key in kept for attempt in attempts)
            # Attempts at a node that is not placed may have been at several of the same names.
            refused = [attempt for attempt in attempts if attempt not in rewrites]
            if not refused or (place in done and isinstance(place, Node)) or (is_gone and place in spent):
                continue
            best = max(refused, key=lambda attempt: attempt.progress)
            if isinstance(place, Shape):
                where = f"the tool's {place.op} that gives {''.join(place.outputs[:1])}"
                found = f"{best.blocker.found}. That was at {where}, which cannot be traced to one node of the model"
                unplaced.append(replace(best.blocker, at=None, found=found))
            else:
                nodes = tuple(sorted(best.nodes, key=lambda node: node.order))
                sites[place] = Finding(pass_name, place, nodes, blockers=(best.blocker,), evidence=len(nodes))
        return Refusals(sites, tuple(unplaced), bool(rewrites))

    def _never_called(self) -> Blocker:
        # Methods are named by their classes.
        names = some(sorted({code.co_qualname.split(">.")[-1].partition(".")[0] for code in self._watched}), 3)
        found = "none. Calls in another process, or in a thread that was already running, are not seen"
        return Blocker(Kind.GUARD, None, f"a call of {names} with a node", found, source=None)


def _line(decision: Decision) -> str:
    return f"{decision.reading.call.code.co_filename}:{decision.step.statement.lineno}"


def _undecided(decision: Decision) -> str:
    options = sorted((decision, *decision.doubts), key=lambda option: option.step.statement.lineno)
    needs = "; ".join(f"{expected(option)} ({Path(_line(option)).name})" for option in options)
    return f"it is not known which of these it needed: {needs}"


def _may_have_replaced(attempt: _Attempt) -> set[Node]:
    """Return the nodes that a rewrite handled, other than those which its new nodes read."""
    read = {name for node in attempt.made for name in node.inputs}
    return {node for node in attempt.nodes | attempt.handled if node.output.name not in read}


def _rewrote(attempt: _Attempt, left: Collection[object], kept: Collection[object], directory: Directory) -> bool:
    """Return True if the attempt's work is seen. Many matchers return None whether they match or not."""
    outputs = {name for node in attempt.reached for name in node.outputs}
    if attempt.edited or any(node.key in kept and outputs.intersection(node.outputs) for node in attempt.made):
        return True
    # A later stage may have replaced the node that it made, too.
    takes_over = (node for node in attempt.made if directory.defines(node))
    if any(node.key in kept or attempt.node.key not in kept for node in takes_over):
        return True
    return not attempt.gave_up and any((node.key, node.inputs) not in left for node in attempt.reached)
