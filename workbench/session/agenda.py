"""Keeps the worklist of pending sites.

After a step, only the sites that read something it changed are examined again.
"""

from __future__ import annotations

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import TypeAlias

from workbench.graph.model import Model
from workbench.graph.nodes import Node
from workbench.graph.wide import Rewired
from workbench.passes import catalogue
from workbench.rules.findings import Proposal
from workbench.rules.growth import ALLOWANCE
from workbench.rules.protocol import Context, Pass, Runtime
from workbench.rules.visit import ModelVisitor
from workbench.session.history import History, site_keys
from workbench.session.rejections import watched

_WHOLE_MODEL = -1
#: How often one costly change is followed up at once, before the agenda starts to postpone it.
_PROMPT_TURNS = 4
_MANY_WATCHERS = 256


#: The place of a node in a queue: its index in the main graph, its order, and its id.
_Entry: TypeAlias = tuple[int, tuple[tuple[int, ...], ...], int]


def _entry(node: Node | None) -> _Entry:
    if node is None:
        return 0, (), _WHOLE_MODEL
    # The index is the start of the order. It comes first because the heap compares numbers far sooner than tuples.
    order = node.order
    return order[0][0], order, node.id


class _Queue:
    """The nodes at which one pass is ready or has not yet looked, in the order of the graph."""

    def __init__(self, owner: Pass) -> None:
        self.owner = owner
        self.heap: list[_Entry] = []
        self.unseen: set[int] = set()
        self.ready: dict[int, Proposal] = {}
        #: The nodes at which the pass has found a site at some time, ready or not.
        self.sites: set[int] = set()
        #: Whether every node has to be queued before the next use.
        self.reset = True

    def push(self, node: Node | None) -> None:
        key = node.id if node else _WHOLE_MODEL
        if not self.reset and key not in self.unseen:
            self.unseen.add(key)
            self.ready.pop(key, None)
            heapq.heappush(self.heap, _entry(node))

    def refill(self, model: Model) -> None:
        ops = self.owner.ops
        nodes = model.nodes.values() if ops is None else [node for op in ops for node in model.by_op[op].values()]
        wanted = filter(self.owner.may_have_site, nodes)
        self.heap = [_entry(None)] if self.owner.whole_model else sorted(map(_entry, wanted))
        self.unseen, self.ready, self.reset = {key for _, _, key in self.heap}, {}, False


