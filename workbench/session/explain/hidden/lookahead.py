"""Runs the shipped passes ahead and takes their steps back, to learn which sites appear and which passes they need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from workbench.check import flow
from workbench.graph.nodes import Node, Value
from workbench.passes import catalogue
from workbench.rules.blockers import Blocker, Kind, interposed
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Context, Pass
from workbench.rules.rewrite import Rule
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Equivalence, Move, Site
from workbench.session.explain.site_search import is_plain_match
from workbench.session.explain.sites import carried_over, move_of, play, reexamine, successors
from workbench.session.history import Decision
from workbench.words import listed


@dataclass(frozen=True)
class _Made:
    """What is kept of a step that was taken back: enough to tell what it is for, and to make it again."""

    owner: Pass
    anchor: Node | None
    #: The values that it defines anew, those that lose a reader, and those that its site reads.
    changes: frozenset[Value]
    frees: frozenset[Value]
    reads: frozenset[Value]

    @classmethod
    def of(cls, owner: Pass, proposal: Proposal) -> _Made:
        patch = proposal.patch
        changes = {v for node in (*patch.removed, *patch.added) for v in node.results}
        frees = {value for node in patch.deleted for value in node.operands}
        reads = _values([*proposal.nodes, *proposal.consulted])
        return cls(owner, proposal.anchor, frozenset(changes), frozenset(frees), frozenset(reads))


def _values(nodes: Iterable[Node]) -> set[Value]:
    return {value for node in nodes for value in (*node.operands, *node.results)}


@dataclass(frozen=True)
class _Later:
    """A match that appears after some number of steps."""

    rule: Rule
    finding: Finding
    after: int


class _Watched(Pass):
    """A rule that keeps its latest finding at each node, also where only the target holds it back."""

    def __init__(self, rule: Rule, settled: Collection[int]) -> None:
        super().__init__(rule.function, rule.exact, rule.name)
        self.rule, self.ops, self._settled = rule, rule.ops, settled
        self.latest: dict[int, Finding] = {}

    def look(self, node: Node | None, context: Context) -> Finding | None:
        assert node is not None
        self.latest.pop(node.id, None)
        if finding := None if node.id in self._settled else self.rule.match(node, context):
            self.latest[node.id] = finding
        return finding


class Lookahead:
    """One run from the current graph. The user's own rules are watched during it, but do not fire.

    Of the exact rules, which only tidy up and have very many sites, it watches those in `named`. No rule looks at
    the nodes of a match in `known` that only the opset or the target holds back.
    """

    def __init__(
        self,
        agenda: Agenda,
        own: Sequence[Rule],
        named: Sequence[Rule],
        known: Sequence[Finding],
        progress: Callable[[str], None],
    ) -> None:
        waiting = (f for f in known if f.blockers and all(b.opset or b.other_target for b in f.blockers))
        settled = {node.id for finding in waiting if not own for node in finding.nodes}
        self._agenda, self._made, self._later = agenda, list[_Made](), list[_Later]()
        #: For each rule, the passes that its latest site needed. Layers are alike, so those are tried first.
        self._needed: dict[Rule, frozenset[Pass]] = {}
        self._by_origin: defaultdict[int, list[Node]] = defaultdict(list)
        #: For each node that the run removes or replaces, by its id: the pass that does so.
        self.taken_by: dict[int, Pass] = {}
        model, self.state = agenda.model, agenda.model.state
        # The other agenda clears the record of changes, which the session's own may not have read yet.
        unread = set(model.touched)
        try:
            with agenda.history.temporary_steps():
                self._run(own, named, settled, progress)
        finally:
            model.touched.clear()
            model.touched.update(unread)
        for node in model.nodes.values() if self._later else ():
            for origin in node.origins:
                self._by_origin[origin].append(node)

    def _run(
        self, own: Sequence[Rule], named: Sequence[Rule], settled: Collection[int], progress: Callable[[str], None]
    ) -> None:
        passes = {owner.name: owner for owner in (*own, *catalogue.PASSES, *own)}
        rules = (owner for owner in passes.values() if isinstance(owner, Rule))
        watched = {r.name: _Watched(r, settled) for r in rules if not r.exact or r in own or r in named}
        scout = Agenda(self._agenda.history, self._agenda.runtime, list((passes | watched).values()))
        while (proposal := scout.next()) is not None:
            owner = passes[proposal.pass_name]
            progress(f"trying {owner.name} first")
            if isinstance(owner, Rule) and owner.name in watched and proposal.anchor:
                ready = watched[owner.name].latest.pop(proposal.anchor.id)
                self._later += [_Later(owner, replace(ready, proposal=None), len(self._made))] if self._made else []
            play(scout.history, Move("", Decision.REJECT if owner in own else Decision.ACCEPT, proposal))
            if owner not in own:
                self._made.append(_Made.of(owner, proposal))
                self.taken_by |= {node.id: owner for node in proposal.patch.deleted}
        for watcher in watched.values() if self._made else ():
            left = (f for f in watcher.latest.values() if f.near and f.blockers and f.anchor and f.anchor.alive)
            self._later += [_Later(watcher.rule, finding, len(self._made)) for finding in left]

    def passes_before(self, owner: Pass) -> list[str]:
        """Return the passes whose steps lead up to the first step of this one, or [] if it did not fire."""
        first = next((index for index, made in enumerate(self._made) if made.owner is owner), 0)
        reads = self._made[first].reads if first else frozenset()
        earlier = self._made[:first]
        near = [made for made in earlier if reads & (made.changes | made.frees)] or earlier
        return list(dict.fromkeys(made.owner.name for made in near))

    def sites(self, asked: Collection[Pass]) -> list[Site]:
        """Return a site in the current graph for each later match. Some of them may match now too."""
        return [site for later in self._later if later.rule in asked and (site := self._site(later))]

    def _now(self, node: Node) -> list[Node]:
        """Return the current nodes that a later node comes from, those of the same operator first."""
        found = {earlier for origin in node.origins for earlier in self._by_origin.get(origin, ())}
        return sorted(found, key=lambda earlier: (earlier.id != node.id, earlier.op != node.op, earlier.order))

    def _site(self, later: _Later) -> Site | None:
        future = later.finding
        sources = {node: earlier[0] for node in future.nodes if (earlier := self._now(node))}
        if future.anchor not in sources:
            return None
        anchor, extra = sources[future.anchor], _between(set(sources.values()))
        blockers = {
            node: replace(interposed(node), found=f"an extra {node.op}, which other passes remove") for node in extra
        }
        unchanged = {now for node, now in sources.items() if now.op == node.op}
        for node, now in sources.items():
            if now not in unchanged:
                blockers[now] = Blocker(Kind.OPERATOR, now, node.op, f"{now.op}, which other passes rewrite")
        unseen = Blocker(Kind.GUARD, anchor, "a match", "one only after other passes have run")
        own = list(blockers.values()) or [unseen]
        later_blockers = carried_over(future.blockers, lambda node: next(iter(self._now(node)), anchor))
        nodes = tuple(sorted({*sources.values(), *extra}, key=lambda node: node.order))
        finding = replace(future, anchor=anchor, nodes=nodes, blockers=(*own, *later_blockers), distance=len(own))
        same = Equivalence.SAME if is_plain_match(future) else None
        prepare = partial(self._prepare, later)
        return Site(later.rule, finding, self._agenda.model.state, equivalence=same, hidden=True, prepare=prepare)

    def _prepare(self, later: _Later) -> tuple[list[Move], Finding] | None:
        """Make as few of the steps as the site needs. Return them, and what the rule then finds."""
        every = self._made[: later.after]
        steps = _serving(every, later, self._needed.get(later.rule, ()))
        if not self._suffices(steps, later):
            steps = _serving(every, later, {made.owner for made in every})
            if not self._suffices(steps, later) and not self._suffices(steps := every, later):
                return None
            for owner in dict.fromkeys(made.owner for made in reversed(steps)):
                if self._suffices(fewer := [made for made in steps if made.owner is not owner], later):
                    steps = fewer
            passes = self._needed[later.rule] = frozenset(made.owner for made in steps)
            steps = fewer if self._suffices(fewer := _serving(steps, later, passes), later) else steps
        moves = self._replay(steps)
        text = f"run {listed(list(dict.fromkeys(move.proposal.pass_name for move in moves)))} first"
        after = reexamine(self._agenda, later.rule, later.finding)
        return ([replace(move, text=text) for move in moves], after) if after else None

    def _suffices(self, steps: Sequence[_Made], later: _Later) -> bool:
        with self._agenda.history.temporary_steps():
            self._replay(steps)
            found = reexamine(self._agenda, later.rule, later.finding, near_misses=False)
        wanted = later.finding
        return (
            found is not None
            and found.near
            and len(found.blockers) <= len(wanted.blockers)
            and ({blocker.kind for blocker in found.blockers} <= {blocker.kind for blocker in wanted.blockers})
        )

    def _replay(self, steps: Sequence[_Made]) -> list[Move]:
        agenda, moves = self._agenda, []
        for made in steps:
            places: Iterable[Node | None] = successors(agenda.model, made.anchor) if made.anchor else [None]
            if move := next(filter(None, (move_of(agenda, made.owner, node, "") for node in places)), None):
                moves.append(play(agenda.history, move))
        return moves


def _between(nodes: Collection[Node]) -> list[Node]:
    """Return the other nodes through which data flows from one of these nodes to another."""
    last = max(node.order for node in nodes)
    results = (value for node in nodes for value in node.results)
    below = set(flow.downstream(results, lambda node, _: node.order <= last and node.op not in flow.MEASURING))
    found = set(nodes)
    for node in (todo := list(nodes)):
        fresh = {value.producer for value in node.operands if value in below and value.producer} - found
        todo += fresh
        found |= fresh
    return sorted(found - set(nodes), key=lambda node: node.order)


def _serving(steps: Sequence[_Made], later: _Later, passes: Collection[Pass]) -> list[_Made]:
    """Return the steps of these passes that change what the site reads, or what the other steps among them read."""
    wanted = _values(later.finding.nodes)
    inner = {value for node in later.finding.nodes[:-1] for value in node.results}
    chosen = []
    for made in reversed(steps):
        if made.owner in passes and not (made.changes.isdisjoint(wanted) and made.frees.isdisjoint(inner)):
            chosen.append(made)
            wanted |= made.reads
    return chosen[::-1]
