"""The commands that only change what is shown: tabs, clicks in pictures, search, and the way back."""

from __future__ import annotations

from dataclasses import replace

from workbench.graph.nodes import Node
from workbench.render.pictures import keys
from workbench.render.pictures.scopes import parts, path_to
from workbench.widgets.commands.base import Commands
from workbench.widgets.view import Inspected, Listing, Place, SideTab, Tab

#: How many more items a cut list shows after a click.
_MORE = 500


class Navigating(Commands):
    def tab(self, name: str) -> None:
        view = self._view
        if Tab(name) is Tab.EXPORT and view.tab in (Tab.PROPOSAL, Tab.GRAPH, Tab.WHY_NOT):
            view.picture_tab = view.tab
        elif Tab(name) is not view.tab:
            view.opened = []
        view.tab = Tab(name)

    def close_refutation(self) -> None:
        self._view.refutation = None

    def side(self, name: str) -> None:
        self._view.show_side(SideTab(name))

    def widen(self) -> None:
        """Hide the side panel on this tab, or show it again."""
        self._view.wide ^= {self._view.tab}

    def more(self, key: str, shown: int) -> None:
        """Open a list that was cut after this many items."""
        self._view.limits[key] = shown + _MORE

    def review(self, number: int) -> None:
        """Show a step, and leave the model as it is."""
        view = self._view
        view.reviewed, view.tab, view.opened = self._engine.history.step(number), Tab.PROPOSAL, []

    def resume(self) -> None:
        self._view.reviewed, self._view.tab, self._view.opened = None, Tab.PROPOSAL, []

    # The Inspector

    def _inspect(self, subject: Inspected) -> None:
        self._view.visit(self._view.place, subject)
        self.search("")

    def inspect_rule(self, number: int | None = None) -> None:
        """Show the pass of a step, by default of the drawn proposal."""
        self._inspect(None if number is None else self._engine.history.step(number).proposal)

    def inspect_edge(self) -> None:
        self._inspect(Listing.EDGE)

    def search(self, query: str) -> None:
        self._view.query = query.strip()
        self._view.show_side(SideTab.INSPECTOR)

    # Pictures

    def click(self, key: str) -> None:
        """Handle a click on a box or an edge in a picture, or on the stub that stands for hidden neighbours."""
        view, (kind, _, rest) = self._view, key.partition(":")
        if kind in ("above", "below"):
            view.opened.append(key)
        elif kind == "scope":
            if part := next((part for part in parts(view.scope) if keys.scope_key(part.name) == key), None):
                view.visit(replace(view.place, scopes=(*view.place.scopes, part)), None)
        elif kind == keys.EDGE:
            self.inspect_edge()
        elif kind == "value":
            self._inspect(keys.value_of(key, self._engine.model))
        elif kind == "node" and view.tab is Tab.GRAPH and view.place.centre:
            self.show_node(int(rest))
        elif kind == "node":
            self._inspect(self._drawn_node(int(rest)))
        elif kind == "header":
            self.inspect_rule()

    def _drawn_node(self, key: int) -> Node | None:
        """Return the node of this id that the picture shows, which may not be in the current graph."""
        drawn = self._view.drawn if self._view.tab is Tab.PROPOSAL else None
        patches = [drawn.patch] if drawn else []
        patches += [step.proposal.patch for step in reversed(self._engine.history.steps) if step.applied]
        changed = (node for patch in patches for node in (*patch.removed, *patch.added) if node.id == key)
        return self._engine.model.nodes.get(key) or next(changed, None)

    def _go(self, place: Place, subject: Inspected) -> None:
        self._view.visit(place, subject)
        self._view.tab, self._view.opened = Tab.GRAPH, []

    def _go_to_node(self, node: Node) -> None:
        self._go(Place(node.graph, tuple(path_to(node)), node), node)

    def show_node(self, key: int) -> None:
        """Show a node among its neighbours."""
        self._go_to_node(self._node(key))
        self.search("")

    def show_body(self, owner: int | None, index: int = 0) -> None:
        """Show the overview of a node's body, or of the main graph if `owner` is None."""
        self._go(Place(None if owner is None else self._node(owner).bodies[index]), None)

    def show_scope(self, depth: int) -> None:
        """Show one of the scopes of the trail. The node that was centred stays marked."""
        place = self._view.place
        self._go(Place(place.body, place.scopes[:depth]), place.centre)

    def back(self) -> None:
        self._view.go_back()

    def export_node(self, key: int) -> None:
        self.show_node(key)
        self.tab(Tab.EXPORT)
