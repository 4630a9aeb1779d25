"""Shows sessions, proposals, steps, explanations and passes as static HTML, which needs no running kernel."""

from __future__ import annotations

from collections import Counter
from functools import singledispatch

from workbench.ort.profiling.measuring import known_costs
from workbench.render.html.costs import costs_fold
from workbench.render.html.inline import RED, badge_and_reason, beside, faint, image, line, table
from workbench.render.markup import Child, Markup, join, prose, tag
from workbench.render.pictures.records import pattern_svg, proposal_svgs, site_svg
from workbench.render.pictures.scene import Mark
from workbench.render.text.held_back import held_back_in_python
from workbench.render.text.records import short_source, to_text
from workbench.rules.findings import Proposal
from workbench.rules.protocol import Pass
from workbench.rules.rewrite import Rule
from workbench.rules.terms import Term, formula
from workbench.session.explain.explanation import Explanation, Site
from workbench.session.history import Decision, Step
from workbench.session.session import Session, engine_of
from workbench.words import clip, count, sizes, some

#: How many groups of sites an explanation draws. The other groups get only their table of blockers.
_PICTURES = 6


@singledispatch
def to_html(subject: object) -> str | None:
    """Return self-contained HTML, or None for a record that is best shown as text."""
    return None


def _pictures(proposal: Proposal) -> Markup:
    before, after = proposal_svgs(proposal)
    return beside(Before=before, After=after)


def _heading(proposal: Proposal) -> Markup:
    place = proposal.anchor is not None and faint(" at ", proposal.anchor.label)
    return join(tag("b", proposal.pass_name), ": ", proposal.summary_with_bytes, place)


@to_html.register
def _proposal(proposal: Proposal) -> str:
    return tag("div", line(_heading(proposal)), _pictures(proposal))


@to_html.register
def _step(step: Step) -> str:
    check = step.check
    waived = [line("Waived: ", blocker.message) for blocker in step.proposal.waived]
    verdict = step.decision is Decision.ACCEPT and line(badge_and_reason(check))
    head = line(f"Step {step.number}, {step.outcome}. ", _heading(step.proposal))
    return tag("div", head, verdict, waived, step.decision is not Decision.RETARGET and _pictures(step.proposal))


@to_html.register
def _session(session: Session) -> str:
    with engine_of(session).lock:
        steps, proposal = session.history, session.propose()
        pictures = proposal and [line("Next: ", _heading(proposal)), _pictures(proposal)]
        nodes = f": {session.nodes_before:,} → {session.node_count:,} nodes in {count(len(steps), 'step')}"
        constants = faint(f" Constants: {sizes(session.bytes_before, session.byte_count)}")
        held = [] if proposal else held_back_in_python(engine_of(session))
        measured = [costs_fold(costs) for costs in known_costs(engine_of(session)).values()]
    tally = Counter(
        (step.pass_name, step.outcome, step.check.verdict if step.decision is Decision.ACCEPT else "") for step in steps
    )
    summary = bool(steps) and table(("pass", "decision", "check", "steps"), ((*key, n) for key, n in tally.items()))
    head = line(tag("b", session.name), nodes, ".", constants)
    choices = [line("Held back: ", tag("b", row.pass_name), ", ", prose(row.text)) for row in held if row.can_be_freed]
    return tag("div", head, summary, pictures or line("No proposal is pending."), choices, measured)


def _site_picture(site: Site) -> Child:
    """Draw a site, or nothing if its nodes are no longer in the graph."""
    there = all(node.alive for node in site.finding.nodes)
    return there and image(site_svg(site.finding), f"The site of {site.pass_name}")


def _site_body(site: Site, drawn: bool) -> Markup:
    rows = ((n, b.kind, b.node, b.expected, b.found) for n, b in enumerate(site.blockers, 1))
    return join(
        bool(site.blockers) and table(("", "kind", "node", "expected", "found"), rows),
        (line(faint(f"{n}. comes from {short_source(b)}")) for n, b in enumerate(site.blockers, 1) if b.source),
        site.diagnosis and line(site.diagnosis),
        bool(site.blockers) and line(tag("b", site.remedy_heading), " ", prose(site.remedy_text)),
        (line(faint(prose(event.text))) for event in site.events),
        drawn and _site_picture(site),
    )


@to_html.register
def _site(site: Site) -> str:
    head = line(
        tag("b", site.pass_name), f" is {site.status}", site.anchor is not None and faint(" at ", site.anchor.label)
    )
    return tag("div", head, _site_body(site, True))


@to_html.register
def _explanation(explanation: Explanation) -> str:
    parts: list[Child] = []
    drawn = 0
    for name in explanation.pass_names:
        if explanation.at is None or name in explanation.asked or name not in explanation.events:
            parts.append(line(tag("b", explanation.headline(name))))
        for sites in explanation.groups(name):
            places = [site.place for site in sites if site.anchor]
            where = bool(places) and faint(" at ", some(places))
            body = [line(f"{count(len(sites), 'site')} blocked", where), _site_body(sites[0], drawn < _PICTURES)]
            parts.append(tag("div", body, style=f"border-left:3px solid {RED};padding-left:12px;margin:8px 0"))
            drawn += 1
        ready = [site for site in explanation.ready if site.pass_name == name]
        events = [*dict.fromkeys(event for site in ready for event in site.events), *explanation.events.get(name, ())]
        parts += [line(faint(prose(event.text))) for event in events[:6]]
        parts.append(len(events) > 6 and line(faint(f"and {len(events) - 6:,} more like these")))
        if ready and name in explanation.asked and not explanation.blocked:
            parts.append(_site_picture(ready[0]))
    return tag("div", parts or to_text(explanation))


@to_html.register
def _term(term: Term) -> str:
    return tag("div", line(tag("code", formula(term))), image(pattern_svg(term), formula(term)))


@to_html.register
def _pass(owner: Pass) -> str:
    head = line(tag("b", owner.name), faint(" is exact" if owner.exact else " may change rounding"))
    text = [line(prose(paragraph)) for paragraph in owner.doc.split("\n\n") if paragraph]
    if not isinstance(owner, Rule):
        return tag("div", head, text)
    pictures = {"Find": pattern_svg(owner.patterns[0].root, Mark.REMOVED)}
    if isinstance(owner.rewrite.replace, Term):
        pictures["Replace"] = pattern_svg(owner.rewrite.replace, Mark.ADDED)
    written = formula(owner.patterns[0].root)
    others = bool(owner.patterns[1:]) and faint(f" and {count(len(owner.patterns) - 1, 'other spelling')}")
    return tag("div", head, text, line(tag("code", clip(written, 240)), others), beside(**pictures))