class Agenda:
    """The pending sites of all passes, with one queue for each pass.

    Three kinds of change are costly to follow up: one at a wide node, one that very many sites have read, and one to
    the allowance for growth, which any step may use. When such a change keeps recurring, it is postponed until the
    passes that have fired so far are done, which keeps a run linear. That can only delay a proposal, since every
    proposal is made again for the current graph before it is returned.
    """

    def __init__(self, history: History, runtime: Runtime, passes: Sequence[Pass]) -> None:
        self.history, self.model, self.runtime = history, history.model, runtime
        self.set_passes(passes)
        history.proposal_at = self._proposal_at

    def _proposal_at(self, pass_name: str, anchor: Node) -> Proposal | None:
        owner = next((owner for owner in (*self.passes, *catalogue.PASSES) if owner.name == pass_name), None)
        fits = owner and not owner.whole_model and anchor.alive and (owner.ops is None or anchor.op in owner.ops)
        finding = owner.look(anchor, self.context) if owner and fits else None
        return finding.proposal if finding else None

    def set_passes(self, passes: Sequence[Pass]) -> None:
        self.passes = tuple(passes)
        self._queues = [_Queue(owner) for owner in passes]
        self._restless = [q for q in self._queues if isinstance(q.owner, ModelVisitor) and q.owner.restless]
        self._by_op: dict[str, list[_Queue]] = {}
        self._watchers: defaultdict[Hashable, set[tuple[_Queue, int]]] = defaultdict(set)
        self._turns: Counter[Hashable] = Counter()
        self._postponed: set[Hashable] = set()
        #: The index of the last pass that has made a proposal.
        self._furthest = 0

    @property
    def context(self) -> Context:
        return Context(self.model, self.history.target, self.runtime)

    def _queues_for(self, op: str) -> list[_Queue]:
        if op not in self._by_op:
            wanting = (
                q for q in self._queues if not q.owner.whole_model and (q.owner.ops is None or op in q.owner.ops)
            )
            self._by_op[op] = list(wanting)
        return self._by_op[op]

    def _catch_up(self) -> None:
        """Queue again every site that read something which has changed since the last call."""
        touched = self.model.touched
        if Model.EVERYTHING in touched:
            self.set_passes(self.passes)
        elif touched:
            for queue in self._restless:
                queue.push(None)
            if ALLOWANCE in self._watchers:
                touched.add(ALLOWANCE)
            costly = {topic for topic in touched if self._is_costly(topic)}
            for topic in touched - costly:
                self._follow_up(topic, costly)
            self._turns.update(costly)
            for topic in costly:
                if self._turns[topic] > _PROMPT_TURNS:
                    self._postponed.add(topic)
                else:
                    self._follow_up(topic)
        touched.clear()

    def _is_costly(self, topic: Hashable) -> bool:
        return isinstance(topic, Rewired) or topic is ALLOWANCE or len(self._watchers.get(topic, ())) > _MANY_WATCHERS

    def _follow_up(self, topic: Hashable, costly: set[Hashable] | None = None) -> None:
        """Queue the sites that a change affects. Given `costly`, add the sites at wide nodes to that set instead."""
        nodes = self.model.nodes
        if isinstance(topic, Rewired):
            for part in self.model.topics(nodes[topic.node_id]) if topic.node_id in nodes else ():
                self._follow_up(part)
            return
        if isinstance(topic, int) and topic in nodes:
            for queue in self._queues_for(nodes[topic].op):
                if not queue.reset and (queue.owner.may_have_site is None or queue.owner.may_have_site(nodes[topic])):
                    queue.push(nodes[topic])
        for queue, key in self._watchers.pop(topic, ()):
            node = nodes.get(key)
            if costly is not None and node and node.is_wide:
                costly.add(Rewired(key))
            elif node or key == _WHOLE_MODEL:
                queue.push(node)

    def _follow_up_postponed(self) -> None:
        while self._postponed:
            self._follow_up(self._postponed.pop())

    def _look(self, queue: _Queue, key: int, context: Context) -> Proposal | None:
        node, owner, seen = self.model.nodes.get(key), queue.owner, self.model.seen
        proposal = None
        # An id is used again after an undo, perhaps for another operator.
        if owner.whole_model or (node and (owner.ops is None or node.op in owner.ops) and any(node.outputs)):
            seen.clear()
            if found := owner.glance(node, context):
                queue.sites.add(key)
            proposal = found if isinstance(found, Proposal) else None
            if owner.whole_model:
                seen.clear()
            if proposal:
                seen.update(site_keys(owner.name, node), watched(proposal) if node else ())
            site = queue, key
            for topic in seen:
                self._watchers[topic].add(site)
        queue.unseen.discard(key)
        if proposal and not self.history.blocking_step(owner.name, node, proposal):
            queue.ready[key] = proposal
            return proposal
        queue.ready.pop(key, None)
        return None

    def next(self, only: Collection[str] | None = None) -> Proposal | None:
        """Return the first pending proposal, by the order of passes and then of nodes.

        `only` names the passes to ask.
        """
        self._catch_up()
        context = self.context
        queues = list(enumerate(self._queues))
        if only is not None:
            queues = [(index, queue) for index, queue in queues if queue.owner.name in only]
        if self._postponed:
            for index, queue in queues:
                if index <= self._furthest and (proposal := self._first(queue, context)):
                    return proposal
            self._follow_up_postponed()
        for index, queue in queues:
            if (queue.heap or queue.reset) and (proposal := self._first(queue, context)):
                self._furthest = max(self._furthest, index)
                return proposal
        return None

    def _first(self, queue: _Queue, context: Context) -> Proposal | None:
        if queue.reset:
            queue.refill(self.model)
        while queue.heap:
            _, order, key = queue.heap[0]
            known, node = queue.ready.get(key), self.model.nodes.get(key)
            if node is None or node.order == order:
                if known and known.state is self.model.state:
                    return known
                if (known or key in queue.unseen) and (proposal := self._look(queue, key, context)):
                    return proposal
                heapq.heappop(queue.heap)
            else:
                heapq.heapreplace(queue.heap, _entry(node))
        return None

    def advance(self, seconds: float = math.inf) -> bool:
        """Examine sites until the time is up, which keeps a view responsive. Return True if none is left."""
        deadline = time.monotonic() + seconds
        self._catch_up()
        self._follow_up_postponed()
        context = self.context
        for queue in self._queues:
            if queue.reset:
                queue.refill(self.model)
            moved = [key for key, known in queue.ready.items() if self._is_outdated(known)]
            for key in [*sorted(queue.unseen), *moved]:
                self._look(queue, key, context)
                if time.monotonic() > deadline:
                    return False
        return True

    def _is_outdated(self, known: Proposal) -> bool:
        """Return True if the proposal's anchor has been rewired or, if it has no anchor, if the model has changed."""
        return not known.anchor.alive if known.anchor else known.state is not self.model.state

    def candidates(self, owner: Pass) -> list[Node] | None:
        """Return nodes among which are all anchors of a pass's matches, or None if it has not looked everywhere."""
        self._catch_up()
        queue = next((queue for queue in self._queues if queue.owner is owner), None)
        if queue is None or queue.reset or queue.unseen or self._postponed or owner.whole_model:
            return None
        return sorted(filter(None, map(self.model.nodes.get, queue.sites)), key=lambda node: node.order)

    def known(self) -> list[Proposal]:
        """Return the pending proposals found so far.

        One that no later step has affected may date from an earlier state.
        """
        found: list[Proposal] = []
        for queue in self._queues:
            ready = (known for known in queue.ready.values() if known.anchor is None or known.anchor.alive)
            found += sorted(ready, key=lambda known: known.anchor.order if known.anchor else ())
        return found
