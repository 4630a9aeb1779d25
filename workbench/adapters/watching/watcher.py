"""Runs a function with its matchers watched, and makes a blocked site of each node at which they gave up."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import CodeType
from typing import TypeVar

from workbench.adapters.watching.decisions import Reader
from workbench.adapters.watching.foreign_nodes import Directory, Shape, shapes_among, shapes_in
from workbench.adapters.watching.recorder import Call, Recorder
from workbench.adapters.watching.source import is_failure
from workbench.adapters.watching.wording import Wording, expected
from workbench.errors import RuleError
from workbench.graph.model import Model
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding

T = TypeVar("T")


@dataclass(frozen=True)
class _Attempt:
    """What is kept of one call. It is worded at once, since the matcher goes on to change its graph."""

    node: Shape
    reached: tuple[Shape, ...]
    made: tuple[Shape, ...]
    #: Whether it answered with a failure, and a condition is seen to have caused that.
    gave_up: bool
    blocker: Blocker
    progress: tuple[int, ...]


class Watcher:
    """Watches one run of a function on a copy of the model."""

    def __init__(self, model: Model, watched: Collection[CodeType]) -> None:
        self._watched, self._directory, self._reader = watched, Directory(model), Reader()
        self._wording = Wording(self._directory)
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
            culprit = self._wording.culprit(decision)
            at = (culprit and self._directory.find(culprit)) or self._directory.find(call.node)
            source = f"{decision.reading.call.code.co_filename}:{decision.step.statement.lineno}"
            blocker = Blocker(Kind.GUARD, at, expected(decision), self._wording.found(decision), source=source)
        else:
            why = "no condition that stopped it" if reading else "no source in which to look for the cause"
            found = f"that it did not, and {why}" if failed else "that it reported a match, and the nodes stayed"
            blocker = Blocker(Kind.GUARD, self._directory.find(call.node), f"{name} to rewrite this node", found)
        unique = tuple({shape.key: shape for shape in reversed(reached)}.values())[::-1]
        progress = decision.progress if decision else ()
        self._attempts.append(_Attempt(call.node, unique, tuple(call.made), bool(decision), blocker, progress))

    def sites(self, pass_name: str, result: Model) -> tuple[dict[Node, Finding], bool]:
        """Return the closest attempt at each node where none rewrote, and whether any attempt did rewrite."""
        left = {shape.key: shape for shape in shapes_in(result)}
        by_node: dict[Node | None, list[_Attempt]] = {}
        for attempt in self._attempts:
            by_node.setdefault(self._directory.find(attempt.node), []).append(attempt)
        sites, any_rewrote = {}, False
        for anchor, attempts in by_node.items():
            if any(_rewrote(attempt, left) for attempt in attempts):
                any_rewrote = True
            # A node may also have gone with a match that began at another.
            elif anchor and any(attempt.node.key in left for attempt in attempts):
                best = max(attempts, key=lambda attempt: attempt.progress)
                found = {anchor, *filter(None, map(self._directory.find, best.reached))}
                nodes = tuple(sorted(found, key=lambda node: node.order))
                sites[anchor] = Finding(pass_name, anchor, nodes, blockers=(best.blocker,), evidence=len(nodes))
        return sites, any_rewrote


def _rewrote(attempt: _Attempt, left: dict[tuple[str, tuple[str, ...]], Shape]) -> bool:
    """Return True if the result shows the attempt's work. Many matchers return None whether they match or not."""
    outputs = {name for node in attempt.reached for name in node.outputs}
    if any(node.key in left and outputs.intersection(node.outputs) for node in attempt.made):
        return True
    changed = any(node.key not in left or left[node.key].inputs != node.inputs for node in attempt.reached)
    return changed and not attempt.gave_up
