"""Gathers the sites from every search into one list, with the best supported cause for each, and ranks them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from workbench.graph.nodes import Node
from workbench.rules.blockers import Kind
from workbench.session.explain.explanation import Equivalence, Site
from workbench.session.explain.site_search import is_only_cluttered


class Gathering:
    """Starts from the sites that the passes see. Those from the other searches add to them, or correct them."""

    def __init__(self, seen: Iterable[Site]) -> None:
        self._sites: dict[Site, None] = {}
        self._at: defaultdict[Node, list[Site]] = defaultdict(list)
        for site in seen:
            self._put(site)

    @property
    def sites(self) -> list[Site]:
        return list(self._sites)

    def _put(self, site: Site) -> None:
        self._sites[site] = None
        for node in site.finding.nodes:
            self._at[node].append(site)

    def _overlapping(self, site: Site) -> list[Site]:
        """Return the sites that end inside this one, or inside which it ends, or that have its anchor."""
        nodes = site.finding.nodes
        others = dict.fromkeys(other for node in nodes for other in self._at[node] if other in self._sites)
        return [
            other
            for other in others
            if other.finding.nodes[-1] in nodes or nodes[-1] in other.finding.nodes or other.anchor is site.anchor
        ]

    def add(self, site: Site) -> None:
        """Add a site that its pass does not see, unless the pass's own finding there is as good."""
        others = self._overlapping(site)
        own = [other for other in others if other.owner is site.owner]
        if site.equivalence is Equivalence.DIFFERENT or (site.check and site.equivalence is Equivalence.UNKNOWN):
            # It only comes close. A near miss says more, as it names the place, and can borrow this comparison.
            for other in own:
                if other.finding.distance and not other.check and set(other.finding.nodes) <= set(site.finding.nodes):
                    self._replace(other, replace(other, equivalence=site.equivalence, check=site.check))
            if not own and not any(other.check or (other.finding.near and _covers(other, site)) for other in others):
                self._put(site)
            return
        if true := [
            other for other in own if other.hidden or _has_true_blockers(other) or _names_the_cause(other, site)
        ]:
            if (first := true[0]).blockers and not first.prepare:
                known = {"equivalence": site.equivalence, "check": site.check} if first.finding.distance else {}
                self._replace(first, replace(first, prepare=site.prepare, **known))  # type: ignore[arg-type]
            return
        if site.check and any(other.check and _covers(other, site) and other.prepare for other in others):
            return
        for other in others:
            is_weaker = other.check or not (other.hidden or _has_true_blockers(other))
            if other in own or (site.equivalence and is_weaker and _covers(site, other)):
                del self._sites[other]
        self._put(site)

    def _replace(self, old: Site, new: Site) -> None:
        del self._sites[old]
        self._put(new)

    def drop_unasked(self) -> None:
        """Drop the sites that are of interest only to one who asks about their pass.

        Those are refused matches inside another rule's site, and clean-ups across a Cast that changes the type.
        """
        for site in self.sites:
            is_part = not site.finding.near and any(
                o.finding.near and _covers(o, site) for o in self._overlapping(site)
            )
            extra = (blocker.at for blocker in site.blockers if blocker.kind is Kind.INTERPOSED and blocker.at)
            if is_part or (site.owner.exact and any(node.input.element != node.output.element for node in extra)):
                del self._sites[site]


def _has_true_blockers(site: Site) -> bool:
    return site.finding.pattern is None or not site.finding.distance or is_only_cluttered(site.finding)


def _names_the_cause(near_miss: Site, same: Site) -> bool:
    """Return True if a near miss says more than that its nodes are another spelling.

    It does if it differs in one constant alone, or if the pattern fits only with constants that the nodes do not have.
    """
    finding = near_miss.finding
    has_one_constant = finding.distance == 1 and finding.blockers[0].kind is Kind.CONSTANT
    is_same_place = same.check is not None and set(finding.nodes) == set(same.finding.nodes)
    return is_same_place and (has_one_constant or same.has_new_constants)


def _covers(large: Site, small: Site) -> bool:
    ours, theirs = set(large.finding.nodes), set(small.finding.nodes)
    return len(ours) >= len(theirs) and 2 * len(ours & theirs) > len(theirs)


def concerns(site: Site, node: Node) -> bool:
    """Return True if the node is part of the site, or computes a value that one of its blockers is about."""
    return node in site.finding.nodes or any(b.value and b.value.raw_producer is node for b in site.blockers)


def ranked(sites: Sequence[Site], order: Sequence[str]) -> list[Site]:
    """Put the ready sites first, as a run would take them. Then come those that are closest, and would save most."""
    place = {name: index for index, name in enumerate(order)}

    def rank(site: Site) -> tuple[object, ...]:
        finding, in_run = site.finding, (place[site.pass_name], site.anchor.order if site.anchor else ())
        if not site.blockers:
            return 0, *in_run
        is_cured = bool(site.remedy and site.remedy.verified) or all(b.kind is Kind.OPSET for b in site.blockers)
        if is_cured:
            return 1, bool(site.remedy and site.remedy.changes_interface), -len(finding.nodes), *in_run
        doubt = [Equivalence.SAME, None, Equivalence.UNKNOWN, Equivalence.DIFFERENT].index(site.equivalence)
        return 2, not finding.near, doubt, finding.distance, -finding.evidence, -len(finding.nodes), *in_run

    anchors = Counter((site.owner, site.anchor) for site in sites)
    return [replace(site, shares_anchor=anchors[site.owner, site.anchor] > 1) for site in sorted(sites, key=rank)]
