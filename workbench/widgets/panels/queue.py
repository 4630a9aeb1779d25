"""The Queue panel: lists the pending sites by pass, and lets the user switch passes on or off and reorder them."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.errors import RuleError
from workbench.render.markup import Child, Markup, join, tag
from workbench.render.names import among
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass
from workbench.widgets.aim import aim
from workbench.widgets.commands.base import pick_of
from workbench.widgets.panels.controls import alert, button, command, link, row
from workbench.widgets.view import View
from workbench.words import count

#: A pass with more than _ALL sites lists _WINDOW of them on each side of the chosen one.
_ALL, _WINDOW = 16, 6


def _group(view: View, name: str, sites: Sequence[Proposal], current: Proposal | None, is_aimed_at: bool) -> Child:
    label = [tag("b.wb-grow", name), tag("span.wb-count", len(sites))]
    head = row(label, "pick", name, None, data_pass=name, data_id=name)
    if current is None or current.pass_name != name:
        return head
    siblings = frozenset(site.anchor.label for site in sites if site.anchor)

    def site_row(site: Proposal) -> Markup:
        key, full = (site.anchor.id, site.anchor.label) if site.anchor else (None, "the whole model")
        text, title = tag("code.wb-where", among(full, siblings, 27)), f"{full}\n{site.summary_with_bytes}"
        return row(
            text,
            "pick",
            name,
            key,
            on=is_aimed_at and site is sites[index],
            look="wb-inner",
            title=title,
            data_id=f"{name} {key}",
        )

    def more(text: str, key: str, shown: int) -> Markup:
        return row(text, "more", key, shown, look="wb-inner.wb-faint", data_id=key)

    index = next((n for n, site in enumerate(sites) if pick_of(site) == pick_of(current)), 0)
    keys = f"earlier {name}", f"later {name}"
    before, after = (view.limits.get(key, _WINDOW if len(sites) > _ALL else _ALL) for key in keys)
    first, last = max(index - before, 0), index + after
    buttons = [button("Accept all", "accept_all", name), button("Reject all", "reject_all", name)]
    return [
        head,
        first > 0 and more(f"{first:,} earlier", keys[0], before),
        [site_row(site) for site in sites[first:last]],
        last < len(sites) and more(f"{len(sites) - last:,} more", keys[1], after),
        tag("div.wb-group.wb-all", buttons, data_id=f"all {name}"),
    ]


def _switch(owner: Pass, on: bool, pending: int) -> Markup:
    box = tag("input", type="checkbox", checked=on, **command("switch_pass", owner.name))
    moves = (
        link(arrow, "move_pass", owner.name, way, aria_label=text, title=text, disabled=not on)
        for arrow, way, word in (("⤒", None, "first"), ("↑", -1, "earlier"), ("↓", 1, "later"))
        for text in [f"Try {owner.name} {word}"]
    )
    label = tag("label.wb-grow", box, owner.name, title=owner.summary)
    tally = tag("span.wb-count", pending or None, title="Pending sites")
    return tag("div.wb-row.wb-switch", label, tally, moves, data_id=owner.name)


def panel(view: View) -> Markup:
    groups: dict[str, list[Proposal]] = {}
    try:
        for proposal in view.pending():
            groups.setdefault(proposal.pass_name, []).append(proposal)
        aimed_at = aim(view).proposal
        current, problem = aimed_at or view.proposal, ""
    except RuleError as error:
        aimed_at, current, problem = None, None, str(error)
    if current and current.pass_name not in groups:
        groups[current.pass_name] = [current]
    if view.arranging or problem:
        on = {owner.name for owner in view.session.passes}
        word = view.pass_filter.casefold()
        listed = [owner for owner in view.order if word in owner.name.casefold()]
        bar = [
            tag(
                "input.wb-grow",
                type="search",
                placeholder="Filter",
                aria_label="Filter passes",
                value=view.pass_filter,
                **command("filter_passes"),
            ),
            link("Reset", "reset_passes", title="Go back to the passes and the order that the session began with"),
            not problem and link("Done", "arrange", False),
        ]
        body: Child = [
            problem and alert(problem),
            [_switch(owner, owner.name in on, len(groups.get(owner.name, ()))) for owner in listed],
            tag(
                "p.wb-padded.wb-faint",
                "Passes are tried from top to bottom." if listed else "No pass has that in its name.",
            ),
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
        body = [_group(view, name, sites, current, aimed_at is not None) for name, sites in groups.items()]
    return join(
        tag("div.wb-bar", bar, data_id=f"bar {view.arranging}"), tag("div.wb-scroll", body, data_id=str(view.arranging))
    )
