"""The Queue panel: lists the pending sites by pass, and lets the user switch passes on or off and reorder them."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.errors import RuleError
from workbench.render.labels import short_name
from workbench.render.markup import Child, Markup, join, tag
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass
from workbench.widgets.panels.controls import alert, button, command, link, row
from workbench.widgets.view import View
from workbench.words import count

#: How many of a pass's sites are listed on each side of the chosen one.
_WINDOW = 6


def _site(proposal: Proposal, on: bool, text: str = "") -> Markup:
    anchor = proposal.anchor
    label = text or tag("code.wb-grow", short_name(anchor.label, 30) if anchor else "the whole model")
    look = "wb-inner.wb-faint" if text else "wb-inner"
    return row(label, "pick", proposal.pass_name, anchor and anchor.id, on=on, look=look, title=proposal.summary)


def _group(name: str, sites: Sequence[Proposal], current: Proposal | None) -> Child:
    head = row([tag("b.wb-grow", name), tag("span.wb-count", len(sites))], "pick", name, None, data_pass=name)
    if current is None or current.pass_name != name:
        return head
    index = next((n for n, site in enumerate(sites) if site.anchor is current.anchor), 0)
    first, last = max(index - _WINDOW, 0), index + _WINDOW
    return [
        head,
        first > 0 and _site(sites[first - 1], False, f"{first:,} earlier"),
        [_site(site, site is sites[index]) for site in sites[first:last]],
        last < len(sites) and _site(sites[last], False, f"{len(sites) - last:,} more"),
        tag("div.wb-group.wb-all", button("Accept all", "accept_all", name), button("Reject all", "reject_all", name)),
    ]


def _switch(owner: Pass, on: bool, pending: int) -> Markup:
    box = tag("input", type="checkbox", checked=on, **command("switch_pass", owner.name))
    moves = (
        link(arrow, "move_pass", owner.name, way, aria_label=f"Try {owner.name} {word}", disabled=not on)
        for arrow, way, word in (("↑", -1, "earlier"), ("↓", 1, "later"))
    )
    label = tag("label.wb-grow", box, owner.name, title=owner.summary)
    return tag("div.wb-row.wb-switch", label, pending > 0 and tag("span.wb-count", pending), moves)


def panel(view: View) -> Markup:
    groups: dict[str, list[Proposal]] = {}
    try:
        for proposal in view.pending():
            groups.setdefault(proposal.pass_name, []).append(proposal)
        current, problem = view.proposal, ""
    except RuleError as error:
        current, problem = None, str(error)
    if current and current.pass_name not in groups:
        groups[current.pass_name] = [current]
    if view.arranging or problem:
        on = {owner.name for owner in view.session.passes}
        bar = [tag("span.wb-grow.wb-faint", "Tried from top to bottom"), not problem and link("Done", "arrange", False)]
        body: Child = [
            problem and alert(problem),
            [_switch(owner, owner.name in on, len(groups.get(owner.name, ()))) for owner in view.order],
        ]
    else:
        total = count(sum(map(len, groups.values())), "site")
        bar = [
            tag(
                "span.wb-grow.wb-faint",
                f"{total} so far, counting…" if view.counting else f"{total} pending",
                title="N and P go to the next and the previous site",
            ),
            link("Passes…", "arrange", True),
        ]
        body = [_group(name, sites, current) for name, sites in groups.items()]
    return join(tag("div.wb-bar", bar), tag("div.wb-scroll", body, data_id=str(view.arranging)))
